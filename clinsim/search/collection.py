"""A search collection as an immutable value. A document is known by its place in the corpus."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

Grades = Mapping[int, int]  # by a document's place; above 0 is relevant


@dataclass(frozen=True, eq=False, repr=False)
class Collection:
    name: str
    ids: Sequence[str]
    texts: Sequence[str]
    queries: Mapping[str, str] = field(default_factory=dict)  # by id
    judgments: Mapping[str, Mapping[str, Grades]] = field(default_factory=dict)  # by split, then by query id
    run: Mapping[str, Sequence[int]] | None = None  # the hits of the user's own engine, by query id
    model_written: bool = False
    warnings: tuple[str, ...] = ()

    @property
    def held_out(self) -> dict[str, Mapping[str, Grades]]:
        """The judgments that choose (dev) and report (test). Nothing trains on any, so train can serve as dev."""
        splits = {"dev": self.judgments.get("dev") or self.judgments.get("train"), "test": self.judgments.get("test")}
        return {name: judged for name, judged in splits.items() if judged}

    @cached_property
    def fingerprint(self) -> str:
        digest = hashlib.sha256(json.dumps([self.queries, self.judgments, self.run], sort_keys=True).encode())
        for document in zip(self.ids, self.texts, strict=True):  # one at a time, to spare a copy of the corpus
            digest.update(json.dumps(document).encode())
        return digest.hexdigest()
