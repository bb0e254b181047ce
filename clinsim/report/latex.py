"""Tables as LaTeX, to be `\\input` into a paper."""

import re
import textwrap

from clinsim.report.formatting import one_line
from clinsim.report.table import Table

FLOAT_ROWS = 30  # a longer table may outgrow a page, which a float cannot
NAME_WIDTH = 80  # characters a line
COMPACT = r"\footnotesize\setlength{\tabcolsep}{3pt}"
PROSE = r">{\raggedright\arraybackslash}p{0.22\linewidth}"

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
        "×": r"$\times$",
        "→": r"$\rightarrow$",
        "²": r"$^2$",
        "≤": r"$\leq$",
        "≥": r"$\geq$",
        "μ": r"$\mu$",
        "α": r"$\alpha$",
        "β": r"$\beta$",
        "–": "--",
    }
)


def escape(text: str) -> str:
    return re.sub("-(?=-)", "-\0", one_line(text)).translate(ESCAPES).replace("\0", "{}")  # "--" would be a dash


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
