"""The tables, set by a real TeX."""

import shutil
import subprocess

import pytest

from distill.report import latex
from tests.distill.report import studies
from tests.distill.report.studies import tables


@pytest.mark.parametrize(
    ("text", "source"),
    [
        ("γ ≈ ✓", r"$\gamma$ $\approx$ $\surd$"),
        ("Δ 5 µg", r"$\Delta$ 5 $\mu$g"),
        ("10⁹ O₂ 1½", r"10\textsuperscript{9} O\textsubscript{2} 1\,{1/2}"),
        ("Sjo\u0308gren’s", r"""Sj\"{o}gren's"""),
        ("痛", "{[}U+75DB{]}"),
    ],
)
def test_a_character_keeps_its_meaning_or_shows_its_code(text, source):
    assert latex.escape(text) == source


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex, with the booktabs package")
def test_tables_compile_whatever_characters_they_hold(tmp_path):
    codes = [*range(0x20, 0x500), *range(0x1E00, 0x2300), *range(0x2700, 0x2720), *range(0xFF00, 0xFF60), 0x1F600]
    characters = "\n".join(latex.escape(f"a{chr(code)}") for code in codes)
    sources = [
        latex.to_latex(table, "γ ≈ ✓") for study in (studies.awkward(), studies.crowded()) for table in tables(study)
    ]
    body = "\n\\clearpage\n".join([*sources, characters])
    (tmp_path / "paper.tex").write_text(
        f"\\documentclass{{article}}\\usepackage{{array,booktabs,longtable}}\\begin{{document}}\n{body}\n\\end{{document}}",
        encoding="ascii",
    )
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "-no-shell-escape", "-draftmode", "paper.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stdout[-2000:]
    assert "Missing character" not in (tmp_path / "paper.log").read_text(errors="replace")
