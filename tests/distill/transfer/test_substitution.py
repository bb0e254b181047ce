import re
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from tokenizers import Tokenizer, decoders, models

from clinsim.data import sentence_key
from distill import StudyConfig
from distill.entry import check_study
from distill.study.planning.plan import plan_study
from distill.study.steps.labelling import JoinVectors
from distill.study.steps.model import load_best
from distill.study.steps.step import Context, in_order, run_step
from distill.study.steps.transfer import SubstituteWords
from distill.study.store import Store
from distill.teaching.targets import load_teacher_vectors
from distill.transfer.substitution import substitute
from distill.transfer.transfer_set import TransferSet

# Two topics, each with more words than a word has neighbours, and the words that every sentence shares.
FISH, BIRDS = ([topic + "".join(end) for end in product("abcdefghijklmn", repeat=2)] for topic in ("fish", "bird"))
GLUE = ["glue" + "".join(end) for end in product("abcde", "abcdefgh")]
TOKENS = ["[UNK]", "##ing", "42", *FISH, *BIRDS, *GLUE]
SENTENCES = [f"{word.capitalize()}: {' '.join(GLUE)}, 5 mg." for word in FISH[:20]]


def substituted(sentences, count):
    tokenizer = Tokenizer(models.WordPiece({token: place for place, token in enumerate(TOKENS)}, unk_token="[UNK]"))
    tokenizer.decoder = decoders.WordPiece()
    topics = np.array([[token not in BIRDS and token not in GLUE, token in BIRDS, token in GLUE] for token in TOKENS])
    noise = np.random.default_rng(0).normal(0, 0.05, (len(TOKENS), 16))
    return substitute(sentences, count, tokenizer, np.hstack([topics, noise]).astype(np.float32))


def test_only_uncommon_words_change_and_only_to_near_whole_words():
    made = substituted(SENTENCES, 200)
    assert 60 < len(made) == len(set(made)) <= 200 and not set(made) & set(SENTENCES)
    for sentence in made:
        word, rest = sentence.split(":")
        assert word.istitle() and word.lower() in FISH
        assert rest == SENTENCES[0].split(":")[1]
    assert made == substituted(SENTENCES, 200)


def test_unseen_words_are_drawn_first():
    # About 150 words are swapped. Drawn at random from the 176 unseen ones, some 95 of them would differ.
    assert len(substituted(SENTENCES, 300)) > 120


def test_text_with_no_word_of_the_vocabulary_gives_nothing():
    assert substituted(["胸痛なし。", "12 345"], 10) == []


def joined(config):
    steps = plan_study(config, check_study(config)).steps
    joining, store = next(step for step in steps if isinstance(step, JoinVectors)), Store()
    store.create()
    for step in in_order([joining]):
        run_step(step, store, "cpu")
    words = next(step for step in steps if isinstance(step, SubstituteWords))
    return joining, words, Context(store, "cpu", store.root, store.root)


@pytest.fixture
def config(tiny):
    return StudyConfig(**tiny, teacher="minilm", student="static")


def test_each_sentence_of_the_mixed_set_has_its_own_vector(config):
    joining, words, context = joined(config)
    more, plain = (TransferSet.load(context.folder(step)).sentences for step in (words, words.transfer))
    sentences = joining.transfer_set(context).sentences
    assert len(more) > 30 and sorted(sentences) == sorted(plain + more)
    assert sentences[:100] == plain[:100] and sentences[: len(plain)] != plain
    assert not {sentence_key(sentence) for sentence in more} & words.transfer.held_out

    expected = load_best(joining.labels[0].teacher, context).pipeline().outputs(sentences)[0]
    stored = load_teacher_vectors(context.folder(joining)).vectors.astype(np.float32)
    np.testing.assert_allclose(stored @ stored.T, expected @ expected.T, atol=3e-3)


def test_a_study_goes_on_when_no_word_can_be_substituted(config, tmp_path):
    header, *rows = Path(config.data).read_text(encoding="utf-8").splitlines(keepends=True)
    digits = [re.sub("[A-Za-z]", lambda letter: str(ord(letter[0]) % 10), row) for row in rows]
    (tmp_path / "digits.tsv").write_text("".join([header, *digits]), encoding="utf-8")
    joining, words, context = joined(config.model_copy(update={"data": str(tmp_path / "digits.tsv")}))
    assert TransferSet.load(context.folder(words)).sentences == []
    assert (
        len(load_teacher_vectors(context.folder(joining)).vectors) == len(joining.transfer_set(context).sentences) > 100
    )
