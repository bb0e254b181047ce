import pytest
import torch
from torch import nn

from clinsim_torch.checkpoints.pretrained import load_encoder, load_featurizer
from distill.teaching.layer_matching import (
    Layers,
    align,
    are_related,
    averaging_matrices,
    layer_loss,
    read_layers,
    teacher_layers,
)

PAIR = ("Denies ALL chest-pain; takes 5mg", "No Wheezing")


@pytest.fixture
def featurizers(checkpoints):
    return [load_featurizer(checkpoints[name], 128) for name in ("tinybert", "clinicalbert")]


def spelled(featurizer, text, units):
    tokens = featurizer.tokenizer.encode(*text).tokens
    return ["".join(tokens[position].removeprefix("##") for position in unit).lower() for unit in units]


def feeds_of(featurizer, texts):
    return {name: torch.from_numpy(array) for name, array in featurizer.collate(featurizer.encode(texts)).items()}


def test_two_tokenizers_are_compared_word_by_word(featurizers):
    ours, theirs = align(PAIR, *featurizers)
    assert ours != theirs
    words = ["[cls]", "denies", "all", "chest", "-", "pain", ";", "takes", "5mg", "no", "wheezing"]
    assert spelled(featurizers[0], PAIR, ours) == spelled(featurizers[1], PAIR, theirs) == words


def test_words_that_only_one_side_kept_are_left_out(checkpoints, featurizers):
    short = load_featurizer(checkpoints["clinicalbert"], 12)
    ours, theirs = align(PAIR, featurizers[0], short)
    assert len(ours) == len(theirs) < 11
    for whole, cut in zip(spelled(featurizers[0], PAIR, ours), spelled(short, PAIR, theirs), strict=True):
        assert whole.startswith(cut)


def test_one_tokenizer_is_compared_token_by_token(featurizers):
    ours, theirs = align(PAIR, featurizers[0], featurizers[0])
    assert ours == theirs == [[position] for position in range(featurizers[0].encode([PAIR])[0].length)]


def test_attention_is_read_before_softmax(checkpoints, featurizers):
    encoder, feeds = load_encoder(checkpoints["tinybert"]).eval(), feeds_of(featurizers[0], [PAIR])
    raw = read_layers(encoder, feeds).attention
    assert raw[0].min() < 0
    for scores, probabilities in zip(raw, encoder(**feeds, output_attentions=True).attentions, strict=True):
        torch.testing.assert_close(scores.softmax(-1), probabilities)


def test_the_layer_loss_by_hand():
    # One word, which is one student token and two teacher tokens. The student's second position is padding.
    student = Layers([torch.tensor([[[1.0], [99.0]]])] * 2, [torch.tensor([[[[2.0, 99], [99, 99]]]])])
    states = [torch.tensor([[[2.0], [4.0]]]), torch.full((1, 2, 1), 77.0), torch.tensor([[[5.0], [7.0]]])]
    teacher = Layers(states, [torch.full((1, 1, 2, 2), 77.0), torch.tensor([[[[0.0, 4], [8, 12]]]])])
    ours, theirs = (torch.from_numpy(averaging_matrices([units], 2)) for units in ([[0]], [[0, 1]]))
    loss = layer_loss(student, teacher, ours, theirs, nn.ModuleList([nn.Identity()] * 2))
    assert loss.item() == (1 - 3) ** 2 + (1 - 6) ** 2 + (2 - 6) ** 2


def test_heads_are_paired_only_between_related_models(checkpoints):
    tiny, again, other = (load_encoder(checkpoints[name]) for name in ("tinybert", "tinybert", "bluebert"))
    assert are_related(tiny, again) and not are_related(tiny, other)
    scores, states, units = torch.randn(1, 2, 3, 3), [torch.zeros(1, 3, 1)] * 2, torch.eye(3)[None]
    sides = Layers(states, [scores]), Layers(states, [scores.flip(1) + 5]), units, units
    project = nn.ModuleList([nn.Identity()] * 2)
    assert layer_loss(*sides, project, related=False) < 1e-9 and layer_loss(*sides, project, related=True) > 1


def test_padding_does_not_move_the_layer_loss(checkpoints, featurizers):
    encoders = [load_encoder(checkpoints[name]).eval() for name in ("tinybert", "clinicalbert")]
    project = nn.ModuleList(nn.Linear(32, 48) for _ in range(3))

    def loss(pad_to):
        layers, matrices = [], []
        for encoder, featurizer, units in zip(encoders, featurizers, align(PAIR, *featurizers), strict=True):
            feeds = {
                name: torch.from_numpy(a) for name, a in featurizer.collate(featurizer.encode([PAIR]), pad_to).items()
            }
            layers.append(read_layers(encoder, feeds))
            matrices.append(torch.from_numpy(averaging_matrices([units], feeds["input_ids"].shape[1])))
        return layer_loss(*layers, *matrices, project).item()

    assert loss(None) == pytest.approx(loss(90), rel=1e-5)


def test_layers_are_matched_as_in_the_tinybert_paper():
    assert (teacher_layers(4, 12), teacher_layers(4, 6), teacher_layers(4, 2)) == (
        [3, 6, 9, 12],
        [1, 3, 4, 6],
        [1, 1, 1, 2],
    )
