"""What `distill data` shows: how a source was understood, in counts and never in sentences."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import median

from clinsim.data.loading import split_source
from clinsim.data.pairs import Pairs, Scale
from clinsim.data.scale import format_scale
from clinsim.data.sources import Source
from clinsim.data.splitting import Assignment, count_duplicates, find_overlaps
from clinsim.errors import ClinsimError

_BINS = 10
_BAR = 40


@dataclass(frozen=True)
class Summary:
    source: Source
    splits: dict[str, Pairs]  # as training would use them or, where it is refused, as they came
    assignment: Assignment | None
    warnings: tuple[str, ...]
    refusal: str | None

    def records(self) -> Iterator[dict[str, object]]:
        """Every pair that was read: each given split's, in its file's order."""
        origins = self.assignment.origins if self.assignment else {}
        labels = {(part, row): split for split, (part, rows) in origins.items() for row in rows}
        for part, pairs in self.source.parts.items():
            for row, (first, second) in enumerate(pairs.texts):
                yield {
                    "split": labels.get((part, row), "unused") if self.assignment else part,
                    "sentence1": first,
                    "sentence2": second,
                    "score": pairs.scores[row] if pairs.scores else None,
                }

    def notices(self) -> list[str]:
        refusal = [f"Training would be refused: {self.refusal}."] if self.refusal else []
        return [f"Warning: {warning}" for warning in self.warnings] + refusal

    def lines(self) -> Iterator[str]:
        source = self.source
        yield source.name + (" (model-written and model-labelled)" if source.model_labelled else "")
        for reading in source.readings:
            yield f"  {reading.name}: {len(reading.pairs):,} pairs; {reading.format}"
            yield f"    {reading.columns}"
        yield ""
        yield from self._split_table()
        scores = [score for pairs in self.splits.values() for score in pairs.scores or ()]
        if scores and source.scale:
            yield ""
            yield f"Scale: {format_scale(source.scale)}" + (" (inferred)" if source.scale_inferred else "")
            yield from _histogram(scores, source.scale)
        if len(self.splits) > 1:
            yield ""
            yield f"{'Shared between':<16}{'pairs':>9}{'sentences':>11}"
            for overlap in find_overlaps(self.splits):
                yield f"{f'{overlap.split} and {overlap.other}':<16}{overlap.pairs:>9,}{overlap.sentences:>11,}"
        if notices := self.notices():
            yield ""
            yield from notices

    def _split_table(self) -> Iterator[str]:
        yield f"{'Split':<7}{'pairs':>9}{'groups':>9}{'duplicates':>12}  words in a sentence (least, median, most)"
        for split, pairs in self.splits.items():
            words = [len(sentence.split()) for sentence in pairs.sentences()]
            groups = f"{len(set(pairs.groups)):,}" if pairs.groups else "-"
            lengths = f"{min(words)}, {median(words):g}, {max(words)}"
            yield f"{split:<7}{len(pairs):>9,}{groups:>9}{count_duplicates(pairs):>12,}  {lengths}"


def summarize(source: Source) -> Summary:
    try:
        dataset, assignment = split_source(source)
    except ClinsimError as refusal:
        return Summary(source, source.parts, assignment=None, warnings=source.warnings, refusal=str(refusal))
    return Summary(source, dataset.splits, assignment, warnings=dataset.warnings, refusal=None)


def _histogram(scores: Sequence[float], scale: Scale) -> Iterator[str]:
    low, high = scale
    if len(set(scores)) <= _BINS + 1:
        bars = [(f"{score:g}", count) for score, count in sorted(Counter(scores).items())]
    else:
        step = (high - low) / _BINS
        # Rounded first, or 0.3 / 0.1 would fall in the bin below.
        counts = Counter(min(int(round((score - low) / step, 9)), _BINS - 1) for score in scores)
        bars = [(f"{low + i * step:g} to {low + (i + 1) * step:g}", counts[i]) for i in range(_BINS)]
    most = max(count for _, count in bars)
    for label, count in bars:
        yield f"{label:>14}{count:>9,}  {'#' * round(_BAR * count / most)}".rstrip()
