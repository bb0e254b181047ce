"""The file format of the word lists, which the built-in ones and a user's lexicon share."""

import os
import re
from collections.abc import Iterable
from functools import cache
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from clinsim.clinical.words import TOKEN
from clinsim.errors import ClinsimError

PRODUCTS, AMBIGUOUS = "products", "ambiguous"
EXPANDED = ("abbreviations", "drugs", PRODUCTS, AMBIGUOUS)
NAMED = ("findings", "body", "measures", "procedures", "people", "synonyms")
RIVALS = ("opposites", "contrasts")
USER_SECTIONS = ("abbreviations", "drugs", *NAMED, *RIVALS)
_HEADINGS = ", ".join(f"[{section}]" for section in USER_SECTIONS)
_GRAMMAR = ("cues", "numbers", "units", "frequencies", "endings")

_FOLDER = Path(__file__).parent / "lists"
_HEADING = re.compile(r"\[(.*)\]")
_LONGEST_PHRASE = 12  # tokens
OWN_HEADING = "# The user's lexicon\n"
_MARKS = {"<comma>": ",", "<colon>": ":", "<newline>": "\n"}


class Entry(NamedTuple):
    """One line. `headword: a, b` has one group, and `a, b | c` has two and no headword."""

    section: str
    headword: str
    groups: list[list[str]]


@cache
def built_in_lists() -> str:
    return "\n".join(path.read_text(encoding="utf-8") for path in sorted(_FOLDER.glob("*.txt")))


def with_built_in(own: str) -> str:
    """A user's entries go last, where they override."""
    return f"{built_in_lists()}\n{OWN_HEADING}{own}" if own else built_in_lists()


def users_part(lists: str) -> str:
    """The user's entries in what `with_built_in` gave, in any release."""
    return lists.partition(OWN_HEADING)[2]


def read_user_lists(paths: Iterable[str | os.PathLike[str]]) -> str:
    """The checked entries of a user's files as one text, without their comments."""
    lines = []
    for path in paths:
        try:
            text = Path(path).read_text(encoding="utf-8-sig")
        except OSError as error:
            raise ClinsimError(f"Cannot read the lexicon {path}: {error.strerror}. Check its path.") from None
        except UnicodeDecodeError:
            raise ClinsimError(f"The lexicon {path} is not UTF-8 text. Save it as UTF-8.") from None
        _check(text, str(path))
        lines += [line for _, line in _lines(text)]
    return "".join(f"{line}\n" for line in lines)


def parse(text: str) -> list[Entry]:
    entries, section = [], ""
    for _, line in _lines(text):
        if heading := _HEADING.fullmatch(line):
            section = heading[1].strip().lower()
        else:
            entries.append(_entry(section, line))
    return entries


def _lines(text: str) -> list[tuple[int, str]]:
    stripped = (line.partition("#")[0].strip() for line in text.splitlines())
    return [(number, line) for number, line in enumerate(stripped, 1) if line]


def _entry(section: str, line: str) -> Entry:
    headword, _, rest = line.partition(":") if ":" in line else ("", "", line)
    groups = [[phrase for part in group.split(",") if (phrase := part.strip())] for group in rest.split("|")]
    if section in _GRAMMAR:
        groups = [[_MARKS.get(phrase, phrase) for phrase in group] for group in groups]
    return Entry(section, headword.strip(), groups)


def _check(text: str, name: str) -> None:
    section, entries = "", 0
    for number, line in _lines(text):
        if heading := _HEADING.fullmatch(line):
            section = heading[1].strip().lower()
            fault = None if section in USER_SECTIONS else f"is not a known heading. Use one of {_HEADINGS}"
        else:
            fault = _fault(_entry(section, line), line)
            entries += 1
        if fault:
            raise ClinsimError(f"Line {number} of the lexicon {name} {fault}.")
    if not entries:
        raise ClinsimError(f"The lexicon {name} has no entries. Write [drugs], then lines such as 'furosemide: Lasix'.")


def _fault(entry: Entry, line: str) -> str | None:
    section, headword, groups = entry
    if not section:
        return f"comes before any heading. Start with one of {_HEADINGS}"
    if "\t" in line and ":" not in line and "|" not in line:
        return "has a tab and no colon. Write the meaning, a colon, and then its other names"
    if section in RIVALS:
        if headword or not all(groups) or len(groups) < 2 or (section == "opposites" and len(groups) > 2):
            return "needs its meanings set apart by |, such as 'rise, climb | fall'. Opposites are exactly two"
    elif (
        len(groups) > 1 or not groups[0] or (not headword and (":" in line or section in ("abbreviations", "synonyms")))
    ):
        return "needs the meaning, a colon, and then its other names, such as 'heart failure: HF, CHF'"
    for phrase in filter(None, chain([headword], *groups)):
        if not any(map(str.isalnum, phrase)) or not 0 < len(TOKEN.findall(phrase)) <= _LONGEST_PHRASE:
            return f"has a name with no word, or with more than {_LONGEST_PHRASE}. Set names apart with commas"
    return None
