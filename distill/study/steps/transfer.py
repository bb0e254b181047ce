"""The steps that prepare training: the tables that models start from, and the text on which teachers are imitated."""

from dataclasses import dataclass

from baselines.vector_files import VectorFile
from baselines.word_table import table_from_tokens, table_from_vectors
from clinsim.data import Pair
from clinsim.errors import ClinsimError
from clinsim.progress import notice
from clinsim_torch.checkpoints.hub import Checkpoint
from clinsim_torch.token_table import read_token_table, write_token_table
from distill.students.family import transformer_flops
from distill.study.steps.step import Context, CostModel, Step
from distill.transfer.substitution import substitute
from distill.transfer.transfer_set import (
    SubstitutionSettings,
    TransferSet,
    TransferSettings,
    build_contrasts,
    build_transfer_set,
    source_sentences,
    usable,
)

_READING_VECTORS_SECONDS = 30  # for a file of GloVe's size


@dataclass(frozen=True, eq=False)
class MakeTokenTable(Step):
    kind = "token-table"

    checkpoint: Checkpoint

    def run(self, context: Context) -> None:
        write_token_table(self.checkpoint.folder, context.out)

    def cost(self, costs: CostModel) -> float:
        config = self.checkpoint.config
        return 1 + 3 * config.get("vocab_size", 30_000) * transformer_flops(None, config) / costs.cpu


@dataclass(frozen=True, eq=False)
class MakeWordTable(Step):
    kind = "word-table"

    source: VectorFile | MakeTokenTable

    def run(self, context: Context) -> None:
        if isinstance(self.source, VectorFile):
            table_from_vectors(self.source.path, context.out)
        else:
            table_from_tokens(context.folder(self.source), context.out)

    def cost(self, costs: CostModel) -> float:
        return _READING_VECTORS_SECONDS if isinstance(self.source, VectorFile) else 2


def token_table_of(checkpoint: Checkpoint) -> MakeTokenTable:
    return MakeTokenTable(checkpoint, title="Make the token table")


def starting_vectors(found: Checkpoint) -> VectorFile | MakeWordTable:
    if not isinstance(found, VectorFile):
        return MakeWordTable(token_table_of(found), title="Make the stand-in's word table")
    return found if found.linked else MakeWordTable(found, title="Read the word vectors")


@dataclass(frozen=True, eq=False)
class TextStep(Step):
    """A step whose files are a transfer set, for a teacher to read."""

    def planned_size(self) -> tuple[int, int]:
        """Sentences and pairs, at most: duplicates and held-out sentences are not yet removed."""
        raise NotImplementedError

    def labelling_titles(self, teacher: str) -> tuple[str, str]:
        """Of the steps that read it, and of the one that joins their outputs."""
        return f"Score the transfer set with {teacher}", f"Join the scores of {teacher}"


@dataclass(frozen=True, eq=False)
class MakeTransferSet(TextStep):
    kind = "transfer-set"
    version = 4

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
class SubstituteWords(TextStep):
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

    def labelling_titles(self, teacher: str) -> tuple[str, str]:
        return f"Read the substituted sentences with {teacher}", f"Join the further vectors of {teacher}"

    def _count(self, sentences: int) -> int:
        return min(round(self.settings.copies * sentences), self.settings.max_sentences)
