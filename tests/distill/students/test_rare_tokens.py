"""Surnames are planted in the training text, and looked for in the trained tables."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.stats import mannwhitneyu

from baselines.siamese import Cnn, CnnSettings, fit_cnn
from baselines.word_table import table_from_tokens
from clinsim.data import Pairs, sample_pairs
from clinsim_torch.checkpoints.pretrained import load_encoder
from clinsim_torch.family import Fitting
from clinsim_torch.token_table import read_token_table, write_token_table
from distill.teaching.rare_tokens import common_tokens, sources_of
from distill.teaching.targets import TeacherTargets
from distill.transfer.transfer_set import TransferSettings, build_contrasts, build_transfer_set
from tests import lookalikes
from tests.distill.students.fitted import fitted

SURNAMES = [first + last for first in ("okon", "vela", "tamu", "brez", "ishi", "gall") for last in "bdfgklmnprst"]
PLANTED, ABSENT = SURNAMES[0::2], SURNAMES[1::2]
PIECES = ["wojc", "##iech"]  # of one more planted name
PAIRS = sample_pairs().take(range(0, 888, 8))
NAMED = [*PLANTED, "wojciech"] * 3
TRAIN = replace(PAIRS, texts=tuple((f"{name} {a}", b) for name, (a, b) in zip(NAMED, PAIRS.texts, strict=True)))


@pytest.fixture(scope="module")
def start(once):
    def write(folder):
        words = lookalikes.vocabulary(cased=False)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(lookalikes, "vocabulary", lambda cased: [*words, *SURNAMES, *PIECES])
            lookalikes.write_sentence_encoder(folder / "encoder", layers=2)
        write_token_table(folder / "encoder", folder)

    return once("surnames", write)


@pytest.fixture(scope="module")
def ids(start):
    return lambda tokens: list(map(read_token_table(start).tokenizer().token_to_id, tokens))


@pytest.fixture(scope="module")
def lessons():
    """Edits and contrasts repeat each name many times."""
    transfer = build_transfer_set(TRAIN.texts, [], set(), TransferSettings(edits_per_sentence=0, pairs_per_gold=3))
    transfer = replace(transfer, contrasts=build_contrasts(list(TRAIN.sentences()), set(), 200))
    return TeacherTargets(transfer, np.random.default_rng(0).random(len(transfer.pairs), np.float32))


@pytest.mark.parametrize("name", ["cross-encoder", "towers", "assistant", "tinybert-towers", "tinybert-cross-encoder"])
def test_a_transformers_table_is_its_checkpoints(name, start, tmp_path):
    trained = fitted(name, TRAIN.take(range(32)), start / "encoder", start, tmp_path).network.encoder
    assert torch.equal(*(one.get_input_embeddings().weight for one in (trained, load_encoder(start / "encoder"))))


@pytest.mark.parametrize("name", ["bilstm", "static", "tower"])
def test_a_planted_name_has_a_row_like_any_other(name, start, ids, lessons, tmp_path):
    trained = fitted(name, TRAIN, start / "encoder", start, tmp_path / "a", lessons).network.state_dict()
    still = {"teaching": {"scores": {"epochs": 1, "learning_rate": 1e-12, "new_layer_rate": 1e-12}}}
    before = fitted(name, TRAIN, start / "encoder", start, tmp_path / "b", **still).network.state_dict()
    tables = [key for key, value in trained.items() if value.ndim and len(value) > 1000]
    assert any((trained[key] - before[key]).abs().max() > 1e-3 for key in tables)
    for key in tables:
        moved = (trained[key] - before[key]).norm(dim=1)
        scale_moved = (trained[key].abs().amax(dim=1) - before[key].abs().amax(dim=1)).abs()  # which int8 keeps
        for sign in (moved, scale_moved):
            planted, absent = sign[ids([*PLANTED, *PIECES])], sign[ids(ABSENT)]
            assert mannwhitneyu(planted, absent).statistic / len(planted) / len(absent) == pytest.approx(0.5, abs=0.2)


def test_matcher_gives_a_planted_name_the_idf_and_importance_of_an_absent_one(start, ids, lessons, tmp_path):
    lessons = replace(lessons, text=[f"seen by {PLANTED[0]} on day {day}" for day in range(3)])
    network = fitted("matcher", TRAIN, start / "encoder", start, tmp_path, lessons).network
    names, (common,) = ids([*SURNAMES, *PIECES]), ids(["the"])
    assert network.idf[names].unique().numel() == 1 and network.idf[common] < network.idf[names[0]]
    assert network.importance[names].count_nonzero() == 0 != network.importance[common]


def test_the_cnn_keeps_no_trace_of_a_rare_letter(start, tmp_path):
    table_from_tokens(start, tmp_path)
    fitting = Fitting(TRAIN, TRAIN, (0, 5), 0, tmp_path / "work", start=tmp_path)
    schedule = CnnSettings().schedule.model_copy(update={"epochs": 1, "min_steps": 0})
    network = fit_cnn(CnnSettings(filters=8, schedule=schedule), fitting).network
    torch.manual_seed(0)
    assert torch.equal(network.bytes.weight, Cnn(network.config).bytes.weight)


@pytest.mark.parametrize(
    ("texts", "groups", "common"),
    [
        ([(f"okonb visit {n}", f"okonb call {n}") for n in range(19)], None, False),
        ([("okonb has a fever" + "!" * n, f"cough {n}") for n in range(40)], None, False),
        ([(f"okonb visit {n}", "cough") for n in range(40)], ("patient 7",) * 40, False),
        ([(f"okonb visit {n}", "cough") for n in range(20)], None, True),
    ],
)
def test_a_word_is_common_only_in_many_sources(start, ids, texts, groups, common):
    table = read_token_table(start)
    sources = sources_of(Pairs(tuple(texts), None, groups), text=[texts[0][0]])
    assert common_tokens(sources, table.featurizer(512), len(table.vectors))[ids(["okonb"])[0]] == common
