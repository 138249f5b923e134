"""One description of a view, shown two ways: all of it as a self-contained page, the brief parts as text."""

import base64
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd
from markupsafe import Markup, escape
from tabulate import tabulate

from casmi_mlflow.report.figures import canvas, side_by_side
from casmi_mlflow.runtime.files import replacing
from casmi_mlflow.runtime.masking import masked_tree, printable

SIMULATED = (
    "SIMULATED DATA: these numbers show how the tool works, and say nothing about real spectra. "
    "For real spectra, with no download, leave out data=demo."
)
_LONGEST_WORD = 20
_NUMBER = re.compile(r"[+-]?\d[\d,.]*(%|$| [(t±])|$")
_CODE = re.compile(r"`([^`]+)`")


@dataclass(frozen=True)
class Link:
    """A link for a table's cell. The terminal shows its text."""

    text: str
    url: str

    def __str__(self) -> str:
        return self.text


@dataclass
class Page:
    title: str
    simulated: bool
    blocks: list[dict[str, Any]] = field(default_factory=list)

    def _add(self, kind: str, brief: bool = False, **content: Any) -> None:
        self.blocks.append({"kind": kind, "brief": brief, **masked_tree(content)})

    def heading(self, text: str) -> None:
        self._add("heading", text=text)

    def text(self, text: str, brief: bool = False, tone: str = "") -> None:
        """``tone`` is good, bad, warning, quiet, or lines for text whose line breaks are kept."""
        self._add("text", brief, text=text, tone=tone)

    def aside(self, text: str, brief: bool = False) -> None:
        """Add a remark in small print."""
        self.text(text, brief, tone="quiet")

    def items(self, items: Iterable[str], brief: bool = False, tone: str = "") -> None:
        if listed := list(items):
            self._add("items", brief, lines=listed, tone=tone)

    def table(
        self, rows: pd.DataFrame | Iterable[Mapping[str, Any]], brief: bool = False, folded: str = ""
    ) -> None:
        """A table under a ``folded`` title starts closed."""
        frame = rows if isinstance(rows, pd.DataFrame) else pd.DataFrame(list(rows), dtype=object)
        if not (values := list(frame.itertuples(index=False))):
            return
        header, cells = list(map(str, frame.columns)), [list(map(_cell, row)) for row in values]
        right = [all(map(_NUMBER.match, column)) for column in zip(*cells, strict=True)]
        urls = [[value.url if isinstance(value, Link) else "" for value in row] for row in values]
        look = {"right": right, "folded": folded, "width": _least_width([header, *cells])}
        self._add("table", brief, header=header, rows=cells, urls=urls, **look)

    def figure(self, name: str, panels: Sequence[bytes], caption: str) -> None:
        """Each panel is a PNG of its own, so that a narrow window can put one below the other."""
        self._add("figure", name=name, panels=list(panels), text=caption)

    @contextmanager
    def drawing(self, name: str, caption: str, panels: int, height: float, share: str = "") -> Iterator[Any]:
        """Yield the axes of a new figure's panels, and then add it."""
        with canvas(panels, height, self.simulated, share) as drawn:
            yield drawn.axes
        self.figure(name, drawn.png, caption)

    def case(self, title: str, spectra: list[dict[str, str]], structures: list[dict[str, str]]) -> None:
        """Show one molecule. Each picture has an ``svg``, which the page trusts, and a ``text``."""
        content = {"title": title, "spectra": spectra, "structures": structures}
        self.blocks.append({"kind": "case", "brief": False, **content})

    def filtered(
        self, header: list[str], rows: list[list[str]], filters: Mapping[str, list[list[str]]]
    ) -> None:
        """Add a long table with a menu for each filter, which gives every row's values for it."""
        menus, classes = [], [""] * len(rows)
        for number, (label, values) in enumerate(filters.items()):
            levels = list(dict.fromkeys(value for own in values for value in own))
            codes = {level: f"f{number}-{i}" for i, level in enumerate(levels)}
            menus.append({"label": label, "options": sorted(codes.items())})
            for row, own in enumerate(values):
                classes[row] += " " + " ".join(codes[value] for value in own)
        self._add("filtered", header=header, rows=list(zip(classes, rows, strict=True)), menus=menus)

    def html(self, embedded: bool = False) -> str:
        """Render a whole page, or a piece of one for a notebook, whose styles then touch nothing else."""
        environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
        environment.filters["base64"] = lambda data: base64.b64encode(data).decode()
        environment.filters["code"] = lambda text: Markup(_CODE.sub(r"<code>\1</code>", str(escape(text))))
        template = Path(__file__).with_name("page.html").read_text(encoding="utf-8")
        return environment.from_string(template).render(
            page=self, simulated=SIMULATED, embedded=embedded, longest_word=_LONGEST_WORD
        )

    def write(self, path: Path) -> str:
        """Write the page alone, and return its brief parts with a link to it."""
        with replacing(path) as scratch:
            scratch.write_text(self.html(), encoding="utf-8")
        return f"{self.brief()}\n\nPage: {path.resolve().as_uri()}"

    def save(self, folder: Path) -> None:
        (folder / "report.html").write_text(self.html(), encoding="utf-8")
        for block in self.blocks:
            if block["kind"] == "figure":
                (folder / f"{block['name']}.png").write_bytes(side_by_side(block["panels"]))

    def brief(self) -> str:
        parts = [f"{self.title}\n{SIMULATED}" if self.simulated else self.title]
        for block in self.blocks:
            if block["brief"] and block["kind"] == "table":
                rows = [block["header"], *block["rows"]]  # as headers, they would be padded
                sides = ["right" if is_right else "left" for is_right in block["right"]]
                parts.append(tabulate(rows, tablefmt="plain", colalign=sides, disable_numparse=True))
            elif block["brief"]:
                parts.append(block.get("text") or "\n".join(f"- {line}" for line in block["lines"]))
        return printable("\n\n".join(parts))


def with_interval(value: float, low: float, high: float, sign: str = "") -> str:
    return f"{value:{sign}.3f} ({low:{sign or 'z'}.3f} to {high:{sign}.3f})"


def interval_of(numbers: Mapping[str, Any], name: str, sign: str = "", absent: str = "") -> str:
    """Show a number whose limits are under ``NAME_low`` and ``NAME_high``, or ``absent`` if it is None."""
    if numbers[name] is None:
        return absent
    return with_interval(numbers[name], numbers[f"{name}_low"], numbers[f"{name}_high"], sign)


def _cell(value: Any) -> str:
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:.3f}"
    return f"{value:,}" if isinstance(value, int) else " ".join(str(value).split())


def _least_width(rows: list[list[str]]) -> int:
    """Measure a table in letters, with every cell wrapped. The page breaks longer words."""
    longest = (max(map(len, " ".join(column).split()), default=0) for column in zip(*rows, strict=True))
    return sum(min(letters, _LONGEST_WORD) + 2 for letters in longest)
