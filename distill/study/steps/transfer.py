"""The steps that make the text on which teachers are imitated."""

from dataclasses import dataclass

from baselines.token_table import read_token_table
from clinsim.data import Pair
from clinsim.errors import ClinsimError
from clinsim.progress import notice
from distill.study.steps.step import Context, Step
from distill.study.steps.tables import MakeTokenTable
from distill.transfer.settings import SubstitutionSettings, TransferSettings
from distill.transfer.substitution import substitute
from distill.transfer.transfer_set import TransferSet, build_contrasts, build_transfer_set, source_sentences, usable


@dataclass(frozen=True, eq=False)
class MakeTransferSet(Step):
    kind = "transfer-set"
    version = 3

    train: tuple[Pair, ...]
    text: tuple[str, ...]
    held_out: frozenset[str]
    settings: TransferSettings

    def run(self, context: Context) -> None:
        transfer = build_transfer_set(self.train, self.text, self.held_out, self.settings)
        if not transfer.pairs:
            raise ClinsimError("The transfer set has no pairs. Raise settings.transfer.max_pairs, or add --text.")
        notice(f"  {len(transfer.sentences):,} sentences and {len(transfer.pairs):,} pairs")
        transfer.save(context.out)

    def sources(self) -> tuple[list[str], list[str]]:
        return source_sentences(self.train, self.text, self.held_out, self.settings.max_text)

    def planned_size(self) -> tuple[int, int]:
        """Sentences and pairs, at most: duplicates and held-out sentences are not yet removed."""
        sources = 2 * len(self.train) + min(len(self.text), self.settings.max_text)
        edits = min(self.settings.edits_per_sentence * sources, self.settings.max_edits)
        made = min(self.settings.pairs_per_gold * len(self.train), self.settings.max_pairs)
        return round(sources + edits + made / 2), round(len(self.train) + made)


@dataclass(frozen=True, eq=False)
class MakeContrasts(Step):
    """Triples made by rule. As a step apart, the rules can change and leave a teacher's scores stored."""

    kind = "contrasts"

    transfer: MakeTransferSet

    def run(self, context: Context) -> None:
        sources, settings = self.transfer.sources()[0], self.transfer.settings
        count = min(round(settings.contrasts_per_sentence * len(sources)), settings.max_contrasts)
        TransferSet([], [], [], build_contrasts(sources, self.transfer.held_out, count)).save(context.out)


@dataclass(frozen=True, eq=False)
class SubstituteWords(Step):
    """More sentences, and no pairs. As a step apart, they can change and leave a cross-encoder's scores stored."""

    kind = "substitution"

    transfer: MakeTransferSet
    table: MakeTokenTable
    settings: SubstitutionSettings

    def run(self, context: Context) -> None:
        held_out, table = self.transfer.held_out, read_token_table(context.folder(self.table))
        own = usable((sentence for pair in self.transfer.train for sentence in pair), held_out)
        made = substitute(own, self._count(len(own)), table.tokenizer(), table.vectors)
        known = set(TransferSet.load(context.folder(self.transfer)).sentences)
        sentences = [sentence for sentence in usable(made, held_out) if sentence not in known]
        notice(f"  {len(sentences):,} sentences")
        TransferSet(sentences, [], []).save(context.out)

    def planned_size(self) -> tuple[int, int]:
        return self._count(len({sentence for pair in self.transfer.train for sentence in pair})), 0

    def _count(self, sentences: int) -> int:
        return min(round(self.settings.copies * sentences), self.settings.max_sentences)
