"""Tables as LaTeX, to be `\\input` into a paper."""

import re
import textwrap
import unicodedata

from clinsim.display import one_line
from distill.report.table import Table

FLOAT_ROWS = 30  # a longer table may outgrow a page, which a float cannot
NAME_WIDTH = 80  # characters a line
COMPACT = r"\footnotesize\setlength{\tabcolsep}{3pt}"
PROSE = r">{\raggedright\arraybackslash}p{0.22\linewidth}"

SYMBOLS = {
    "×": r"\times",
    "÷": r"\div",
    "±": r"\pm",
    "−": "-",
    "·": r"\cdot",
    "•": r"\bullet",
    "°": r"^\circ",
    "′": "'",
    "≈": r"\approx",
    "≠": r"\neq",
    "≤": r"\leq",
    "≥": r"\geq",
    "∞": r"\infty",
    "→": r"\rightarrow",
    "←": r"\leftarrow",
    "↑": r"\uparrow",
    "↓": r"\downarrow",
    "†": r"\dagger",
    "✓": r"\surd",  # \checkmark would need amssymb
    "✔": r"\surd",
    "✗": r"\times",
}
ESCAPES = str.maketrans(
    {char: f"\\{char}" for char in "&%$#_{}"}
    | {char: f"{{{char}}}" for char in "[]*"}  # at the start of a row, these would be arguments of the \\ before it
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "`": r"\textasciigrave{}",
        "–": "--",
        "—": "---",
        "‘": "`",
        "’": "'",
        "“": "``",
        "”": "''",
        "⁄": "/",
        "…": r"\dots{}",
        "ς": r"$\varsigma$",
        "ο": "o",
        "λ": r"$\lambda$",  # Unicode spells it "lamda"
        "Λ": r"$\Lambda$",
    }
    | dict(zip("ΑΒΕΖΗΙΚΜΝΟΡΤΧ", "ABEZHIKMNOPTX", strict=True))
    | {
        char: f"\\{name}{{}}"
        for char, name in zip("ßæÆœŒøØłŁ§", ("ss", "ae", "AE", "oe", "OE", "o", "O", "l", "L", "S"), strict=True)
    }
    | {char: f"${command}$" for char, command in SYMBOLS.items()}
)
# A letter with one of the accents that TeX's default fonts have, once decomposed.
ACCENTED = re.compile("[A-Za-z][\u0300-\u0304\u0306-\u0308\u030a-\u030c\u0327]")
ACCENTS = dict(
    zip("\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327", "`'^~=u.\"rHvc", strict=True)
)


def escape(text: str) -> str:
    """ASCII that pdfLaTeX sets with no further package. A character that it cannot set is shown as [U+75DB]."""
    text = unicodedata.normalize("NFC", one_line(text))
    return "{}".join("".join(map(_character, part)) for part in re.split("(?<=-)(?=-)", text))  # "--" would be a dash


def _character(char: str) -> str:
    if ord(char) in ESCAPES or " " <= char <= "~":
        return char.translate(ESCAPES)
    if "Α" <= char <= "Ω" or "α" <= char <= "ω":
        name = unicodedata.name(char, "").rpartition(" ")[2]
        if name:
            return f"$\\{name.title() if char.isupper() else name.lower()}$"
    parts = unicodedata.normalize("NFKD", char)
    if ACCENTED.fullmatch(parts):
        return f"\\{ACCENTS[parts[1]]}{{{parts[0]}}}"
    if parts == char or any(map(unicodedata.combining, parts)):
        return f"{{[}}U+{ord(char):04X}{{]}}"
    plain = "".join(map(_character, parts))
    # Flattened, 10⁹ would read 109 and 1½ would read 11/2.
    kind = unicodedata.decomposition(char).partition(" ")[0]
    command = {"<super>": r"\textsuperscript", "<sub>": r"\textsubscript", "<fraction>": r"\,"}.get(kind)
    return f"{command}{{{plain}}}" if command else plain


def to_latex(table: Table, notice: str | None) -> str:
    layout = "".join(PROSE if column.kind == "prose" else "r" if column.numeric else "l" for column in table.columns)
    caption = escape(" ".join(filter(None, [f"{table.title}.", table.caption, notice])))
    heading = rf"\caption{{{caption}}}\label{{tab:{table.name}}}"
    headers = [_stacked(column.header.splitlines(), "r" if column.numeric else "l") for column in table.columns]
    top = [r"\toprule", _line(headers)]
    body = []
    for group in table.groups:
        # A name is too long for a column of a printed page, so it has a row to itself.
        lines = _stacked(textwrap.wrap(group[0].model, NAME_WIDTH, break_on_hyphens=False), "l")
        name = rf"\multicolumn{{{len(headers)}}}{{l}}{{\textit{{{lines}}}}}"
        body += [r"\midrule", _line([name]), *(_line([escape(text) for text in row.texts]) for row in group)]
    if len(table.rows) > FLOAT_ROWS:
        opening = [r"\begingroup" + COMPACT, rf"\begin{{longtable}}{{{layout}}}", heading + r" \\"]
        opening += [*top, r"\endfirsthead", *top, r"\endhead"]
        closing = [r"\end{longtable}", r"\endgroup"]
    else:
        opening = [r"\begin{table*}", r"\centering" + COMPACT, heading, rf"\begin{{tabular}}{{{layout}}}", *top]
        closing = [r"\end{tabular}", r"\end{table*}"]
    return "\n".join([r"% Needs \usepackage{array,booktabs,longtable}", *opening, *body, r"\bottomrule", *closing, ""])


def _stacked(lines: list[str], align: str) -> str:
    text = r"\\".join(map(escape, lines))
    return rf"\shortstack[{align}]{{{text}}}" if len(lines) > 1 else text


def _line(cells: list[str]) -> str:
    return " & ".join(cells) + r" \\"
