"""What `distill evaluate --probes` measures."""

from collections.abc import Sequence

from clinsim.evaluation.probes import load_probes, named_probes, probe_pairs, ranked_rightly
from clinsim.results import ALL_KINDS, NOTES, PLAIN, Record
from clinsim.runtime import Scorer
from distill.cli.scoring import printable, report_truncated

_BUILT_IN = "built-in"


class Share(Record):
    count: int
    right: float  # the share where the same meaning outscores the changed one


class ProbeEvaluation(Record):
    probes: dict[str, dict[str, Share]]  # by set, then by kind

    def describe(self) -> str:
        lines = []
        for name, kinds in self.probes.items():
            width = max(map(len, kinds)) + 2
            lines.append(f"{printable(name)}: probes ranked rightly, where guessing gets 50%")
            lines += [f"  {printable(kind):<{width}}{one.right:>6.1%} of {one.count:,}" for kind, one in kinds.items()]
        return "\n".join(lines)


def evaluate_probes(model: Scorer, sources: Sequence[str]) -> ProbeEvaluation:
    built_in = (PLAIN, NOTES) if _BUILT_IN in sources else ()
    sets = {name: tuple(one for one in load_probes(name=name) if one.split == "test") for name in built_in}
    sets |= named_probes(dict.fromkeys(source for source in sources if source != _BUILT_IN))
    found = {}
    for name, probes in sets.items():
        scores, truncated = model.score_counted(probe_pairs(probes, swapped=False))
        report_truncated(model, truncated, len(scores))
        by_kind: dict[str, list[bool]] = {ALL_KINDS: []}
        for probe, right in zip(probes, ranked_rightly(probes, scores[None])[0].tolist(), strict=True):
            for kind in (ALL_KINDS, probe.kind):
                by_kind.setdefault(kind, []).append(right)
        found[name] = {kind: Share(count=len(rows), right=sum(rows) / len(rows)) for kind, rows in by_kind.items()}
    return ProbeEvaluation(probes=found)
