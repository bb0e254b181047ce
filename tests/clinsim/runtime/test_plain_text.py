import string

import pytest
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Tokenizer, models

from clinsim.data import sample_pairs
from clinsim.runtime.plain_text import PlainText
from clinsim_torch.checkpoints.pretrained import load_featurizer

PIECES = st.sampled_from(
    ["[SEP]", "[sep]", "pain", "ALL", "##s", " ", "  ", "\t", "\x00", "\x7f", "é", "x" * 101, "5mg"]
)
TEXTS = st.lists(PIECES | st.text(string.printable, max_size=6), max_size=12).map("".join)


@pytest.fixture(scope="module", params=["minilm", "clinicalbert"])
def featurizer(request, checkpoints):
    return load_featurizer(checkpoints[request.param], 24)


@given(TEXTS)
def test_any_text_gets_the_librarys_ids(featurizer, text):
    expected = featurizer.tokenizer.encode(text)
    assert featurizer.sentence_ids(text) == (expected.ids, bool(expected.overflowing))


@given(TEXTS, st.lists(TEXTS, min_size=1, max_size=3))
def test_any_pair_gets_the_librarys_ids_and_token_types(featurizer, query, candidates):
    pairs = [(query, candidate) for candidate in candidates] + [(candidates[0], query)]
    for pair, row in zip(pairs, featurizer.encode(pairs), strict=True):
        expected = featurizer.tokenizer.encode(*pair)
        assert row == ((expected.ids, expected.type_ids), len(expected.ids), bool(expected.overflowing))


def test_usual_sentences_take_the_short_cut(featurizer):
    plain, sentences = PlainText.of(featurizer.tokenizer), list(sample_pairs().sentences())
    assert sum(plain.ids(sentence) is not None for sentence in sentences) > 0.95 * len(sentences)
    assert plain.joins_pairs


def test_another_kind_of_tokenizer_never_does():
    assert PlainText.of(Tokenizer(models.BPE({"a": 0}, []))) is None
