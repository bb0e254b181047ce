"""What every figure shares: Matplotlib's settings, a sheet that grows to hold its text, and the files."""

import io
import textwrap
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path
from matplotlib.transforms import Affine2D

from distill.report.chart import INK

LEADING = 1.35
_STYLE: dict[str, Any] = {
    "font.size": 9.5,
    "text.parse_math": False,  # a name may hold dollar signs
    "text.hinting": "none",  # so that text is as wide in the PNG as it measures
    "svg.hashsalt": "clinsim",  # ids are random without it
    "pdf.fonttype": 42,  # journals refuse Type 3 fonts
}
_UNDATED: dict[str, dict[str, Any]] = {"png": {}, "svg": {"Date": None}, "pdf": {"CreationDate": None}}
_PNG_PIXELS = 1500  # across


@dataclass(frozen=True)
class Size:
    """In points."""

    width: float
    plot_height: float
    font: float
    margin: float


WIDE = Size(720, 300, 10, 14)
COLUMN = Size(240, 210, 7, 2)  # 8.5 cm, one column of a journal's two


@contextmanager
def figure_style() -> Iterator[None]:
    """Draw and save inside this. It sets aside the user's matplotlibrc, which could turn on TeX or change the font."""
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the tables still show a name in any script
        yield


def saved(figure: Figure, extension: str) -> bytes:
    content = io.BytesIO()
    figure.savefig(content, format=extension, dpi=_PNG_PIXELS // figure.get_figwidth(), metadata=_UNDATED[extension])
    return content.getvalue()


def figure_files(name: str, figure: Figure) -> dict[str, bytes]:
    return {f"{name}.{extension}": saved(figure, extension) for extension in _UNDATED}


class Sheet:
    """A figure that is filled from the top down, and whose height is known only at the end. Lengths are in points."""

    def __init__(self, size: Size) -> None:
        self.size, self.figure, self.top = size, Figure(), size.margin
        FigureCanvasAgg(self.figure)
        self._flip = Affine2D().scale(1 / 72, -1 / 72)
        self.transform = self._flip + self.figure.dpi_scale_trans
        self._frames: list[tuple[Axes, float, float, float, float]] = []

    def put(self, text: str, left: float, baseline: float, font: float, colour: str = INK, **style: Any) -> None:
        self.figure.text(left, baseline, text, size=font, color=colour, transform=self.transform, **style)

    def write(self, text: str | None, font: float, colour: str = INK, weight: str = "normal") -> None:
        for line in wrap(text or "", self.size.width - 2 * self.size.margin, font, weight):
            self.put(line, self.size.margin, self.top + font, font, colour, weight=weight)
            self.top += font * LEADING

    def add_axes(self, left: float, width: float, height: float) -> Axes:
        axes = self.figure.add_axes((0, 0, 1, 1))
        self._frames.append((axes, left, self.top, width, height))
        self.top += height
        return axes

    def finish(self) -> Figure:
        whole, tall = self.size.width, round(self.top + self.size.margin)
        self.figure.set_size_inches(whole / 72, tall / 72)
        self._flip.translate(0, tall / 72)
        for axes, left, top, width, height in self._frames:
            axes.set_position((left / whole, 1 - (top + height) / tall, width / whole, height / tall))
        return self.figure


def wrap(text: str, width: float, font: float, weight: str = "normal") -> list[str]:
    """Wraps by measured width, since a count of characters says little about it."""
    characters, longest_word = max(len(text), 1), max(map(len, text.split()), default=0)
    while True:
        lines = textwrap.wrap(text, characters, break_on_hyphens=longest_word > characters)
        widest = max((text_width(line, font, weight) for line in lines), default=0)
        if widest <= width or characters == 1:
            return lines
        characters = max(1, min(characters - 1, int(characters * width / widest) + 3))


@lru_cache(1024)
def text_width(line: str, font: float, weight: str = "normal") -> float:
    return text_to_path.get_text_width_height_descent(line, FontProperties(size=font, weight=weight), ismath=False)[0]
