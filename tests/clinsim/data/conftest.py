from collections.abc import Callable
from pathlib import Path

import pytest

from clinsim.data import ReadOptions
from clinsim.data.sources import read_source
from clinsim.errors import ClinsimError


@pytest.fixture
def write(tmp_path: Path) -> Callable[..., Path]:
    def write(content: str | bytes, name: str = "pairs.csv") -> Path:
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture
def read() -> Callable[..., list[tuple]]:
    """A file's rows as (first, second, score), before any split is made."""

    def read(path: Path, **options) -> list[tuple]:
        (pairs,) = read_source(str(path), ReadOptions(**options)).parts.values()
        return [(*pair, score) for pair, score in zip(pairs.texts, pairs.scores or [None] * len(pairs), strict=True)]

    return read


@pytest.fixture
def refusal(read) -> Callable[..., str]:
    def refusal(path: Path, **options) -> str:
        with pytest.raises(ClinsimError) as raised:
            read(path, **options)
        return str(raised.value)

    return refusal


@pytest.fixture
def tsv() -> Callable[..., str]:
    """Distinct pairs, whose scores cycle through 0 to 5."""

    def tsv(count: int, start: int = 0, *, header: bool = True, scored: bool = True) -> str:
        rows = [["sentence1", "sentence2", "score"]] if header else []
        rows += [[f"Takes {n} mg daily.", f"Dose is {n} mg.", str(n % 6)] for n in range(start, start + count)]
        return "".join("\t".join(row if scored else row[:2]) + "\n" for row in rows)

    return tsv
