"""The two-tower assistant: it learns a cross-encoder's scores, and then has the vectors that a cross-encoder lacks."""

from baselines.settings import TowersSettings
from baselines.transformer import untrained_towers
from clinsim.family import Fitting
from clinsim.training.loop import train
from clinsim.training.model import TorchModel
from distill.students.settings import AssistantSettings
from distill.teaching.lessons import Lessons
from distill.teaching.score_matching import score_phase


def fit_assistant(settings: AssistantSettings, fitting: Fitting, lessons: Lessons | None) -> TorchModel:
    assert lessons is not None
    model = untrained_towers(TowersSettings(max_length=settings.max_length), fitting)
    train(model, score_phase(model, lessons, settings.teaching, fitting), fitting)
    return model
