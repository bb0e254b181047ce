"""A new student is one module and one row."""

import json
import shutil
from pathlib import Path

import distill as package

TOY = """
import torch

from clinsim_torch.token_table import read_token_table
from clinsim_torch.training.model import TorchModel, Towers
from clinsim_torch.family import Schedule
from distill.students.family import Family, Student
from distill.teaching.score_matching import teach_towers
from distill.teaching.settings import StudentSettings, Teaching

BRIEF = Schedule(epochs=1, learning_rate=1e-2)


class ToySettings(StudentSettings):
    width: int = 8


class Toy(Towers):
    kind = "toy"

    def __init__(self, config):
        super().__init__(config)
        self.tokens = torch.nn.Embedding(config["vocabulary"], config["width"])

    def forward(self, input_ids, attention_mask):
        return torch.nn.functional.normalize((self.tokens(input_ids) * attention_mask[..., None]).sum(1), dim=-1)


def fit(settings, fitting, lessons):
    table = read_token_table(fitting.start)
    network = Toy({"vocabulary": len(table.vectors), "width": settings.width})
    model = TorchModel(network, table.featurizer(settings.max_length), fitting.scale)
    return teach_towers(model, settings, fitting, lessons)


STUDENT = Student(
    Family("toy", fit, (Toy,), lambda *_: 100, two_towers=True, needs=("table",), learns=("vectors",)),
    ToySettings(control=BRIEF, teaching=Teaching(imitation=BRIEF, scores=BRIEF)),
)
"""


def test_a_toy_student_goes_through_a_whole_study(distill, command, tiny, tmp_path):
    source = shutil.copytree(Path(package.__file__).parent, tmp_path / "source" / "distill")
    (source / "students" / "toy.py").write_text(TOY)
    table = (source / "families.py").read_text()
    row = '    "toy": __import__("distill.students.toy", fromlist=["STUDENT"]).STUDENT,\n'
    (source / "families.py").write_text(table.replace('    "bilstm":', row + '    "bilstm":'))
    settings = tiny["settings"] | {"toy": {"width": 12}}
    (tmp_path / "study.yaml").write_text(json.dumps(tiny | {"settings": settings}))

    path = f"{source.parent}:{Path(package.__file__).parents[1]}"
    done = distill(
        "python -m tests.commands run --config study.yaml --teacher minilm --student toy --out run",
        tmp_path,
        PYTHONPATH=path,
    )
    assert done.returncode == 0, done.stderr
    points = {point["id"]: point for point in json.loads((tmp_path / "run" / "results.json").read_text())["points"]}
    assert points["toy-int8"]["from_control"]["against"] == "toy-control-int8"
    assert points["toy-int8"]["from_teacher"]["against"] == "minilm-int8"
    scored = command('distill score run/bundles/toy-int8 --pair "No fever." "Afebrile."', tmp_path)
    assert 0 <= float(scored.stdout) <= 5
