"""How annotation tools write a judgement: Label Studio nests it, and Prodigy gives a verdict."""

import re
from statistics import fmean

from clinsim.data.names import to_number
from clinsim.data.table import Cell, to_cell

VERDICTS = {"accept": "1", "reject": "0", "ignore": ""}
_RATING = re.compile(r"""\[\{["'](?:rating|number)["']: ?([-\d.]+)\}\]""")  # Label Studio's CSV keeps JSON in a cell


def score_text(cell: Cell) -> Cell:
    """A score's cell with a tool's wrapping taken off."""
    if cell is None or cell[:1].isdigit():
        return cell
    rating = _RATING.fullmatch(cell.strip())
    return rating[1] if rating else VERDICTS.get(cell.strip().lower(), cell)


def is_ignored(cell: Cell) -> bool:
    return cell is not None and cell.strip().lower() == "ignore"


def json_cell(value: object) -> Cell:
    """A JSON value as a cell, where a rating in Label Studio's JSON-MIN is its number."""
    match value:
        case [{"rating": rating} | {"number": rating}]:
            return to_cell(rating)
    return to_cell(value)


def flatten_task(record: object) -> object:
    """A task of Label Studio's full JSON as its data and, for each question, the mean of its annotators."""
    match record:
        case {"data": dict(data), "annotations": list(annotations)}:
            answers: dict[str, list[float]] = {}
            for annotation in annotations:
                for name, number in _answers(annotation):
                    answers.setdefault(name, []).append(number)
            return {**data, **{name: fmean(numbers) for name, numbers in answers.items()}}
    return record


def _answers(annotation: object) -> list[tuple[str, float]]:
    if not isinstance(annotation, dict) or annotation.get("was_cancelled"):
        return []
    found = []
    for result in annotation["result"] if isinstance(annotation.get("result"), list) else ():
        match result:
            case {"from_name": str(name), "value": {"rating": value} | {"number": value} | {"choices": [value]}}:
                if (number := to_number(to_cell(value))) is not None:
                    found.append((name, number))
    return found
