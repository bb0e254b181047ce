"""Each named set, downloaded by its hub id through the real client."""

import json
import os
import subprocess
import sys

from tests.mock_dataset_hub import serving

# The count of downloads is aimed at the mock, which would record it. Any other host ends the process unreached.
LOAD = """
import json, os, sys

def refuse(event, arguments):
    if event == "socket.getaddrinfo" and arguments[0] != "127.0.0.1":
        os._exit(99)

sys.addaudithook(refuse)
from clinsim.data import sources
import datasets

datasets.config.S3_DATASETS_BUCKET_PREFIX = os.environ["HF_ENDPOINT"] + "/count"
parts = {name: sources.read_source(name).parts for name in sources._NAMED}
print(json.dumps({name: {split: pairs.scores for split, pairs in found.items()} for name, found in parts.items()}))
"""


def lines(*scores, names=("sentence1", "sentence2", "score"), **others):
    records = [others | dict(zip(names, ("No pain", "Pain free", score), strict=True)) for score in scores]
    return "".join(json.dumps(record) + "\n" for record in records).encode()


def test_every_named_set_loads_and_nothing_else_is_told(tmp_path):
    repositories = {
        "sentence-transformers/stsb": {
            "train.jsonl": lines(0.0, 1.0),
            "validation.jsonl": lines(0.2),
            "test.jsonl": lines(0.5),
        },
        "mteb/biosses-sts": {"test.jsonl": lines(0.4, 4.0)},
        "curaihealth/medical_questions_pairs": {
            "train.jsonl": lines(1, 0, names=("question_1", "question_2", "label"), dr_id=3)
        },
    }
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(("HF_", "CLINSIM_DATA"))}
    with serving(repositories) as (endpoint, asked):
        environment = inherited | {"HF_ENDPOINT": endpoint, "HF_HOME": str(tmp_path), "no_proxy": "127.0.0.1"}
        done = subprocess.run([sys.executable, "-c", LOAD], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == {
        "stsb": {"train": [0, 5], "dev": [1], "test": [2.5]},
        "biosses": {"test": [0.4, 4]},
        "mqp": {"train": [1, 0]},
    }
    assert [path for path in asked if not path.startswith(("/datasets/", "/api/datasets/"))] == []
