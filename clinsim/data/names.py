"""What people and annotation tools call their columns, and how they write numbers and judgements."""

import math
import re
import unicodedata
from collections.abc import Sequence
from statistics import fmean

from clinsim.data import limits
from clinsim.data.table import Cell, to_cell

_STEM = "(sentence|sent|sen|s|text|txt|t|question|q|note|snippet|phrase|string|utterance|statement|doc|document|)"
_NUMBERED = [
    (re.compile(first), second)
    for first, second in (
        (f"{_STEM}1", "{}2"),
        (f"1{_STEM}", "2{}"),  # MRPC's "#1 String"
        (f"{_STEM}a", "{}b"),
        (f"{_STEM}one", "{}two"),
        (f"{_STEM}left", "{}right"),
        (f"left{_STEM}", "right{}"),
        (f"first{_STEM}", "second{}"),
        (f"source{_STEM}", "target{}"),
    )
]
_PARTNERS = {
    "query": ("candidate", "document", "passage"),
    "premise": ("hypothesis",),
    "reference": ("candidate", "hypothesis"),
    "text": ("textpair",),
}
_SCORE = re.compile(
    "(gold|mean|avg|average|final|human|consensus|sts)?(similarity|sim|relatedness|relevance)?(score|label|rating)?s?"
    "|gs|y|target|goldstandard|groundtruth|isduplicate|issimilar|similar"
)
# Enough to take a table's only column of numbers, though not to choose among several.
_SCORE_HINT = re.compile(
    ".*(similar|related|relevan|paraphras|duplicate|equivalen|match|judg|annotat|rater|rating|label).*"
    r"|(overall|expert|clinician|doctor|median)?(mark|grade|quality|score|same|value|class)s?|(sim|sts|score)\d*|\d*"
)
# The widest first: a patient has visits, and a visit has notes.
_GROUPS = [
    re.compile(rf"(first|second|left|right|source|target)?({pattern})[12ab]?")
    for pattern in (
        "(patient|pat|pt|subject|subj|person|participant|member)(id|no|nr|num|number|key|code|mrn)"
        "|patient|participant|mrn|medicalrecordnumber|nhsnumber|usubjid",
        "(encounter|enc|visit|admission|hadm|stay|icustay|episode)(id|no|nr|num|number|key)",
        "(note|report|document|doc|query|q|question|group|cluster)id",
    )
]
_RATER = re.compile(
    r"(annotator|rater|judge|reviewer|expert|coder|clinician|doctor)(\d+|[a-z])(score|rating|label)?"
    r"|(score|rating|label)(annotator|rater|judge)?(\d+|[a-z])|(r|ann)\d+"
)
_PLURAL = re.compile(r"\s*([A-Za-z][a-z]+s|[A-Z]+S)\b")  # "Coders" is not coder S
_IDENTIFIER = re.compile(
    r"(?i:(^|[\W_])(id|idx|index|no|nr|num|number|row|year|mrn|hash|unnamed)([\W_]|$))|[a-z]I[dD]$"
)
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?")
# Marks that can only separate thousands: "1,500.25", "1.500,25", "1 500" and "1,200,000".
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}([,.' ])\d{3}(?:\1\d{3})*(?:(?!\1)[.,]\d+)?")
_TRUTH = {"true": 1.0, "false": 0.0}
_MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "none", "-", "?", "."}

VERDICTS = {"accept": "1", "reject": "0", "ignore": ""}
_RATING = re.compile(r"""\[\{["'](?:rating|number)["']: ?([-\d.]+)\}\]""")  # Label Studio's CSV keeps JSON in a cell


def plain(name: Cell) -> str:
    """'Sentence_1 ' and 'sentence1' are one name."""
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKC", name or "").casefold()))


def sentence_columns(header: Sequence[Cell]) -> list[tuple[int, int]]:
    """Every pair of columns whose names say that they are the two sentences."""
    names = [plain(cell) if cell and len(cell) < 40 and not cell.isdigit() else "" for cell in header]
    found = []
    for first, name in enumerate(names):
        partners = [second.format(match[1]) for pattern, second in _NUMBERED if (match := pattern.fullmatch(name))]
        partners += _PARTNERS.get(name, ())
        if partners:
            found += [(first, second) for second, other in enumerate(names) if other in partners]
    return found


def is_known_header(cells: Sequence[Cell]) -> bool:
    # A row such as "a, b, 3" is data, whatever its words.
    return len(cells) <= limits.COLUMNS and bool(sentence_columns(cells)) and all(to_number(c) is None for c in cells)


def is_score_name(name: str) -> bool:
    bare = plain(re.sub(r"[(\[].*", "", name))  # "Score (0-5)"
    return len(bare) > 0 and bare != "s" and _SCORE.fullmatch(bare) is not None


def may_be_score_name(name: str) -> bool:
    return _SCORE_HINT.fullmatch(plain(re.sub(r"[(\[].*", "", name))) is not None


def group_columns(header: Sequence[str]) -> list[int]:
    """The columns named as the id of a patient, visit, note or query: one, or one for each sentence."""
    names = list(map(plain, header))
    for pattern in _GROUPS:
        # Within a tier, the sides of one id have one stem, as in "patient_id_1" and "patient_id_2".
        stems = {column: match[2] for column, name in enumerate(names) if (match := pattern.fullmatch(name))}
        if stems:
            first = min(stems.values(), key=lambda stem: not stem.startswith("q"))
            return [column for column, stem in stems.items() if stem == first]
    return []


def is_rater_name(name: str) -> bool:
    return _RATER.fullmatch(plain(name)) is not None and not _PLURAL.match(name)


def is_identifier_name(name: str) -> bool:
    return not plain(name) or _IDENTIFIER.search(name) is not None


def is_missing(cell: Cell) -> bool:
    """For scores only: as a sentence, "NA" or "None" is text."""
    return cell is None or cell.strip().casefold() in _MISSING


def to_number(cell: Cell, thousands: str = "") -> float | None:
    """A lone comma or point is a decimal mark, unless it is in `thousands` and stands where those are marked."""
    if not cell or len(cell) > 60:
        return None
    text = unicodedata.normalize("NFKC", cell).strip().lower().replace("−", "-")
    simple = _NUMBER.fullmatch(text)
    if (thousands or not simple) and (grouped := _GROUPED.fullmatch(text)) and (not simple or grouped[1] in thousands):
        text = text.replace(grouped[1], "")
    elif not simple:
        return _TRUTH.get(text)
    number = float(text.replace(",", "."))
    return number if math.isfinite(number) else None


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
