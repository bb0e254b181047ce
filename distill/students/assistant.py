"""The two-tower assistant: it learns a cross-encoder's scores, and then has the vectors that a cross-encoder lacks."""

from pydantic import Field

from clinsim_torch.family import Fitting, Schedule, Settings
from clinsim_torch.training.lengths import MAX_LENGTH
from clinsim_torch.training.loop import train
from clinsim_torch.training.model import TorchModel
from clinsim_torch.transformer import TowersSettings, untrained_towers
from distill.students.family import Family, transformer_flops
from distill.teaching.score_matching import score_phase
from distill.teaching.settings import ScoreTeaching
from distill.teaching.targets import TeacherTargets


class AssistantSettings(Settings):
    """A sentence encoder that learns a cross-encoder's scores, so that small students have vectors to match."""

    max_length: int = Field(MAX_LENGTH, ge=8)  # the most tokens that it reads of a text
    # How it is taught; it imitates nothing.
    teaching: ScoreTeaching = ScoreTeaching(
        scores=Schedule(epochs=1, learning_rate=5e-5, min_steps=100), gold_repeats=2
    )


def fit_assistant(settings: AssistantSettings, fitting: Fitting, teachers: TeacherTargets) -> TorchModel:
    model = untrained_towers(TowersSettings(max_length=settings.max_length), fitting)
    train(model, score_phase(model, teachers, settings.teaching, fitting), fitting)
    return model


FAMILY = Family(name="assistant", fit=fit_assistant, networks=(), token_flops=transformer_flops, two_towers=True)
