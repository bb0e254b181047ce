"""TinyBERT's first phase (Jiao et al. 2020): matching the teacher's embeddings, hidden states and attention."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from baselines.transformer import TransformerTowers
from clinsim.data import Pair
from clinsim.progress import notice
from clinsim.runtime.tokens import TokenFeaturizer
from clinsim.training.loop import Phase
from clinsim.training.model import TorchModel
from clinsim.training.schedule import Schedule
from distill.students.alignment import align, averaging_matrices
from distill.students.lessons import vector_gaps

_QUERY_NAMES, _KEY_NAMES = ("query", "q_lin", "q"), ("key", "k_lin", "k")  # BERT, DistilBERT, MPNet

# The layer losses are sums over layers and would drown the one output that a two-tower student is judged by.
_VECTOR_WEIGHT = 40.0


@dataclass(frozen=True)
class Layers:
    states: Sequence[Tensor]  # embeddings, then each layer's output: [batch, tokens, width]
    attention: Sequence[Tensor]  # each layer's scores: [batch, heads, tokens, tokens]; empty if they cannot be read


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


def layer_loss(student: Layers, teacher: Layers, ours: Tensor, theirs: Tensor, project: nn.ModuleList) -> Tensor:
    """`ours` and `theirs` average each side's tokens into the same units. Padding counts for nothing."""
    units = ours.any(dim=-1).sum(dim=-1)
    matched = teacher_layers(len(student.states) - 1, len(teacher.states) - 1)
    total = ours.new_zeros(())
    for own, other, linear in zip(student.states, [0, *matched], project, strict=True):
        gap = linear(ours @ own) - theirs @ teacher.states[other]
        total = total + gap.square().mean(dim=-1).sum() / units.sum()
    for own, other in zip(student.attention, matched, strict=False) if teacher.attention else ():
        target = teacher.attention[other - 1]
        if own.shape[1] != target.shape[1]:  # heads can be paired only when there are as many
            own, target = own.mean(dim=1, keepdim=True), target.mean(dim=1, keepdim=True)
        gap = _between_units(own, ours) - _between_units(target, theirs)
        total = total + gap.square().mean(dim=1).sum() / units.square().sum()
    return total


def _between_units(scores: Tensor, averaging: Tensor) -> Tensor:
    return averaging[:, None] @ scores @ averaging[:, None].transpose(-1, -2)


def layer_phase(
    student: TorchModel, teacher: TorchModel, texts: Sequence[str | Pair], schedule: Schedule, project_vector: nn.Module
) -> Phase:
    own: Any = student.network
    other: Any = teacher.network.eval()
    our_tokens, their_tokens = student.featurizer, teacher.featurizer
    assert isinstance(our_tokens, TokenFeaturizer) and isinstance(their_tokens, TokenFeaturizer)
    if not _modules_named(other, _QUERY_NAMES):
        notice("  The teacher's attention scores cannot be read, so only its hidden states are matched.")
    widths = own.encoder.config.hidden_size, other.encoder.config.hidden_size
    project = nn.ModuleList(nn.Linear(*widths, bias=False) for _ in range(own.encoder.config.num_hidden_layers + 1))
    if widths[0] == widths[1]:  # the student may be cut from the teacher's own checkpoint
        for weight in project.parameters():
            nn.init.eye_(weight)
    encoded = our_tokens.encode(texts)

    def loss(rows: list[int]) -> Tensor:
        own.eval()  # the teacher's layers are read without dropout, so the student's are too
        batch = [texts[row] for row in rows]
        feeds = student.tensors([encoded[row] for row in rows]), teacher.tensors(their_tokens.encode(batch))
        units = zip(*(align(text, our_tokens, their_tokens) for text in batch), strict=True)
        ours, theirs = (
            torch.from_numpy(averaging_matrices(side, fed["input_ids"].shape[1])).to(student.device)
            for side, fed in zip(units, feeds, strict=True)
        )
        with torch.no_grad():
            target = read_layers(other.encoder, feeds[1])
        seen = read_layers(own.encoder, feeds[0])
        total = layer_loss(seen, target, ours, theirs, project)
        if isinstance(own, TransformerTowers):
            vectors = project_vector(own.pool(seen.states[-1], feeds[0]["attention_mask"]))
            wanted = other.pool(target.states[-1], feeds[1]["attention_mask"])
            total = total + _VECTOR_WEIGHT * vector_gaps(vectors, wanted).mean()
        return total

    scaffold = nn.ModuleList([project, project_vector])
    return Phase("layers", schedule, [row.length for row in encoded], loss, scaffold, choose_on_dev=False)
