"""The figures that several views share, as PNG bytes."""

import io
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.cm import ScalarMappable
from matplotlib.figure import Figure
from PIL import Image

from casmi_mlflow.runtime.messages import writing_to
from casmi_mlflow.stats.casemix import NOT_ESTIMABLE
from casmi_mlflow.stats.cells import TERCILES

MODEL, BLIND, GOOD, BAD = "#1d5fa8", "#8b95a3", "#1f8a4c", "#c0392b"
SERIES = ("#1d5fa8", "#e08a1e", "#1f8a4c", "#8e5bb5", "#c0392b", "#8b95a3")
VECTOR_FORMATS = ("pdf", "svg")
_STYLE: Any = {
    "svg.fonttype": "none",  # text stays text
    "pdf.fonttype": 42,  # which journals ask for
    "text.parse_math": False,  # names are the user's text
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}


@dataclass
class Canvas:
    """Each of the ``axes`` is a figure of its own. ``png`` has one for each when the ``with`` block ends."""

    axes: list[Any]
    png: list[bytes] = field(default_factory=list)


@contextmanager
def canvas(
    panels: int, height: float, simulated: bool, share: str = "", files: Path | None = None
) -> Iterator[Canvas]:
    """The panels ``share`` these axes. One panel is saved in the `VECTOR_FORMATS` too, as ``files``."""
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # a name in a script that the font lacks
        drawing = Canvas([])
        for _ in range(panels):
            first = drawing.axes[0] if drawing.axes else None
            figure = Figure((4.1 if panels > 1 else 5.6, height), dpi=120, layout="constrained")
            drawing.axes.append(figure.add_subplot(**{f"share{name}": first for name in share}))
        yield drawing
        for axis in drawing.axes:
            if simulated:
                axis.figure.suptitle("simulated data", x=0.995, ha="right", fontsize=8, color=BAD)
            data = io.BytesIO()
            axis.figure.get_layout_engine().execute(axis.figure)
            axis.figure.set_layout_engine(None)  # or saving would draw it twice
            axis.figure.savefig(data, format="png", dpi=120)
            drawing.png.append(data.getvalue())
            for file in [files.with_suffix(f".{suffix}") for suffix in VECTOR_FORMATS if files]:
                with writing_to(file):
                    axis.figure.savefig(file)


def side_by_side(panels: Sequence[bytes]) -> bytes:
    """Join panels of one size into one PNG."""
    if len(panels) == 1:
        return panels[0]
    images = [np.asarray(Image.open(io.BytesIO(panel))) for panel in panels if panel]
    data = io.BytesIO()
    if images:
        Image.fromarray(np.hstack(images)[..., :3]).save(data, format="png", compress_level=3)
    return data.getvalue()


def draw_interval(axis: Any, y: int, numbers: Sequence, colour: str = MODEL, hollow: bool = False) -> None:
    value, low, high = numbers
    axis.plot([low, high], [y, y], color=colour, linewidth=2)
    axis.plot(value, y, "o", color=colour, markerfacecolor="white" if hollow else colour)


def forest(panels: Mapping[str, Sequence], label: str, simulated: bool, zero: bool = False) -> list[bytes]:
    """Each panel's rows are (name, value, low, high). Those before the blind controls are the model's."""
    with canvas(len(panels), 2.9, simulated, share="xy") as drawing:
        for axis, (title, rows) in zip(drawing.axes, panels.items(), strict=True):
            for y, (_, value, low, high) in enumerate(rows):
                if value is None:
                    where = axis.get_yaxis_transform()
                    axis.text(0.5, y, NOT_ESTIMABLE, transform=where, ha="center", va="center", fontsize=8)
                    continue
                draw_interval(axis, y, (value, low, high), MODEL if y < 2 else BLIND, hollow=y == 1)
            reference, colour = (0, "black") if zero else (rows[0][1], MODEL)
            axis.axvline(reference, color=colour, linewidth=0.6, linestyle=":")
            axis.set(title=title, xlabel=label, ylim=(len(rows) - 0.5, -0.5))
            axis.set_yticks(range(len(rows)), [row[0] for row in rows])
    return drawing.png


def heat_map(
    cells: pd.DataFrame, molecules: pd.DataFrame, column: str, simulated: bool, signed: bool = False
) -> list[bytes]:
    """Draw adduct and energies by mass tercile, one panel per stratum. Small cells are faded and starred."""
    core = cells[cells.level == "core"].assign(name=lambda table: table.adduct + " " + table.energies)
    names = core.groupby("name").weight.sum().sort_values(ascending=False).index.tolist()
    limit = max(core[column][~core.small].abs().max(), 0.02) if (~core.small).any() else 1
    colours, low, high = ("RdBu", -1.5 * limit, 1.5 * limit) if signed else ("YlGnBu", 0, 1.4)
    strata = core.groupby("stratum", sort=False)
    with canvas(len(strata), 1.9 + 0.27 * len(names), simulated, share="y") as drawing:
        for axis, (stratum, stratum_cells) in zip(drawing.axes, strata, strict=True):
            values = np.full((len(names), 3), np.nan)
            alpha = np.ones((len(names), 3))
            for cell in stratum_cells.to_dict("records"):
                y, x = names.index(cell["name"]), TERCILES.index(cell["tercile"])
                values[y, x] = cell[column]
                alpha[y, x] = 0.2 if cell["small"] else 1
                star, ink = ("*", "#6b7582") if cell["small"] else ("", "black")
                text = f"{cell[column]:{'+' if signed else ''}.2f} ({cell['molecules']}){star}"
                axis.text(x, y, text, ha="center", va="center", fontsize=7.5, in_layout=False, color=ink)
            image = axis.imshow(values, colours, vmin=low, vmax=high, alpha=alpha, aspect="auto")
            unfaded = ScalarMappable(image.norm, image.cmap)
            key = axis.figure.colorbar(unfaded, ax=axis, location="bottom", aspect=35)
            key.set_label("difference in MRR@25" if signed else "MRR@25")
            if not signed:
                key.ax.set_xlim(0, 1)
            masses = tercile_ranges(molecules[molecules.stratum == stratum])
            axis.tick_params(labelsize=7.5)
            axis.set_title(stratum)
            axis.set_xticks(range(3), [f"{name}\n{masses.get(name, '')}" for name in TERCILES])
            axis.set_yticks(range(len(names)), names)
    return drawing.png


def tercile_ranges(molecules: pd.DataFrame) -> dict[str, str]:
    """Give the masses that each tercile of one stratum spans."""
    masses = molecules.groupby("tercile").mass
    return {name: f"{low:.0f}-{masses.max()[name]:.0f} Da" for name, low in masses.min().items()}


def distributions(replicates: pd.DataFrame, columns: Mapping[str, str], simulated: bool) -> list[bytes]:
    """Draw histograms of the resampled MRRs. ``columns`` maps a column to its name in the legend."""
    strata = replicates.groupby("stratum", sort=False)
    with canvas(len(strata), 2.7, simulated) as drawing:
        for axis, (stratum, draws) in zip(drawing.axes, strata, strict=True):
            shown = draws[[column for column in columns if column in draws]].dropna(axis=1, how="all")
            edges = np.linspace(shown.min().min() - 1e-3, shown.max().max() + 1e-3, 70)
            for column, colour in zip(shown, SERIES, strict=False):
                counts = np.histogram(shown[column].dropna(), edges)[0]
                axis.stairs(counts, edges, fill=True, alpha=0.55, color=colour, label=columns[column])
            axis.set(title=stratum, xlabel="MRR@25", yticks=[])
            axis.spines["left"].set_visible(False)
            style = {"ncols": 4, "fontsize": 8, "columnspacing": 1, "handlelength": 1}
            axis.figure.legend(loc="outside lower center", **style)
    return drawing.png
