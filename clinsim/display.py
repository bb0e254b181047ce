"""Makes a user's names and text safe to show."""

import re

_MARKUP = re.compile(r"[\\`*_\[\]<>|&#~$@]|:(?=//)|(?<=www)\.")
_SIGNED_NUMBER = re.compile(r"[+-]\d+([.,]\d+)?")


def one_line(text: str) -> str:
    """Control characters break table rows, make SVG invalid and steer terminals, so they become spaces."""
    return " ".join("".join(character if character.isprintable() else " " for character in text).split())


def inert(text: str) -> str:
    """A cell that no spreadsheet would run as a formula."""
    live = text.startswith(("\t", "\r")) or text.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{text}" if live and not _SIGNED_NUMBER.fullmatch(text) else text


def markdown_text(text: str) -> str:
    """One line in which Markdown finds no markup, link or list."""
    text = _MARKUP.sub(r"\\\g<0>", one_line(text))
    return re.sub(r"^(\d+(?=[.)] )|(?=[-+] |--))", r"\1\\", text)
