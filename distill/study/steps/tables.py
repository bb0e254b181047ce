"""The steps that turn a file of vectors, or a checkpoint, into the table that a model starts from."""

from dataclasses import dataclass

from baselines.checkpoints.hub import Checkpoint
from baselines.checkpoints.vector_files import VectorFile
from baselines.token_table import write_token_table
from baselines.word_table import table_from_tokens, table_from_vectors
from distill.students.family import transformer_flops
from distill.study.steps.costs import Pace
from distill.study.steps.step import Context, Step

_READING_VECTORS_SECONDS = 30  # for a file of GloVe's size


@dataclass(frozen=True, eq=False)
class MakeTokenTable(Step):
    kind = "token-table"

    checkpoint: Checkpoint

    def run(self, context: Context) -> None:
        write_token_table(self.checkpoint.folder, context.out)

    def cost(self, pace: Pace) -> float:
        config = self.checkpoint.config
        return 1 + 3 * config.get("vocab_size", 30_000) * transformer_flops(None, config) / pace.cpu


@dataclass(frozen=True, eq=False)
class MakeWordTable(Step):
    kind = "word-table"

    source: VectorFile | MakeTokenTable

    def run(self, context: Context) -> None:
        if isinstance(self.source, VectorFile):
            table_from_vectors(self.source.path, context.out)
        else:
            table_from_tokens(context.folder(self.source), context.out)

    def cost(self, pace: Pace) -> float:
        return _READING_VECTORS_SECONDS if isinstance(self.source, VectorFile) else 2


def token_table_of(checkpoint: Checkpoint) -> MakeTokenTable:
    return MakeTokenTable(checkpoint, title="Make the token table")


def starting_vectors(found: Checkpoint) -> VectorFile | MakeWordTable:
    if not isinstance(found, VectorFile):
        return MakeWordTable(token_table_of(found), title="Make the stand-in's word table")
    return found if found.linked else MakeWordTable(found, title="Read the word vectors")
