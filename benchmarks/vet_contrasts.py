"""Asks an inference model whether each rule's paraphrase keeps a sentence's meaning better than its change does.

    python benchmarks/vet_contrasts.py TEXT... [--each 10] [--show]

TEXT has a sentence on each line. The model reads two or three pairs a second, which is why no study loads it.
"""

import argparse
from collections import defaultdict
from pathlib import Path
from random import Random

import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from distill.transfer.contrasts.clinical import ClinicalChanger
from distill.transfer.contrasts.rewording import reword

MODEL = "facebook/bart-large-mnli"
LONGEST = 90  # characters


def sample(sentences: list[str], each: int) -> dict[str, list[tuple[str, str, str]]]:
    chance = Random(1)
    made = defaultdict(list)
    for pool, change in ClinicalChanger(sentences, chance).kinds():
        rule = change.__name__.strip("_").replace("_", " ")
        for _ in range(20 * each):
            if len(made[rule]) < each and (edited := change(chance.choice(pool))) and edited[0] != edited[2]:
                made[rule].append((edited[0], reword(edited[1], chance), edited[2]))
    return made


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("text", type=Path, nargs="+")
    parser.add_argument("--each", type=int, default=10, help="triples for each rule")
    parser.add_argument("--show", action="store_true", help="print the doubted triples")
    options = parser.parse_args()
    lines = [line for path in options.text for line in path.read_text(encoding="utf-8").splitlines()]
    tokenizer, model = AutoTokenizer.from_pretrained(MODEL), AutoModelForSequenceClassification.from_pretrained(MODEL)
    entailment = model.config.label2id["entailment"]
    print("| Rule | Triples | Paraphrase entailed | Change not entailed |\n|---|--:|--:|--:|")
    for rule, triples in sample([line for line in lines if len(line) <= LONGEST], options.each).items():
        pairs = [(sentence, other) for sentence, *others in triples for other in others]
        with torch.inference_mode():
            logits = model(**tokenizer(pairs, padding=True, return_tensors="pt"), use_cache=False).logits
        entailed = (logits.argmax(dim=1) == entailment).reshape(-1, 2).tolist()
        kept, changed = sum(row[0] for row in entailed), sum(not row[1] for row in entailed)
        print(f"| {rule} | {len(triples)} | {kept} | {changed} |", flush=True)
        for (sentence, same, other), (same_entailed, other_entailed) in zip(triples, entailed, strict=True):
            if options.show and not same_entailed:
                print(f"  not the same? {sentence} / {same}")
            if options.show and other_entailed:
                print(f"  not changed? {sentence} / {other}")


if __name__ == "__main__":
    main()
