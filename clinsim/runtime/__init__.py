"""Everything that a deployed bundle needs, and nothing that imports a training library."""

from clinsim.clinical.relation import Relation
from clinsim.runtime.duplicates import Duplicates, KeptApart
from clinsim.runtime.index import Index
from clinsim.runtime.loading import load
from clinsim.runtime.pipeline import Scored
from clinsim.runtime.ranking import Hit, Ranking
from clinsim.runtime.scorer import Scorer

__all__ = ["Duplicates", "Hit", "Index", "KeptApart", "Ranking", "Relation", "Scored", "Scorer", "load"]
