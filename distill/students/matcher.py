"""A student for search: how well each token of a query is matched in a candidate, over a frozen token table.

Relevance is not symmetric, so neither is this model. The first sentence of a pair is the query.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from pydantic import PositiveInt
from torch import Tensor, nn
from torch.nn.functional import avg_pool1d, embedding, pad

from clinsim.runtime.token_pairs import TokenPairFeaturizer
from clinsim.runtime.tokens import TokenFeaturizer
from clinsim_torch.family import Fitting, Schedule
from clinsim_torch.token_table import read_token_table
from clinsim_torch.training.loop import train
from clinsim_torch.training.model import Network, TorchModel
from distill.students.family import Family, Student
from distill.students.static import trimmed
from distill.teaching.rare_tokens import FEWEST_SOURCES, common_tokens, sources_of, token_counts
from distill.teaching.score_matching import score_phase
from distill.teaching.settings import StudentSettings, Teaching
from distill.teaching.targets import TeacherTargets

_TOKEN_FEATURES = 16
_PAIR_FEATURES = 11
_MEANING_WIDTH = 8  # of a query token's own vector, from which it learns what kinds of word matter
_CHANNELS = 8  # weighted means over the query's tokens, each with its own weights
_HIDDEN = 32
_PASSAGE = 9  # tokens, over which a dense run of matches is sought
_PIECES_APART = 12  # pieces of one word that lie further apart are taken to be orthogonal
_RARE_COUNT = 2  # of documents, taken for every token that is not common
_OUTPUT_SPREAD = 0.17  # of the scale: about how far the scores of one query spread
_SCORES = Schedule(epochs=5, learning_rate=5e-3, batch_size=80, min_steps=300)


class MatcherSettings(StudentSettings):
    shapes = tuple({"token_width": width} for width in (256, 128, 64))

    token_width: PositiveInt = 256  # the width of a token's vector
    control: Schedule = _SCORES.model_copy(update={"patience": 2})
    teaching: Teaching = Teaching(scores=_SCORES, imitation=_SCORES)  # how it is taught; it imitates nothing

    def label(self, start: str) -> str:
        return f"Token matcher, {self.token_width} wide"


class _Text(NamedTuple):
    """One side of a batch, without its vectors. Each field is [batch, tokens] unless marked."""

    ids: Tensor
    real: Tensor  # 0 for padding and the opening token
    rarity: Tensor  # the IDF, about 0 to 1
    weight: Tensor
    before: Tensor  # the place of the token before its word
    last: Tensor  # the place of its word's last piece
    share: Tensor  # of its word: 1 over the number of pieces


class _Cosines(NamedTuple):
    """Of a query with a candidate. A word's vector is the weighted sum of its pieces', and stands at each of them."""

    tokens: Tensor  # [batch, query, candidate], from 0
    words: Tensor  # the same
    topic: Tensor  # [batch, query]: each word with the candidate's mean
    means: Tensor  # [batch]


class Matcher(Network):
    kind = "matcher"
    mixed_precision = False

    idf: Tensor
    salience: Tensor
    starts_word: Tensor

    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__(config)
        self.tokens = nn.Embedding(config["vocabulary"], config["token_width"]).requires_grad_(False)
        # One-dimensional, so that int8 leaves them exact.
        for name in ("idf", "salience", "starts_word"):
            self.register_buffer(name, torch.ones(config["vocabulary"]))
        self.importance = nn.Parameter(torch.zeros(config["vocabulary"]))
        self.meaning = nn.Linear(config["token_width"], _MEANING_WIDTH)
        self.token_head = _layers(_TOKEN_FEATURES + _MEANING_WIDTH, 2 * _CHANNELS)
        self.head = _layers(2 * _CHANNELS + _PAIR_FEATURES, 1)

    def forward(self, left_ids: Tensor, right_ids: Tensor) -> Tensor:
        # Pairs in a row that share a query have it read once.
        new = (left_ids != torch.cat([left_ids[:1] - 1, left_ids[:-1]])).any(dim=1)
        distinct, of_pair = self._read(left_ids[new.nonzero()[:, 0]]), new.long().cumsum(dim=0) - 1
        vectors, own = self._query_vectors(distinct)
        query, candidate = _Text(*(part[of_pair] for part in distinct)), self._read(right_ids)
        cosines = self._cosines(vectors[of_pair], candidate)
        best = cosines.words.amax(dim=2)
        features = self._token_features(query, candidate, cosines, best)
        # As rows of one matrix, which exports as Gemm. int8 leaves that in float, and so keeps its batches.
        rows = torch.cat([features - 0.5, own[of_pair]], dim=2).flatten(0, 1)
        log_weights, values = self.token_head(rows).reshape(*best.shape, 2 * _CHANNELS).split(_CHANNELS, dim=2)
        prior = self.importance[query.ids] + 2 * query.rarity
        weights = (log_weights + prior[..., None]).clamp(max=20).exp() * (query.real * query.share)[..., None]
        sums, totals = (weights * (values + 2 * best[..., None])).sum(dim=1), weights.sum(dim=1) + 1e-6
        means = sums / totals  # [batch, channels]
        # The second mean is shrunk towards zero, so that a long query's match can count for more than a short one's.
        pooled = torch.cat([means, sums / (totals + 20), _pair_features(query, candidate, cosines)], dim=1)
        return 0.5 + _OUTPUT_SPREAD * (self.head(pooled) + means.mean(dim=1, keepdim=True) - 1)

    def _read(self, ids: Tensor) -> _Text:
        ids = trimmed(ids, self.config["pad_id"])
        real = ((ids != self.config["pad_id"]) & (torch.arange(ids.shape[1], device=ids.device) > 0)).float()
        rarity, starts = self.idf[ids], self.starts_word[ids].flatten()
        word = starts.long().cumsum(dim=0).reshape(ids.shape) - 1  # counted through the whole batch
        bounds = pad(starts, (0, 1), value=1).nonzero()[:, 0]
        first, end = bounds[word] - _row_starts(ids), bounds[word + 1] - _row_starts(ids)
        weight = rarity * self.salience[ids] * real
        # The opening token and padding point to themselves, and so sum to nothing.
        return _Text(ids, real, rarity, weight, first - real.long(), end - 1, 1 / (end - first).float())

    def _query_vectors(self, query: _Text) -> tuple[Tensor, Tensor]:
        """Unit vectors of its tokens, then its words, then its mean; and the features that need no candidate."""
        tokens = self.tokens(query.ids)
        words = _word_sums(query, tokens * _piece_weights(query))
        sums = _unit(torch.cat([words, query.weight[:, None] @ tokens], dim=1))
        central = sums[:, :-1] @ sums[:, -1:].transpose(1, 2)
        meaning = self.meaning(tokens.flatten(0, 1)).reshape(*query.ids.shape, _MEANING_WIDTH)
        return torch.cat([tokens, sums], dim=1), torch.cat([2 * central - 0.5, meaning], dim=2)

    def _cosines(self, vectors: Tensor, candidate: _Text) -> _Cosines:
        """A candidate's words are never built. They are sums of its tokens, and so are their dot products."""
        tokens, pieces, count = self.tokens(candidate.ids), _piece_weights(candidate), vectors.shape[1] // 2
        dots = tokens @ vectors[:, :-1].transpose(1, 2)  # [batch, candidate, the query's tokens and then its words]
        by_token = dots[..., :count].relu() * candidate.real[..., None]
        by_word = _word_sums(candidate, dots[..., count:] * pieces) / _word_norms(candidate, tokens, pieces)
        with_mean = (_unit(candidate.weight[:, None] @ tokens) @ vectors[:, count:].transpose(1, 2))[:, 0]
        return _Cosines(
            by_token.transpose(1, 2), by_word.clamp(0, 1).transpose(1, 2), with_mean[:, :-1], with_mean[:, -1]
        )

    def _token_features(self, query: _Text, candidate: _Text, cosines: _Cosines, best_word: Tensor) -> Tensor:
        """[batch, query, features]: how well each token of the query is matched."""
        best, close = cosines.tokens.amax(dim=2), _sharpened(cosines.tokens) * query.real[:, :, None]
        # Both this token and the next one match, in order. Shifted by one, it is the same for the token before.
        pairs = (close * pad(close, (0, 1, 0, 1))[:, 1:, 1:]).amax(dim=2)
        over_word = _word_sums(query, torch.stack([best, query.rarity], dim=2)) * query.share[..., None]
        columns = [
            best,
            _exact(best),
            best_word,
            _exact(best_word),
            pad(pairs, (1, 0))[:, :-1],
            pairs,
            (1 + (_sharpened(cosines.words) @ candidate.share[..., None])[..., 0]).log(),  # a soft count of matches
            (close * _earliness(candidate)[:, None, :]).amax(dim=2),
            query.rarity,
            self.salience[query.ids].log(),
            query.share,
            query.real.cumsum(dim=1) / (query.real.sum(dim=1, keepdim=True) + 1e-6),
        ]
        return torch.cat([torch.stack(columns, dim=2), over_word, 3 * cosines.topic[..., None]], dim=2)


def _pair_features(query: _Text, candidate: _Text, cosines: _Cosines) -> Tensor:
    """[batch, features]: how much of the candidate the query covers, and how long each is."""
    best = cosines.words.amax(dim=1)  # [batch, candidate]
    close = _sharpened(best)
    sizes = torch.stack([part.sum(dim=1) for text in (query, candidate) for part in (text.real, text.weight)], dim=1)
    _, query_weight, length, weight = (sizes + 1e-6).unbind(dim=1)
    passages = avg_pool1d((close * candidate.weight)[:, None], _PASSAGE, 1, _PASSAGE // 2)[:, 0]
    columns = [
        2 * cosines.means,
        (best * candidate.weight).sum(dim=1) / weight,
        (close * candidate.weight).sum(dim=1) / weight,
        close.sum(dim=1) / length,
        (close * _sharpened(_earliness(candidate))).sum(dim=1) / 2,
        passages.amax(dim=1) * _PASSAGE / query_weight,
        ((1 - best) * candidate.weight).amax(dim=1),
    ]
    return torch.cat([torch.stack(columns, dim=1), (1 + sizes).log() - 3], dim=1)


def _layers(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, _HIDDEN), nn.ReLU(), nn.Linear(_HIDDEN, outputs))


def _row_starts(ids: Tensor) -> Tensor:
    """[batch, 1]: where each row begins in the flattened batch."""
    return torch.arange(ids.shape[0], device=ids.device)[:, None] * ids.shape[1]


def _word_sums(text: _Text, values: Tensor) -> Tensor:
    """Sums `values`, [batch, tokens, width], over the word of each token, in time linear in a paragraph's length."""
    running, starts = values.cumsum(dim=1).flatten(0, 1), _row_starts(text.ids)
    return embedding(starts + text.last, running) - embedding(starts + text.before, running)


def _piece_weights(text: _Text) -> Tensor:
    """[batch, tokens, 1], adding up to 1 in each word, or a running sum's rounding would swamp a common word."""
    weight = text.weight[..., None]
    return weight / (_word_sums(text, weight) + 1e-6)


def _word_norms(text: _Text, tokens: Tensor, pieces: Tensor) -> Tensor:
    """[batch, tokens, 1]. Tokens are unit vectors, so only the pairs of pieces within a word need a dot product."""
    earlier = torch.arange(text.ids.shape[1], device=tokens.device) - text.before - 1  # pieces of its word
    band = (earlier[..., None] > torch.arange(_PIECES_APART, device=tokens.device)).flatten()
    found = band.nonzero()[:, 0]
    second = torch.div(found, _PIECES_APART, rounding_mode="trunc")
    first = second - (found - second * _PIECES_APART) - 1
    rows, weights = tokens.flatten(0, 1), pieces.flatten()
    products = (embedding(first, rows) * embedding(second, rows)).sum(dim=1) * weights[first] * weights[second]
    crossed = band.float().scatter(0, found, products).reshape(*text.ids.shape, _PIECES_APART).sum(dim=2, keepdim=True)
    return (_word_sums(text, pieces * pieces + 2 * crossed).relu() + 1e-12).sqrt()


def _unit(vectors: Tensor) -> Tensor:
    return vectors * ((vectors * vectors).sum(dim=2, keepdim=True) + 1e-12).rsqrt()


def _sharpened(cosines: Tensor) -> Tensor:
    """The fourth power, by products, which ONNX Runtime computes far faster than a power."""
    squares = cosines * cosines
    return squares * squares


def _exact(cosines: Tensor) -> Tensor:
    """A ramp and not a step, so that rounding cannot make a score jump."""
    return (20 * (cosines - 0.93)).clamp(0, 1)


def _earliness(text: _Text) -> Tensor:
    return 1 / (1 + text.real.cumsum(dim=1) / 8)


def untrained_matcher(settings: MatcherSettings, fitting: Fitting, sources: Sequence[Sequence[str]] = ()) -> TorchModel:
    """With the IDF of `sources`. Only their common tokens can learn an importance of their own."""
    assert fitting.start is not None
    table = read_token_table(fitting.start)
    featurizer = table.featurizer(settings.max_length)
    vectors = torch.from_numpy(table.vectors[:, : settings.token_width])
    torch.manual_seed(fitting.seed)
    shape = {"vocabulary": len(vectors), "token_width": vectors.shape[1]}
    network = Matcher(shape | {"pad_id": featurizer.settings.pad_id})
    lengths = vectors.norm(dim=-1).clamp(min=1e-6)
    prefix = getattr(featurizer.tokenizer.model, "continuing_subword_prefix", None)
    pieces = [at for token, at in featurizer.tokenizer.get_vocab().items() if prefix and token.startswith(prefix)]
    with torch.no_grad():
        network.tokens.weight.copy_(vectors / lengths[:, None])
        network.salience.copy_(lengths / lengths.median())
        network.starts_word[pieces] = 0
        common = common_tokens(sources, featurizer, len(vectors))
        network.idf.copy_(torch.from_numpy(_token_idf(featurizer, sources, common.numpy())))
    network.importance.register_hook(lambda slopes: slopes * common.to(slopes.device))
    return TorchModel(network, TokenPairFeaturizer(featurizer), fitting.scale)


def fit_matcher(settings: MatcherSettings, fitting: Fitting, teachers: TeacherTargets) -> TorchModel:
    model = untrained_matcher(settings, fitting, sources_of(fitting.train, teachers.text))
    train(model, score_phase(model, teachers, settings.teaching, fitting), fitting)
    return model


def _token_idf(featurizer: TokenFeaturizer, sources: Sequence[Sequence[str]], common: np.ndarray) -> np.ndarray:
    """From 0 to about 1. An IDF can be turned back into its count, so rare and unseen tokens all share one."""
    documents = [[text] for texts in sources for text in texts]
    counts = np.where(common, token_counts(documents, featurizer, len(common)), _RARE_COUNT)
    total = max(len(documents), FEWEST_SOURCES) + 2
    return 1.3 * np.log(total / (counts + 1)) / np.log(total)


def _token_flops(settings: MatcherSettings, _: Mapping[str, Any]) -> float:
    return 400 * settings.token_width  # its time goes to many small operations, and its gradient costs little


STUDENT = Student(
    family=Family(
        name="matcher",
        fit=fit_matcher,
        networks=(Matcher,),
        token_flops=_token_flops,
        two_towers=False,
        version=3,
        needs=("table",),
        untrained=untrained_matcher,
    ),
    settings=MatcherSettings(),
    usual_at=("quick", "standard", "full"),
    for_search=True,
)
