import json

import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import mean_squared_error, r2_score

from tests.conftest import GUARDED_PATH

SCRIPT = """
import json, evaluate
from clinsim import ClinsimError
from clinsim import sts_metric

gold, seeds, other = json.load(open("scores.json"))
loaded = evaluate.load(sts_metric.__file__)
for score, label in zip([row[0] for row in seeds], gold):
    loaded.add(prediction=score, reference=label)
print(json.dumps([loaded.compute(), sts_metric.StsMetric().compute(predictions=seeds, references=gold, against=other)]))
try:
    sts_metric.StsMetric().compute(predictions=[1.0, float("nan")], references=[1.0, 2.0])
except ClinsimError as error:
    print(error)
"""


def test_the_evaluate_module_matches_scipy_and_scikit_learn_with_no_network(distill, tmp_path):
    generator = np.random.default_rng(0)
    gold = generator.uniform(0, 5, 60)
    seeds, other = (gold[:, None] + generator.normal(0, noise, (60, 4)) for noise in (0.5, 3))
    (tmp_path / "scores.json").write_text(json.dumps([gold.tolist(), seeds.tolist(), other.tolist()]))
    (tmp_path / "script.py").write_text(SCRIPT)
    done = distill("python script.py", tmp_path, PYTHONPATH=GUARDED_PATH, HF_HOME=tmp_path, HF_HUB_OFFLINE=0)
    assert done.returncode == 0, done.stderr
    figures, refusal = done.stdout.splitlines()
    one, several = json.loads(figures)
    assert [one[name] for name in ("pearson", "spearman", "r2", "mse")] == pytest.approx(
        [
            stats.pearsonr(gold, seeds[:, 0])[0],
            stats.spearmanr(gold, seeds[:, 0])[0],
            r2_score(gold, seeds[:, 0]),
            mean_squared_error(gold, seeds[:, 0]),
        ]
    )
    pearsons = [stats.pearsonr(gold, column)[0] for column in seeds.T]
    assert [several[f"pearson{part}"] for part in ("", "_sd", "_max", "_p")] == pytest.approx(
        [np.mean(pearsons), stats.tstd(pearsons), max(pearsons), 2 / 70]
    )
    assert "finite score" in refusal
