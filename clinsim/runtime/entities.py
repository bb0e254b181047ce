"""Finds quantities and clinical terms by rule. The lists are model-written, and owe nothing to any user's text."""

import re
from collections.abc import Iterable

from clinsim.runtime.words import split_words

_SPELT = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten", "eleven", "twelve")
_UNITS = {
    "mg": "mg|milligram",
    "mcg": "mcg|ug|[µμ]g|microgram",
    "g": "g|gm|gram",
    "kg": "kg|kilogram",
    "lb": "lb|pound",
    "ml": "ml|cc|millilit(?:er|re)",
    "l": "l|lit(?:er|re)",
    "meq": "meq",
    "mmol": "mmol",
    "mmhg": "mm ?hg",
    "mm": "mm|millimet(?:er|re)",
    "cm": "cm|centimet(?:er|re)",
    "unit": "iu|unit",
    "percent": "%|percent",
    "degree": "°[cf]?|degree",
    "bpm": "bpm",
    "tablet": "tab|tablet",
    "capsule": "cap|capsule",
    "puff": "puff",
    "drop": "drop",
    "time": "time",
    "minute": "min|minute",
    "hour": "h|hr|hour",
    "day": "day",
    "week": "wk|week",
    "month": "month",
    "year": "yr|year",
}
_QUANTITY = re.compile(
    rf"(?<![\w.])(\d{{1,3}}(?:,\d{{3}})+(?:\.\d+)?|\d*\.\d+|\d+|(?:{'|'.join(_SPELT)})\b)"
    rf"(?:[ -]?(?:{'|'.join(f'(?P<{unit}>{forms})' for unit, forms in _UNITS.items())})s?(?!\w))?"
)
_CLINICAL_ENDING = re.compile(
    r"...(?:itis|osis|emia|oma|pathy|algia|pnea|uria|plegia|cardia|ectomy|otomy|ostomy|plasty|scopy|graphy|tension"
    r"|cillin|mycin|cycline|floxacin|azole|pril|sartan|olol|statin|dipine|parin|formin|azepam|oxetine|sone|mab|vir)$"
)
_TERM_LIST = """
    abdomen abdominal acetaminophen albuterol allergy angina ankle anxiety artery aspirin asthma bilateral biopsy
    bladder bleeding blood bowel breath cancer cardiac catheter chest chills colon constipation copd cough depression
    diabetes diarrhea dizziness ecg edema ekg fatigue fever fracture furosemide headache heart hip ibuprofen infarction
    infection insulin intravenous kidney knee left lesion liver lung morphine mri murmur nausea numbness oral pain
    palpitations pneumonia pulmonary pulse rash renal right seizure sepsis shoulder spine stroke surgery swelling
    syncope thyroid tumor ulcer ultrasound urine vaccine vomiting warfarin weakness wheezing wound
"""


def quantities(text: str) -> set[tuple[float, str | None]]:
    """Each number with its unit, so that "5 mg" equals "five milligrams" and differs from "5 ml"."""
    return {
        (float(_SPELT.index(found[1]) if found[1] in _SPELT else found[1].replace(",", "")), found.lastgroup)
        for found in _QUANTITY.finditer(text.lower())
    }


class TermFinder:
    def __init__(self, lexicon: Iterable[str] = ()) -> None:
        self._terms = {tuple(split_words(term)) for term in (*_TERM_LIST.split(), *lexicon)} - {()}
        self._lengths = sorted({len(term) for term in self._terms})

    def find(self, words: list[str]) -> set[tuple[str, ...]]:
        spans = {tuple(words[at : at + length]) for length in self._lengths for at in range(len(words))}
        return (spans & self._terms) | {(word,) for word in words if _CLINICAL_ENDING.search(word)}
