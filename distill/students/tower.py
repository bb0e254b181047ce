"""A two-tower transformer of few layers, with the attention heads and feed-forward units that matter least cut out."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from pydantic import Field, NonNegativeInt, PositiveInt
from torch import Tensor, nn
from transformers.pytorch_utils import prune_linear_layer

from clinsim.errors import ClinsimError
from clinsim_torch.checkpoints.pretrained import blank_encoder, config_values, load_encoder, load_featurizer
from clinsim_torch.family import Fitting, Graph, Schedule
from clinsim_torch.token_table import TokenTable, read_token_table
from clinsim_torch.training.head import AlignmentHead
from clinsim_torch.training.lengths import micro_batches
from clinsim_torch.training.model import TorchModel
from clinsim_torch.transformer import TransformerTowers
from distill.students.family import Family, Student
from distill.students.tinybert import keep_layers
from distill.teaching.rare_tokens import pooling_rare_tokens, sources_of
from distill.teaching.score_matching import teach_towers
from distill.teaching.settings import StudentSettings, Teaching
from distill.teaching.targets import TeacherTargets

_SENTENCES_WEIGHED = 512
_BATCH = 32
_WORDS_ALIGNED = 128  # of a table's row, the strongest axes that the head reads


class TowerSettings(StudentSettings):
    shapes = tuple(
        {"layers": layers, "heads": heads, "feed_forward": width}
        for layers, heads, width in ((4, 12, 768), (2, 12, 1280), (2, 8, 768), (2, 4, 384), (1, 6, 384))
    )

    layers: PositiveInt = 4  # transformer layers
    heads: PositiveInt = 12  # attention heads in each layer
    feed_forward: PositiveInt = 768  # feed-forward units in each layer
    token_width: NonNegativeInt = 256  # the width of the token table pooled beside the layers; 0 leaves it out
    head: bool = True  # whether a head that matches tokens corrects the cosine
    # The share of units dropped in training; None keeps the checkpoint's.
    dropout: float | None = Field(0.0, ge=0, lt=1)
    control: Schedule = Schedule(epochs=4, learning_rate=2e-4, new_layer_rate=1e-3, min_steps=100, patience=2)
    teaching: Teaching = Teaching(
        imitation=Schedule(epochs=1, learning_rate=5e-4, batch_size=64, new_layer_rate=3e-3),
        imitation_share=0.7,
        scores=Schedule(epochs=1, learning_rate=1e-4, batch_size=32, new_layer_rate=1e-3, min_steps=200),
        vector_weight=0.3,
        contrast_weight=1,
        contrast_share=0.25,
        contrast_margin=0.2,
    )

    def label(self, start: str) -> str:
        return f"Tower, {self.layers}-layer, {self.heads} heads, {self.feed_forward} units"


class _PooledWords(nn.Module):
    """What the whole encoder makes of each token, which a few of its layers cannot work out again.

    The layers say how much each token counts.
    """

    def __init__(self, vocabulary: int, width: int, state_width: int) -> None:
        super().__init__()
        self.tokens = nn.Embedding(vocabulary, width)
        self.gate = nn.Linear(state_width, 1)
        self.output = nn.Linear(width, state_width)

    @torch.no_grad()
    def start_from(self, table: TokenTable) -> None:
        """As the plain sum of the token vectors, turned back into the encoder's space."""
        width = self.tokens.embedding_dim
        for parameter in self.parameters():
            parameter.zero_()
        self.tokens.weight[: len(table.vectors)] = torch.from_numpy(table.vectors[:, :width])
        self.output.weight.copy_(torch.from_numpy(table.axes[:width].T))

    def forward(self, ids: Tensor, states: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """The pooled words [batch, state width], and each token's row [batch, tokens, width]."""
        weights, tokens = 2 * self.gate(states).sigmoid() * mask, self.tokens(ids)
        return self.output((weights.transpose(1, 2) @ tokens)[:, 0]), tokens


class PrunedTowers(TransformerTowers):
    kind = "pruned-towers"
    prunable = False

    def __init__(self, config: dict[str, Any], encoder: Any = None) -> None:
        if encoder is None:
            encoder = blank_encoder(config["config"])
            for layer in encoder.encoder.layer:
                prune_layer(layer, torch.arange(config["heads"]), torch.arange(config["feed_forward"]))
        super().__init__(config, encoder)
        shape, width = encoder.config, config.get("token_width")
        self.words = _PooledWords(shape.vocab_size, width, shape.hidden_size) if width else None
        if config.get("head"):
            self.head = AlignmentHead(min(width or 0, _WORDS_ALIGNED) + shape.hidden_size)
            self.weigh = nn.Linear(shape.hidden_size, 1)  # how much each token counts to the head

    def forward(self, **feeds: Tensor) -> Tensor:
        return self._read(feeds)[0]

    def encode(self, **feeds: Tensor) -> tuple[Tensor, ...]:
        vectors, parts = self._read(feeds)
        if self.head is None:
            return (vectors,)
        mask = feeds["attention_mask"][..., None]
        weights = self.weigh(parts[-1]).masked_fill(mask == 0, -1e4).softmax(dim=1)
        return vectors, self.head.token_states(torch.cat(parts, dim=-1), weights, mask)

    def _read(self, feeds: dict[str, Tensor]) -> tuple[Tensor, list[Tensor]]:
        """Vectors [batch, width]; and for each token, its row of the table if there is one, and its state."""
        states = self.encoder(**feeds)[0]
        mask = feeds["attention_mask"][..., None].to(states.dtype)
        pooled, parts = (states * mask).sum(1), [states]
        if self.words:
            words, tokens = self.words(feeds["input_ids"], states, mask)
            pooled, parts = pooled + words, [tokens[..., :_WORDS_ALIGNED], states]
        return nn.functional.normalize(pooled, dim=-1), parts

    def new_layers(self) -> list[nn.Parameter]:
        new = [*([self.words.tokens] if self.words else []), *([self.head, self.weigh] if self.head else [])]
        return [parameter for module in new for parameter in module.parameters()]

    def graph(self) -> Graph:
        attention = self.encoder.encoder.layer[0].attention.self
        return Graph(super().graph().batch_size, attention=(attention.num_attention_heads, attention.all_head_size))


def prune_layer(layer: Any, heads: Any, units: Any) -> None:
    """Keeps the named heads and feed-forward units of one BERT layer."""
    attention = layer.attention.self
    size = attention.attention_head_size
    columns = (heads[:, None] * size + torch.arange(size)).ravel()
    attention.query = prune_linear_layer(attention.query, columns)
    attention.key = prune_linear_layer(attention.key, columns)
    attention.value = prune_linear_layer(attention.value, columns)
    layer.attention.output.dense = prune_linear_layer(layer.attention.output.dense, columns, dim=1)
    attention.num_attention_heads, attention.all_head_size = len(heads), len(columns)
    layer.intermediate.dense = prune_linear_layer(layer.intermediate.dense, units)
    layer.output.dense = prune_linear_layer(layer.output.dense, units, dim=1)


def importance(model: TorchModel, sentences: Sequence[str]) -> list[tuple[Tensor, Tensor]]:
    """For each layer, how far its heads and its feed-forward units each move the sentence vectors.

    That is the squared slope of a random projection of the vector against a gate on the part, so it needs neither
    labels nor a teacher, and a student and its control are cut alike.
    """
    network: Any = model.network.eval()
    layers = network.encoder.encoder.layer
    seen: list[Tensor] = []
    hooks = [
        linear.register_forward_pre_hook(lambda _module, inputs: seen.append(inputs[0]))
        for layer in layers
        for linear in (layer.attention.output.dense, layer.output.dense)
    ]
    generator, heads = torch.Generator().manual_seed(0), network.encoder.config.num_attention_heads
    totals: list[Any] = [0.0] * len(hooks)
    encoded = model.featurizer.encode(sentences)
    lengths = [row.length for row in encoded]
    for rows in micro_batches(sorted(range(len(encoded)), key=lengths.__getitem__), lengths, _BATCH):
        seen.clear()
        vectors = network(**model.tensors([encoded[row] for row in rows]))
        slopes = torch.autograd.grad((vectors * torch.randn(vectors.shape, generator=generator)).sum(), seen)
        for place, (value, slope) in enumerate(zip(seen, slopes, strict=True)):
            gates = (value.detach() * slope).sum(dim=1)
            totals[place] += (gates if place % 2 else gates.unflatten(1, (heads, -1)).sum(dim=2)).square().sum(dim=0)
    for hook in hooks:
        hook.remove()
    return list(zip(totals[0::2], totals[1::2], strict=True))


def untrained_tower(settings: TowerSettings, fitting: Fitting) -> TorchModel:
    assert fitting.start is not None
    encoder = load_encoder(fitting.start)
    if encoder.config.model_type != "bert":
        raise ClinsimError("tower can prune only a BERT-like checkpoint. Change --path minilm=.")
    keep_layers(encoder, settings.layers)
    featurizer = load_featurizer(fitting.start, settings.max_length)
    own = sorted(set(fitting.train.sentences()))
    sample = [own[at] for at in np.random.default_rng(0).permutation(len(own))[:_SENTENCES_WEIGHED]]
    weighed = importance(TorchModel(TransformerTowers.around(encoder), featurizer, None), sample)
    heads = min(settings.heads, encoder.config.num_attention_heads)
    units = min(settings.feed_forward, encoder.config.intermediate_size)
    for layer, (by_head, by_unit) in zip(encoder.encoder.layer, weighed, strict=True):
        prune_layer(layer, by_head.topk(heads).indices.sort().values, by_unit.topk(units).indices.sort().values)
    encoder.get_input_embeddings().requires_grad_(False)
    for module in encoder.modules():
        if isinstance(module, nn.Dropout) and settings.dropout is not None:
            module.p = settings.dropout
    config = {"config": config_values(encoder.config), "first_token": False, "heads": heads, "feed_forward": units}
    torch.manual_seed(fitting.seed)
    network = PrunedTowers(
        config | {"head": settings.head, "token_width": min(settings.token_width, encoder.config.hidden_size)}, encoder
    )
    if network.words:
        assert fitting.table is not None
        network.words.start_from(read_token_table(fitting.table))
    return TorchModel(network, featurizer, fitting.scale)


def fit_tower(settings: TowerSettings, fitting: Fitting, teachers: TeacherTargets) -> TorchModel:
    model = untrained_tower(settings, fitting)
    words = model.network.words  # the encoder's own table is frozen
    if not isinstance(words, _PooledWords):
        return teach_towers(model, settings, fitting, teachers)
    with pooling_rare_tokens(words, ["tokens"], model.featurizer, sources_of(fitting.train, teachers.text)):
        return teach_towers(model, settings, fitting, teachers)


def _token_flops(settings: TowerSettings, config: Mapping[str, Any]) -> float:
    width = config.get("hidden_size", 384)
    attended = width * min(1, settings.heads / config.get("num_attention_heads", 12))
    return 2 * settings.layers * width * (4 * attended + 2 * settings.feed_forward)


STUDENT = Student(
    family=Family(
        name="tower",
        fit=fit_tower,
        networks=(PrunedTowers,),
        token_flops=_token_flops,
        two_towers=True,
        version=4,
        needs=("layers", "table"),
        learns=("vectors", "substituted words"),
        untrained=untrained_tower,
        static_int8=True,
    ),
    settings=TowerSettings(),
    efforts={
        "quick": {"control": {"epochs": 2, "min_steps": 50, "patience": 1}},
        "full": {
            "control": {"epochs": 6},
            "teaching": {"imitation": {"epochs": 3}, "imitation_share": 1, "scores": {"epochs": 2}},
        },
    },
)
