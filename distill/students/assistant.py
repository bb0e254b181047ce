"""The two-tower assistant: it learns a cross-encoder's scores, and then has the vectors that a cross-encoder lacks."""

from pydantic import Field

from baselines.settings import TowersSettings
from baselines.transformer import untrained_towers
from clinsim.family import Fitting, Settings
from clinsim.training.loop import train
from clinsim.training.model import TorchModel
from clinsim.training.schedule import Schedule
from distill.students.family import Family, transformer_flops
from distill.teaching.lessons import Lessons
from distill.teaching.score_matching import score_phase
from distill.teaching.settings import ScoreTeaching


class AssistantSettings(Settings):
    """A sentence encoder that learns a cross-encoder's scores, so that small students have vectors to match."""

    max_length: int = Field(128, ge=8)
    teaching: ScoreTeaching = ScoreTeaching(
        scores=Schedule(epochs=1, learning_rate=5e-5, min_steps=100), gold_repeats=2
    )


def fit_assistant(settings: AssistantSettings, fitting: Fitting, lessons: Lessons) -> TorchModel:
    model = untrained_towers(TowersSettings(max_length=settings.max_length), fitting)
    train(model, score_phase(model, lessons, settings.teaching, fitting), fitting)
    return model


FAMILY = Family("assistant", fit_assistant, (), transformer_flops, two_towers=True)
