"""What `distill score` and `distill rerank` print."""

import logging
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from clinsim.data import Pair
from clinsim.display import one_line
from clinsim.progress import notice
from clinsim.runtime import Scorer

_MOST_LISTED = 20
_CHUNK_ROWS = 2048
_CHUNK_CHARACTERS = 8_000_000  # so that memory stays flat when rows are whole notes


def print_scores(model: Scorer, rows: Iterable[Pair | None], explain: bool = False) -> None:
    """One line for each row, where None is a row that was skipped."""
    count = skipped = truncated = 0
    if explain and not model.strictness:
        notice("These scores take no account of conflicts: the bundle has no conflict head, or its strictness is 0.")
    with showing_columns(), until_pipe_closes():
        for chunk in _chunks(rows):
            scored = model.score_counted([row for row in chunk if row is not None])
            scores = iter(scored.scores.tolist())
            lines = (
                "nan" if row is None else f"{next(scores):.6f}{_explanation(model, row) if explain else ''}"
                for row in chunk
            )
            print("\n".join(lines), flush=True)
            count += len(chunk)
            skipped += len(chunk) - len(scored.scores)
            truncated += scored.truncated
        if not count:
            notice("The file has no pairs.")
        if skipped:
            notice(f"Skipped {skipped:,} of {count:,} rows as bad. Their lines read nan.")
        report_truncated(model, truncated, count - skipped)


def print_ranking(
    model: Scorer,
    query: str,
    lines: Sequence[str],
    *,
    top_k: int | None,
    budget_ms: float | None,
    depth: int | None,
    show_text: bool,
) -> None:
    """A blank line is no candidate, but it keeps its number, so that an index finds its line."""
    places = [place for place, line in enumerate(lines) if line]
    ranking = model.rerank(query, [lines[place] for place in places], top_k, budget_ms, depth=depth)
    with until_pipe_closes():
        for hit in ranking:
            place = places[hit.index]
            score = f"{hit.score:.6f}" if hit.scored else "nan"
            print(f"{place}\t{score}" + (f"\t{one_line(lines[place])}" if show_text else ""))
        sys.stdout.flush()
    unreached = " The rest follow in the order given." if ranking.scored < ranking.offered else ""
    notice(f"Scored {ranking.scored:,} of {ranking.offered:,} candidates.{unreached}")
    if model.verifies and len(ranking.depths) > 1:
        unread = [places[hit.index] for hit in ranking.ranked if hit.scored_by == "fast"]
        left = f" These hits share the query's topic, and were not verified: {_listed(unread)}." if unread else ""
        notice(f"The verifier read the best {ranking.depths[1]:,}.{left}")
    elif len(ranking.depths) > 1:
        notice(f"The slow model scored the best {ranking.depths[1]:,}, and the fast one the others.")
    if ranking.cut:
        listed = _listed([places[place] for place in ranking.cut])
        notice(f"{ranking.truncated:,} of {ranking.scored:,} candidates were not read whole: {listed}.")


def _listed(lines: Sequence[int]) -> str:
    return ", ".join(map(str, lines[:_MOST_LISTED])) + (", …" if len(lines) > _MOST_LISTED else "")


def report_truncated(model: Scorer, truncated: int, count: int) -> None:
    if truncated:
        notice(model.describe_unread(truncated, count, "pairs"))


@contextmanager
def showing_columns() -> Iterator[None]:
    """Prints which columns the reader took. From Python that is only logged, at INFO."""
    log, handler = logging.getLogger("clinsim.data"), logging.StreamHandler(sys.stderr)
    level = log.level
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)


def _explanation(model: Scorer, pair: Pair) -> str:
    """A further column for each conflict."""
    return "".join(
        f'\t{one.kind}: "{one_line(pair[0][slice(*one.first)])}" against "{one_line(pair[1][slice(*one.second)])}"'
        for one in model.conflicts(*pair)
    )


def _chunks(rows: Iterable[Pair | None]) -> Iterator[list[Pair | None]]:
    chunk: list[Pair | None] = []
    characters = 0
    for row in rows:
        chunk.append(row)
        characters += 0 if row is None else len(row[0]) + len(row[1])
        if len(chunk) == _CHUNK_ROWS or characters >= _CHUNK_CHARACTERS:
            yield chunk
            chunk, characters = [], 0
    if chunk:
        yield chunk


@contextmanager
def until_pipe_closes() -> Iterator[None]:
    """A reader such as `head` may leave early, which is no fault."""
    try:
        yield
    except BrokenPipeError:
        # Python flushes once more as it exits, and would complain then.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
