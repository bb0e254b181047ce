from dataclasses import replace

import numpy as np
import pytest
import torch

from baselines.published import published_pipeline
from clinsim.data import sample_pairs
from clinsim_torch.family import Fitting
from clinsim_torch.training import loop
from clinsim_torch.training.lengths import micro_batches
from distill.students.matcher import MatcherSettings, untrained_matcher
from tests.distill.students.fitted import SECTIONS, fitted

TRAIN = sample_pairs().take(range(0, 900, 30))
OPENING = "the patient has no fever today . " * 40  # 280 tokens
NOTES = replace(
    TRAIN, texts=tuple((first, OPENING[: 30 * at] + second) for at, (first, second) in enumerate(TRAIN.texts))
)


@pytest.mark.parametrize("name", SECTIONS)
def test_the_end_of_a_paragraph_is_read(name, checkpoints, table, tmp_path):
    model = fitted(name, TRAIN, checkpoints["minilm"], table, tmp_path)
    pairs = [("chest pain", OPENING + ending) for ending in ("chest pain", "left knee")]
    rows = model.featurizer.encode(model.pipeline().inputs(pairs))
    assert not any(row.truncated for row in rows)
    outputs = [model.network(**model.tensors([row])) for row in (rows[len(rows) // 2 - 1], rows[-1])]
    assert not torch.equal(*outputs)


def test_long_rows_share_no_more_attention_than_a_batch_of_short_ones():
    lengths = sorted(np.random.default_rng(0).integers(1, 513, 32).tolist())
    parts = micro_batches(range(32), lengths, batch_size=32)
    assert [row for part in parts for row in part] == list(range(32))
    assert max(len(part) * lengths[part[-1]] ** 2 for part in parts) <= 32 * 128**2
    assert micro_batches(range(32), [128] * 32, batch_size=32) == [list(range(32))]


def test_a_batch_in_parts_trains_the_same_model(checkpoints, table, tmp_path, monkeypatch):
    def scores(work):
        model = fitted("tower", NOTES, checkpoints["minilm"], table, tmp_path / work)
        return model.pipeline().score(NOTES.texts).scores

    in_parts = scores("parts")
    monkeypatch.setattr(loop, "micro_batches", lambda rows, *_: [rows])
    np.testing.assert_allclose(in_parts, scores("whole"), atol=2e-3)


def test_the_papers_way_cuts_and_pads_to_its_length(checkpoints, table, tmp_path):
    model = fitted("cross-encoder", TRAIN, checkpoints["biobert"], table, tmp_path)
    pipeline, shapes = published_pipeline(model, length=128, batch_size=32), []

    def run(feeds):
        shapes.append(feeds["input_ids"].shape)
        return pipeline.run(feeds)

    pairs = [("fever", OPENING), ("fever", "pain")]
    assert (replace(pipeline, run=run).score(pairs).truncated, shapes) == (1, [(2, 128)])
    assert model.featurizer.encode(pairs)[0].length > 280


def test_matcher_finds_a_word_of_many_pieces_anywhere_in_a_paragraph(table, tmp_path):
    model = untrained_matcher(MatcherSettings(), Fitting(TRAIN, TRAIN, (0, 5), 0, tmp_path, start=table))
    network, texts = model.network, ["qzxwv " + OPENING, OPENING + "qzxwv", OPENING + "qzxwv " + OPENING[:300], OPENING]
    feeds = model.tensors(model.featurizer.encode([("qzxwv", text) for text in texts]))
    query, candidate = (network._read(ids) for ids in feeds.values())
    best = network._cosines(network._query_vectors(query)[0], candidate).words.amax(dim=(1, 2))
    assert best[:3].tolist() == pytest.approx([1, 1, 1], abs=1e-4)
    assert best[3] < 0.99
