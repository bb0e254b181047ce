"""TinyBERT's first phase (Jiao et al. 2020): matching the teacher's embeddings, hidden states and attention.

Two tokenizers' views of a text are first lined up, so that their layers can be compared position by position.
"""

import re
from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from tokenizers import Encoding
from torch import Tensor, nn

from clinsim.data import Pair
from clinsim.progress import notice
from clinsim.runtime.tokens import TokenFeaturizer
from clinsim_torch.family import Schedule
from clinsim_torch.training.lengths import MAX_LENGTH, WHOLE_BATCH_LENGTH, micro_batches, reading_at_most
from clinsim_torch.training.loop import Phase
from clinsim_torch.training.model import TorchModel

_QUERY_NAMES, _KEY_NAMES = ("query", "q_lin", "q"), ("key", "k_lin", "k")  # BERT, DistilBERT, MPNet

_TEXTS_TO_FIT_PROJECTIONS = 192
_RELATED_TABLES = 0.95  # cosine
_RIDGE = 0.01  # of the mean square of a student's state

_WORD = re.compile(r"\w+|[^\w\s]")

Units = list[list[int]]  # for each compared unit, the token positions that it averages


@dataclass(frozen=True)
class Layers:
    states: Sequence[Tensor]  # embeddings, then each layer's output: [batch, tokens, width]
    attention: Sequence[Tensor]  # each layer's scores: [batch, heads, tokens, tokens]; empty if they cannot be read


Compared = tuple[Layers, Layers, Tensor, Tensor]  # the student's, the teacher's, and each one's averaging into units


def read_layers(encoder: Any, feeds: dict[str, Tensor]) -> Layers:
    """Attention is rebuilt from queries and keys, because the model's own is after softmax and dropout."""
    queries: list[Tensor] = []
    keys: list[Tensor] = []
    hooks = [
        module.register_forward_hook(lambda _module, _input, output, seen=seen: seen.append(output))
        for names, seen in ((_QUERY_NAMES, queries), (_KEY_NAMES, keys))
        for module in _modules_named(encoder, names)
    ]
    try:
        states = encoder(**feeds, output_hidden_states=True).hidden_states
    finally:
        for hook in hooks:
            hook.remove()
    heads = encoder.config.num_attention_heads
    attention = []
    for query, key in zip(queries, keys, strict=True):
        query, key = (part.unflatten(-1, (heads, -1)).transpose(1, 2) for part in (query, key))
        attention.append(query @ key.transpose(-1, -2) / query.shape[-1] ** 0.5)
    return Layers(states, attention)


def _modules_named(encoder: nn.Module, names: Sequence[str]) -> list[nn.Module]:
    return [module for name, module in encoder.named_modules() if name.rpartition(".")[2] in names]


def teacher_layers(student_depth: int, teacher_depth: int) -> list[int]:
    """The teacher's layer, from 1, for each of the student's: 3, 6, 9, 12 for four against twelve."""
    return [max(1, layer * teacher_depth // student_depth) for layer in range(1, student_depth + 1)]


def layer_loss(
    student: Layers, teacher: Layers, ours: Tensor, theirs: Tensor, project: nn.ModuleList, related: bool = True
) -> Tensor:
    """The gaps in states and in attention, summed over layers. Padding counts for nothing.

    `ours` and `theirs`, [batch, units, tokens], average each side's tokens into the same units. Only a `related`
    student, cut from its teacher, has heads that answer to the teacher's. Another matches where they look on average.
    """
    real = ours.any(dim=-1)  # [batch, units]
    units = real.sum(dim=-1)
    matched = teacher_layers(len(student.states) - 1, len(teacher.states) - 1)
    total = ours.new_zeros(())
    for own, other, linear in zip(student.states, [0, *matched], project, strict=True):
        gap = linear(ours @ own) - theirs @ teacher.states[other]
        total = total + gap.float().square().mean(dim=-1).sum() / units.sum()
    for own, other in zip(student.attention, matched, strict=False) if teacher.attention else ():
        sides = _between_units(own, ours).float(), _between_units(teacher.attention[other - 1], theirs).float()
        if related:
            total = total + (sides[0] - sides[1]).square().mean(dim=1).sum() / units.square().sum()
        else:
            looks, wanted = (side.masked_fill(~real[:, None, None], -1e4).softmax(-1).mean(dim=1) for side in sides)
            total = total + ((looks - wanted).square().sum(dim=-1) * real).sum() / units.sum()
    return total


def are_related(student: Any, teacher: Any) -> bool:
    """Whether two encoders come from one checkpoint, which their token tables show even after fine-tuning."""
    ours, theirs = (one.get_input_embeddings().weight.detach().flatten() for one in (student, teacher))
    same_shape = ours.shape == theirs.shape and student.config.num_attention_heads == teacher.config.num_attention_heads
    return same_shape and bool(nn.functional.cosine_similarity(ours, theirs, dim=0) > _RELATED_TABLES)


def _between_units(scores: Tensor, averaging: Tensor) -> Tensor:
    return averaging[:, None] @ scores @ averaging[:, None].transpose(-1, -2)


def fitted_projections(batches: Sequence[Compared]) -> nn.ModuleList:
    """The least-squares map from each of the student's layers to the teacher's.

    From a random map, the first steps would bend the student to fit it, and lose what the student already knew.
    """
    student, teacher = batches[0][:2]
    project = nn.ModuleList()  # solved on the CPU, since MPS has no float64
    for own, other in enumerate([0, *teacher_layers(len(student.states) - 1, len(teacher.states) - 1)]):
        inputs = torch.cat([(ours @ seen.states[own]).flatten(0, 1) for seen, _, ours, _ in batches])
        outputs = torch.cat([(theirs @ seen.states[other]).flatten(0, 1) for _, seen, _, theirs in batches])
        inputs, outputs = inputs.cpu().double(), outputs.cpu().double()
        moments = inputs.T @ inputs
        moments += _RIDGE * moments.diagonal().mean() * torch.eye(len(moments), device=moments.device)
        linear = nn.Linear(inputs.shape[1], outputs.shape[1], bias=False)
        linear.weight.data = torch.linalg.solve(moments, inputs.T @ outputs).T.float().contiguous()
        project.append(linear)
    return project


def layer_phase(
    student: TorchModel,
    teacher: TorchModel,
    texts: Sequence[str | Pair],
    schedule: Schedule,
    output_loss: Callable[[list[int], Tensor, Tensor], Tensor],
) -> Phase:
    """Matches the student's layers to the teacher's on `texts`.

    `output_loss` takes a batch's rows, the student's last states and its mask, and keeps its output on course.
    """
    own: Any = student.network
    other: Any = teacher.network.eval()
    our_tokens, their_tokens = student.featurizer, teacher.featurizer
    assert isinstance(our_tokens, TokenFeaturizer) and isinstance(their_tokens, TokenFeaturizer)
    # What the student does not read is not compared, and a teacher may read thousands of tokens.
    their_tokens = reading_at_most(their_tokens, max(our_tokens.settings.max_length, MAX_LENGTH))
    if not _modules_named(other, _QUERY_NAMES):
        notice("  The teacher's attention scores cannot be read, so only its hidden states are matched.")
    encoded = our_tokens.encode(texts)

    def compared(rows: Sequence[int]) -> tuple[Compared, Tensor]:
        own.eval()  # the teacher's layers are read without dropout, so the student's are too
        batch = [texts[row] for row in rows]
        feeds = student.tensors([encoded[row] for row in rows]), teacher.tensors(their_tokens.encode(batch))
        units = zip(*(align(text, our_tokens, their_tokens) for text in batch), strict=True)
        ours, theirs = (
            student.tensor(averaging_matrices(side, fed["input_ids"].shape[1]))
            for side, fed in zip(units, feeds, strict=True)
        )
        with torch.no_grad():
            target = read_layers(other.encoder, feeds[1])
        return (read_layers(own.encoder, feeds[0]), target, ours, theirs), feeds[0]["attention_mask"]

    lengths = [row.length for row in encoded]
    within = np.cumsum(lengths[:_TEXTS_TO_FIT_PROJECTIONS]) <= _TEXTS_TO_FIT_PROJECTIONS * WHOLE_BATCH_LENGTH
    sample = sorted(range(max(1, within.sum())), key=lengths.__getitem__)
    with torch.no_grad():
        seen = []
        for rows in micro_batches(sample, lengths, batch_size=32):
            (learner, target, ours, theirs), _ = compared(rows)
            seen.append((Layers(learner.states, attention=()), Layers(target.states, attention=()), ours, theirs))
        spreads = _spreads(seen)
        project = fitted_projections([_levelled(batch, spreads) for batch in seen])
    related = are_related(own.encoder, other.encoder)

    def loss(rows: list[int]) -> Tensor:
        sides, mask = compared(rows)
        layers = layer_loss(*_levelled(sides, spreads), project, related) / len(project)
        return layers + output_loss(rows, sides[0].states[-1], mask)

    return Phase("layers", schedule, lengths, loss, scaffold=project)


def _spreads(batches: Sequence[Compared]) -> list[Tensor]:
    """The root mean square of each number of the teacher's states: [width] for each layer."""
    layers = zip(
        *([(theirs @ state)[theirs.any(dim=-1)] for state in seen.states] for _, seen, _, theirs in batches),
        strict=True,
    )
    return [torch.cat(parts).square().mean(dim=0).sqrt() + 1e-3 for parts in layers]


def _levelled(batch: Compared, spreads: Sequence[Tensor]) -> Compared:
    """A few of a large teacher's numbers are hundreds of times the rest, and would be all that the student learned."""
    student, teacher, ours, theirs = batch
    states = [state / spread for state, spread in zip(teacher.states, spreads, strict=True)]
    return student, Layers(states, teacher.attention), ours, theirs


def align(text: str | Pair, student: TokenFeaturizer, teacher: TokenFeaturizer) -> tuple[Units, Units]:
    """Single tokens where both cut the text alike; otherwise whole words, and the opening token."""
    parts = [student.readable(part)[0] for part in ((text,) if isinstance(text, str) else text)]
    ours, theirs = (side.tokenizer.encode(parts[0], parts[1] if parts[1:] else None) for side in (student, teacher))
    if ours.offsets == theirs.offsets:
        tokens = [[position] for position in range(len(ours))]
        return tokens, tokens
    ends = [[word.end() for word in _WORD.finditer(part)] for part in parts]
    our_words, their_words = _words(ours, ends), _words(theirs, ends)
    shared = [word for word in our_words if word in their_words]  # truncation can leave one side shorter
    return [our_words[word] for word in shared], [their_words[word] for word in shared]


def _words(encoding: Encoding, ends: list[list[int]]) -> dict[tuple[int, int], list[int]]:
    words = {(-1, 0): [0]}
    for position, (side, (start, _)) in enumerate(zip(encoding.sequence_ids, encoding.offsets, strict=True)):
        if side is not None:
            # By the word's end, since some tokenizers start a token at the space before it.
            words.setdefault((side, bisect_right(ends[side], start)), []).append(position)
    return words


def averaging_matrices(batch: Sequence[Units], tokens: int) -> np.ndarray:
    """[batch, units, tokens]. Padding, of units or of tokens, is all zero."""
    matrices = np.zeros((len(batch), max(map(len, batch)), tokens), np.float32)
    for row, units in enumerate(batch):
        for unit, positions in enumerate(units):
            matrices[row, unit, positions] = 1 / len(positions)
    return matrices
