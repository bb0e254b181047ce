"""DeBERTa's attention in the form that is traced for a bundle. Its scores are the library's.

The library multiplies each token by all 512 relative positions, which it projects and copies anew for every input.
Here they are projected once, only those within the text's length are read, and the rest is one fused operator.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn


@contextmanager
def traceable_attention(network: nn.Module) -> Iterator[None]:
    """Swaps in this form for each DeBERTa-v2 or -v3 encoder in the network."""
    with ExitStack() as patches:
        encoders: list[Any] = [one for one in network.modules() if type(one).__name__ == "DebertaV2Encoder"]
        for encoder in encoders:
            for attention in (layer.attention.self for layer in encoder.layer):
                if attention.relative_attention and {"c2p", "p2c"} <= set(attention.pos_att_type):
                    attention.forward = partial(_attend, attention, *_position_tables(attention, encoder))
                    patches.callback(delattr, attention, "forward")
        yield


@torch.no_grad()
def _position_tables(attention: Any, encoder: Any) -> tuple[Tensor, Tensor]:
    """The key and the query of each relative position, [positions, heads * head width], with attention's scale."""
    positions, shared = encoder.get_rel_embedding()[: 2 * attention.pos_ebd_size], attention.share_att_key
    keys = (attention.key_proj if shared else attention.pos_key_proj)(positions)
    queries = (attention.query_proj if shared else attention.pos_query_proj)(positions)
    # What all keys share adds the same to all of a query's scores, and would only coarsen their int8 steps.
    return (keys - keys.mean(dim=0)) * _scale(attention), queries * _scale(attention)


def _scale(attention: Any) -> float:
    return (3 * attention.attention_head_size) ** -0.5  # a score is the sum of three products


def _attend(
    attention: Any,
    keys: Tensor,
    queries: Tensor,
    states: Tensor,
    mask: Tensor,
    *_: Any,
    relative_pos: Tensor,
    **__: Any,
) -> tuple[Tensor, None]:
    """`mask` is [batch, 1, tokens, tokens]. `relative_pos` is [1, tokens, tokens], the bucket of each distance."""
    query, key, value = attention.query_proj(states), attention.key_proj(states), attention.value_proj(states)
    span, heads, width = attention.pos_ebd_size, attention.num_attention_heads, attention.attention_head_size
    first, last = relative_pos[0, 0], relative_pos[0, -1]
    buckets = torch.cat([last, first[1:], first[:1]])  # from the farthest back to the farthest ahead, and one to spare

    def by_distance(content: Tensor, table: Tensor, rows: Tensor) -> Tensor:  # [batch, heads, tokens, tokens]
        tokens = content.shape[1]
        positions = nn.functional.embedding(rows.clamp(0, 2 * span - 1), table).view(-1, heads, width)
        scores = content.view(-1, tokens, heads, width).transpose(1, 2) @ positions.permute(1, 2, 0)
        # Token i needs the columns from tokens - 1 - i. Read with rows that are one shorter, they line up.
        return scores.flatten(2)[..., tokens - 1 : -1].view(-1, heads, tokens, 2 * tokens - 1)[..., :tokens]

    bias = by_distance(query, keys, span + buckets) + by_distance(key, queries, span - buckets).transpose(2, 3)
    return _FusedAttention.apply(query, key, value, mask[:, 0, 0].int(), bias, heads, _scale(attention)), None


class _FusedAttention(torch.autograd.Function):
    @staticmethod
    def forward(
        _: Any, query: Tensor, key: Tensor, value: Tensor, mask: Tensor, bias: Tensor, heads: int, scale: float
    ) -> Tensor:
        query, key, value = (part.unflatten(2, (heads, -1)).transpose(1, 2) for part in (query, key, value))
        bias = bias.masked_fill(mask[:, None, None] == 0, -torch.inf)
        return (
            nn.functional.scaled_dot_product_attention(query, key, value, bias, scale=scale).transpose(1, 2).flatten(2)
        )

    @staticmethod
    def symbolic(graph: Any, query: Any, key: Any, value: Any, mask: Any, bias: Any, heads: int, scale: float) -> Any:
        absent = graph.op("prim::Constant").setType(torch.OptionalType.ofTensor())
        inputs = query, key, value, absent, mask, bias
        fused = graph.op("com.microsoft::MultiHeadAttention", *inputs, num_heads_i=heads, scale_f=scale)
        return fused.setType(query.type())
