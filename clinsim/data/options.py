"""What the user can say to settle a file that is ambiguous. Each field is a command-line flag."""

from dataclasses import dataclass

from clinsim.data.pairs import Scale


@dataclass(frozen=True)
class ReadOptions:
    columns: str | None = None  # "first,second[,score...]": names or positions from 1; several scores are averaged
    scale: Scale | None = None
    encoding: str | None = None
    group_by: str | None = None  # a name or a position
    skip_bad_rows: bool = False


DEFAULTS = ReadOptions()
