"""What a write may replace: only what clinsim wrote for the same study. Anything else in its way is left alone.

A folder that clinsim writes into lists the files that it wrote there, and says which study they are of.
"""

import os
import shutil
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from clinsim.data.pairs import fingerprint
from clinsim.errors import ClinsimError, refusal
from clinsim.files import files_under, flush, write_text
from clinsim.records import Record
from distill.results import RESULTS_FILE, Results, read_results

RUN_MARKER = ".clinsim-run"  # lists our files
_STUDY_FILE = ".clinsim-study"
_DRAFT, _RUN_DRAFT = ".clinsim-draft", ".draft"  # the second is safe to take only in a folder that is ours
_NAMED_ROLES = ("teacher", "student", "baseline", "peer")  # the rest follow from these


class Study(Record):
    """What tells studies apart. Seeds, budgets and settings do not. None stands for what is not known."""

    effort: str
    # As a study's results show them.
    data: str | None = None
    series: frozenset[str] | None = None
    # As its config gives them, which is more exact: unlabelled text counts, and a teacher counts by its content.
    inputs: str | None = None
    models: frozenset[str] = frozenset()

    @classmethod
    def of(cls, results: Results, planned: "Study | None" = None) -> "Study":
        data, stage, planned = results.data, results.first_stage, planned or cls(effort=results.effort)
        series = frozenset(point.series for point in results.points if point.role in _NAMED_ROLES)
        return cls(
            effort=results.effort,
            # The pairs of a search study are a sample, which changes with its depth.
            data=fingerprint([data.name, stage.documents, stage.test.queries]) if stage else data.fingerprint,
            series=series and series | (planned.series or series),  # with any that failed, unless all did
            inputs=planned.inputs,
            models=planned.models,
        )

    def difference(self, earlier: "Study") -> str | None:
        """Why this study may not replace that one, if it may not. It may add models to it."""
        if earlier.series == frozenset():
            return None  # every model of that one failed
        if self.inputs and earlier.inputs:
            same_data, kept = self.inputs == earlier.inputs, earlier.models <= self.models
        else:
            same_data = self.data in (None, earlier.data)
            kept = self.series is None or (earlier.series or frozenset()) <= self.series
        if not same_data:
            return "a study of other data"
        if not kept:
            return "a study with other models"
        return None if self.effort == earlier.effort else f"a study at {earlier.effort} effort"


@dataclass
class Destination:
    """Where a study's run folder goes. A default name that is taken gets a number, and a given one is refused."""

    name: Path
    study: Study | None = None
    given: bool = True

    def folder(self) -> Path:
        for number in count(1):
            folder = self.name.with_name(f"{self.name.name}-{number}") if number > 1 else self.name
            if not (obstacle := _obstacle(folder, self.study)):
                break
            if self.given:
                raise refusal(folder, obstacle)
        nearest = next(one for one in (folder.absolute(), *folder.absolute().parents) if one.exists())
        if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
            raise ClinsimError(
                f"--out {folder} cannot be written, since {nearest} is not a writable folder. Name another."
            )
        return folder

    @contextmanager
    def writing(self) -> Iterator[Path]:
        """Yields an empty folder, whose files then replace those of the run folder. `name` becomes that folder."""
        assert self.study is not None
        while True:
            folder = self.folder()
            with _locked(folder):
                if _obstacle(folder, self.study):
                    continue  # another run finished there meanwhile
                self.name = folder
                with _swapping(folder, replaced=_listed(folder), study=self.study, draft_name=_RUN_DRAFT) as draft:
                    yield draft
                return


@contextmanager
def writing_excerpt(folder: Path, study: Study) -> Iterator[Path]:
    """For a second report of a run, in a folder that may hold the user's other files."""
    if (folder / RESULTS_FILE).exists():
        raise ClinsimError(f"{folder} is a run folder, whose whole report would be lost. Name a new --out.")
    if folder.is_file():
        raise refusal(folder, "a file of yours")
    with _locked(folder):
        if obstacle := _other_study(folder, study):
            raise refusal(folder, obstacle)
        with _swapping(folder, replaced=_listed(folder), study=study) as draft:
            yield draft


@contextmanager
def rewriting_report(run: Path) -> Iterator[Path]:
    """For a run's report, built again in its own folder."""
    page = run / "report.html"
    copied = not _listed(run) and page.is_file() and b"clinsim report</title>" in page.read_bytes()  # with no dot files
    with _locked(run):
        # A table that the results no longer fill would be wrong, and may hold sentences.
        tables = {name for name in _listed(run) if name.startswith("tables/")}
        with _swapping(run, replaced=tables, all_ours=copied) as draft:
            yield draft


def _obstacle(folder: Path, study: Study | None) -> str | None:
    """What keeps a run out of this folder."""
    if not folder.exists():
        return None
    if folder.is_dir() and {path.name for path in folder.iterdir()} <= {RUN_MARKER, _DRAFT}:
        return None
    if not (folder / RUN_MARKER).is_file() or (RESULTS_FILE not in _listed(folder) and _listed(folder)):
        return "files that are not a clinsim run's"
    return _other_study(folder, study) if study else None


def _other_study(folder: Path, study: Study) -> str | None:
    try:
        return study.difference(Study.model_validate_json((folder / _STUDY_FILE).read_bytes()))
    except (OSError, ValueError):
        pass
    try:
        return study.difference(Study.of(read_results(folder)))
    except ClinsimError:
        return "a study that cannot be identified" if _listed(folder) else None


def _listed(folder: Path) -> set[str]:
    marker = folder / RUN_MARKER
    return set(marker.read_text(encoding="utf-8").splitlines()) if marker.is_file() else set()


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Two commands may write one folder. The marker is the lock, and goes again if nothing was written."""
    import fcntl  # Windows lacks it, and bundles are exported there too

    folder.mkdir(parents=True, exist_ok=True)
    marker = folder / RUN_MARKER
    while True:
        with marker.open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if os.fstat(lock.fileno()).st_nlink:
                try:
                    yield
                finally:
                    if not _listed(folder):
                        marker.unlink()
                return


@contextmanager
def _swapping(
    folder: Path,
    replaced: Collection[str],
    study: Study | None = None,
    all_ours: bool = False,
    draft_name: str = _DRAFT,
) -> Iterator[Path]:
    """Yields an empty folder. Its files then move into `folder`, in place of the listed ones named in `replaced`."""
    draft = folder / draft_name
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir()
    try:
        yield draft
        flush(draft)
        written = {path.relative_to(draft).as_posix() for path in files_under(draft)}
        if not all_ours:
            _require_free(folder, written - _listed(folder))
        if study:
            write_text(folder / _STUDY_FILE, study.model_dump_json() + "\n")
        _move_in(draft, folder, written, stale=set(replaced) - written)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _require_free(folder: Path, names: Collection[str]) -> None:
    for name in sorted(names):
        above = (parent for parent in Path(name).parents if (folder / parent).is_file())
        if taken := next(above, name if os.path.lexists(folder / name) else None):
            raise ClinsimError(
                f"{folder / taken} was not written by clinsim and would be replaced, so nothing was written. "
                "Move it away, or name another folder."
            )


def _move_in(draft: Path, folder: Path, written: set[str], stale: set[str]) -> None:
    """`results.json` goes first and comes last, so that a folder which has one is whole."""

    def record(names: set[str]) -> None:
        (folder / RUN_MARKER).write_text("".join(f"{name}\n" for name in sorted(names)), encoding="utf-8")

    listed = _listed(folder) | written
    record(listed)
    if RESULTS_FILE in written:
        (folder / RESULTS_FILE).unlink(missing_ok=True)
    for name in stale:
        if (folder / name).resolve().is_relative_to(folder.resolve()):
            (folder / name).unlink(missing_ok=True)
            with suppress(OSError):
                (folder / name).parent.rmdir()
    for name in sorted(written, key=lambda name: name == RESULTS_FILE):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (draft / name).replace(folder / name)
    record(listed - stale)
