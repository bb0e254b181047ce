"""The real tools run where CLINSIM_PEER_PYTHON names their environment's Python, as in `.ci/optimum`."""

import csv
import os
import sys

import numpy as np
import pytest

from clinsim import ClinsimError
from distill import StudyConfig, run_study
from distill.entry import check_study
from distill.peers.catalog import PEERS, PeerProcess
from distill.results import read_results

PYTHON = os.environ.get("CLINSIM_PEER_PYTHON")


@pytest.mark.skipif(not PYTHON, reason="needs CLINSIM_PEER_PYTHON")
def test_each_peer_is_scored_and_timed_beside_our_models(tiny, tmp_path):
    values = {"teacher": "none", "baseline": "clinicalbert", "peer": "all", "peer_python": PYTHON}
    assert run_study(StudyConfig(**tiny, **values, out=tmp_path / "run")).failures == ()
    peers = [point for point in read_results(tmp_path / "run").points if point.role == "peer"]
    assert [point.model for point in peers] == list(PEERS)
    for point in peers:
        assert point.bundle is None and point.probes and point.size_mb > 0
        assert point.pairs_in_budget > 0 and 0 < point.cpu_share <= 1.1
    rows = list(csv.DictReader((tmp_path / "run" / "predictions.csv").read_text().splitlines()))
    theirs, ours = ([float(row[f"{name}@0"]) for row in rows] for name in ("optimum-int8", "clinicalbert-torch"))
    np.testing.assert_allclose(theirs, ours, atol=0.15)
    assert np.corrcoef(theirs, ours)[0, 1] > 0.9


def test_an_environment_without_the_peers_gives_the_command_that_makes_one(tiny, tmp_path):
    bare = tmp_path / "python"
    bare.write_text(f'#!/bin/sh\nexec "{sys.executable}" -S "$@"\n')
    bare.chmod(0o755)
    with pytest.raises(ClinsimError, match=r"pip install .*model2vec"):
        check_study(StudyConfig(**tiny, peer="model2vec", peer_python=bare))
    with pytest.raises(ClinsimError, match="does not run as Python"):
        check_study(StudyConfig(**tiny, peer="model2vec", peer_python=tmp_path / "absent"))


def test_a_peers_failure_names_it_and_quotes_no_sentence(tmp_path):
    with PeerProcess(sys.executable, "model2vec", tmp_path) as peer, pytest.raises(ClinsimError) as raised:
        peer.outputs([("Secret finding.", "Another.")])
    assert "The peer model2vec failed" in str(raised.value) and "Secret" not in str(raised.value)
