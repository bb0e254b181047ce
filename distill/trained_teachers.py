"""The families of teachers that someone has trained already, and that teach as they are."""

from baselines.checkpoints.imported import ImportedCrossEncoder, fit_scale_map, import_trained
from baselines.transformer import TransformerTowers
from clinsim.family import Fitting, Settings
from clinsim.training.model import TorchModel
from distill.students.family import Family, transformer_flops
from distill.teaching.lessons import Lessons


class TrainedSettings(Settings):
    identity: str  # of all that decides its scores, which is more than fine-tuning reads


def _adopt(settings: TrainedSettings, fitting: Fitting, lessons: Lessons) -> TorchModel:
    assert fitting.start is not None
    model = import_trained(fitting.start)
    if not fitting.train.scores:
        return model
    model.network.to(fitting.device)
    return fit_scale_map(model, fitting.train.texts, fitting.train.scores, fitting.scale)


CROSS_ENCODER = Family("trained-cross-encoder", _adopt, (ImportedCrossEncoder,), transformer_flops, two_towers=False)
TOWERS = Family("trained-towers", _adopt, (TransformerTowers,), transformer_flops, two_towers=True)
