"""How often `clinsim.conflicts` flags a changed sentence and a paraphrase, and how fast, beside medspaCy's ConText.

    python benchmarks/conflicts.py [--split dev] [--medspacy PYTHON] [--probes FILE]... [--paraphrases stsb]

medspaCy finds no terms itself, so it is given clinsim's findings, drugs and procedures, with their synonyms joined.
It has a conflict where one of them differs in negation, person, time or certainty. Only totals are printed.
"""

import argparse
import json
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path

import clinsim
from clinsim.clinical.lexicon import built_in_lexicon
from clinsim.clinical.reading import Reading
from clinsim.clinical.words import TOKEN
from clinsim.data import Pair, load_dataset
from clinsim.evaluation.probes import NOTES, PLAIN, Probe, load_probes, read_probes

CONTEXT_KINDS = ("negation", "context")  # what ConText is for
TARGETS = ("findings", "drugs", "procedures")

WORKER = """
import json, sys, time
import medspacy
from loguru import logger
from spacy.util import filter_spans

logger.remove()
nlp = medspacy.load(medspacy_enable=["medspacy_pyrush", "medspacy_context"])
FLAGS = ("is_negated", "is_family", "is_historical", "is_uncertain", "is_hypothetical")

def states(text, targets):
    doc = nlp.make_doc(text)
    spans = (doc.char_span(start, end, key, alignment_mode="expand") for start, end, key in targets)
    doc.ents = filter_spans([span for span in spans if span])
    found = {}
    for entity in nlp(doc).ents:
        found.setdefault(entity.label_, set()).add(tuple(getattr(entity._, flag) for flag in FLAGS))
    return found

def conflict(pair):
    first, second = (states(*side) for side in pair)
    return any(first[key].isdisjoint(second[key]) for key in first.keys() & second.keys())

pairs = json.load(sys.stdin)
conflict(pairs[0])
started = time.process_time()
flags = [conflict(pair) for pair in pairs]
print(json.dumps([flags, time.process_time() - started]))
"""


def targets(text: str) -> list[tuple[int, int, str]]:
    spans = [token.span() for token in TOKEN.finditer(text)]
    terms = [one for one in Reading(text, built_in_lexicon()).terms if one.category in TARGETS]
    return [(spans[term.start][0], spans[term.stop - 1][1], term.key) for term in terms]


def ours(pairs: Sequence[Pair]) -> tuple[list[bool], float]:
    clinsim.conflicts(*pairs[0])
    started = time.process_time()
    return [bool(clinsim.conflicts(*pair)) for pair in pairs], time.process_time() - started


def medspacy(pairs: Sequence[Pair], python: str) -> tuple[list[bool], float]:
    given = json.dumps([[(text, targets(text)) for text in pair] for pair in pairs])
    done = subprocess.run([python, "-c", WORKER], input=given, stdout=subprocess.PIPE, text=True, check=True)
    flags, seconds = json.loads(done.stdout.splitlines()[-1])
    return flags, seconds


def report(name: str, probes: Sequence[Probe], python: str | None) -> None:
    pairs = [(probe.sentence, other) for probe in probes for other in (probe.same, probe.changed)]
    results = [ours(pairs), *([medspacy(pairs, python)] if python else [])]
    kinds = dict.fromkeys(probe.kind for probe in probes)
    for label, wanted in {"all": kinds, **{kind: (kind,) for kind in kinds if len(kinds) > 1}}.items():
        rows = [row for row, probe in enumerate(probes) if probe.kind in wanted]
        shares = [sum(flags[2 * row + side] for row in rows) / len(rows) for flags, _ in results for side in (1, 0)]
        if label not in (*CONTEXT_KINDS, "all"):
            shares = shares[:2]
        print(f"| {name} | {label} | {len(rows)} | " + " | ".join(f"{share:.0%}" for share in shares) + " |")
    times = " against ".join(f"{1e6 * seconds / len(pairs):,.0f}" for _, seconds in results)
    print(f"| {name} | µs of CPU for a pair | | {times} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--split", choices=("dev", "test"), default="dev")
    parser.add_argument("--medspacy", metavar="PYTHON", help="an interpreter that has medspaCy")
    parser.add_argument("--probes", type=Path, action="append", default=[])
    parser.add_argument("--paraphrases", metavar="DATA", help="its training pairs in the top fifth of the scale")
    options = parser.parse_args()
    print("| Set | Kind | Triples | Changes found | Paraphrases flagged | medspaCy's found | medspaCy's flagged |")
    print("|---|---|--:|--:|--:|--:|--:|")
    for name in (PLAIN, NOTES):
        report(name, [probe for probe in load_probes(name=name) if probe.split == options.split], options.medspacy)
    for path in options.probes:
        report(path.stem, read_probes(path), None)
    if options.paraphrases:
        data = load_dataset(options.paraphrases)
        least = data.scale[1] - (data.scale[1] - data.scale[0]) / 5
        flags, _ = ours(
            [pair for pair, score in zip(data.train.texts, data.train.scores, strict=True) if score >= least]
        )
        print(f"| {data.name} | paraphrases | {len(flags)} | | {sum(flags) / len(flags):.0%} |")


if __name__ == "__main__":
    main()
