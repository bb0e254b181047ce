"""Which terms of two texts speak of the same thing."""

from clinsim.clinical.quantities import same_amount
from clinsim.clinical.reading import Reading
from clinsim.clinical.terms import Term

MOST_RIVALS = 12  # unmatched values of one kind that are tried against one another, which keeps long texts linear


class Alignment:
    def __init__(self, first: Reading, second: Reading) -> None:
        self.first, self.second = first, second
        ours, theirs = first.by_key, second.by_key
        self.shared = [key for key in ours if key in theirs]
        # Only a term that each text has once can be said to have moved.
        self.pairs = [(ours[key][0], theirs[key][0]) for key in self.shared if len(ours[key]) == len(theirs[key]) == 1]
        self.spare_amounts = (
            self._match_amounts() if "amount" in first.by_axis or "amount" in second.by_axis else ([], [])
        )
        self.clinical = first.clinical or second.clinical
        shares = len(self.shared) / (len(ours) or 1), len(self.shared) / (len(theirs) or 1)
        self.least_share, self.most_share = min(shares), max(shares)

    def _match_amounts(self) -> tuple[list[Term], list[Term]]:
        """Pairs the amounts that are equal after conversion, and returns the rest."""
        ours = _surplus(self.first, self.second)[:MOST_RIVALS]
        theirs = _surplus(self.second, self.first)[:MOST_RIVALS]
        for term in list(ours):
            for other in theirs:
                if term.amount and other.amount and same_amount(term.amount, other.amount):
                    self.pairs.append((term, other))
                    self.shared.append(term.key)
                    ours.remove(term)
                    theirs.remove(other)
                    break
        return ours, theirs

    def common(self, first_segment: int, second_segment: int) -> int:
        """How many terms two segments share."""
        keys = {term.key for term in self.first.segment_terms(first_segment)}
        return len(keys.intersection([term.key for term in self.second.segment_terms(second_segment)]))


def _surplus(ours: Reading, theirs: Reading) -> list[Term]:
    return surplus(ours.by_axis.get("amount", []), theirs)


def surplus(terms: list[Term], other: Reading) -> list[Term]:
    """Those of the terms that the other text lacks, or has fewer times."""
    seen: dict[str, int] = {}
    spare = []
    for term in terms:
        seen[term.key] = count = seen.get(term.key, 0) + 1
        if count > len(other.by_key.get(term.key, ())):
            spare.append(term)
    return spare
