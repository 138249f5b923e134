"""Structures and spectra as small SVG. Only numbers and RDKit's paths go in, never a user's text."""

import re

import numpy as np
from matplotlib.ticker import MaxNLocator
from rdkit import Chem
from rdkit.Chem.Draw import rdMolDraw2D

from casmi_mlflow.chem.keys import parse
from casmi_mlflow.report.figures import BAD, BLIND, GOOD, MODEL

_MOST_PEAKS = 150
_LABELLED_PEAKS = 5
_MARGIN = 14
#: A peak list: m/z and intensity.
PeakList = tuple[np.ndarray, np.ndarray]


def structure_svg(smiles: str) -> str:
    """Empty for a SMILES that cannot be read."""
    if (mol := parse(smiles)) is None:
        return ""
    drawer = rdMolDraw2D.MolDraw2DSVG(240, 170)
    rdMolDraw2D.PrepareAndDrawMolecule(
        drawer, Chem.MolFromSmiles(Chem.MolToSmiles(mol)) or mol
    )  # without labels
    drawer.FinishDrawing()
    shapes = "".join(re.findall(r"<path [^>]*/>", drawer.GetDrawingText()))
    shapes = re.sub(
        r"class='[^']*' ?|;(fill-rule|stroke-line\w+|\w+-opacity|stroke-width):[^;']*", "", shapes
    )
    return _svg(240, 170, f"<g stroke-width='1.5'>{' '.join(shapes.split())}</g>")


def spectrum_svg(peaks: PeakList, precursor: float, explained: np.ndarray | None = None) -> str:
    """With ``explained``, a small one in which those peaks are green."""
    width, height = (460, 170) if explained is None else (240, 85)
    scale, base = (width - 2 * _MARGIN) / (precursor + 10), height - 18
    mz, intensity = peaks
    if explained is None:
        sticks = _sticks(peaks, scale, base, 18 - base, MODEL) + _labels(peaks, scale, base, 18 - base)
    else:
        sticks = "".join(
            _sticks((mz[chosen], intensity[chosen]), scale, base, 4 - base, colour)
            for chosen, colour in ((~explained, BLIND), (explained, GOOD))
        )
    return _svg(width, height, sticks + _axis(width, scale, base, height - 4))


def mirror_svg(above: PeakList, below: PeakList, precursor: float) -> str:
    width, height, base, reach = 460, 230, 106, 88
    scale = (width - 2 * _MARGIN) / (precursor + 10)
    shapes = [
        draw
        for peaks, direction, colour in ((above, -reach, MODEL), (below, reach, BAD))
        for draw in (_sticks(peaks, scale, base, direction, colour), _labels(peaks, scale, base, direction))
    ]
    return _svg(width, height, "".join(shapes) + _axis(width, scale, base, height - 4))


def _svg(width: int, height: int, content: str) -> str:
    style = "font-size='11' text-anchor='middle'"
    return f"<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 {width} {height}' {style}>{content}</svg>"


def _sticks(peaks: PeakList, scale: float, base: float, reach: float, colour: str) -> str:
    mz, intensity = peaks
    tallest = np.argsort(-intensity)[:_MOST_PEAKS]
    steps = "".join(f"M{_MARGIN + mz[i] * scale:.1f} {base}v{intensity[i] * reach:.1f}" for i in tallest)
    return f"<path d='{steps}' stroke='{colour}' stroke-width='1.3'/>"


def _labels(peaks: PeakList, scale: float, base: float, reach: float) -> str:
    mz, intensity = peaks
    placed: dict[float, str] = {}
    for i in np.argsort(-intensity)[:_MOST_PEAKS]:
        x = min(_MARGIN + mz[i] * scale, 436)
        y = base + intensity[i] * reach + (11 if reach > 0 else -3)
        if len(placed) < _LABELLED_PEAKS and all(abs(x - other) > 52 for other in placed):
            placed[x] = f"<text x='{x:.0f}' y='{y:.0f}'>{mz[i]:.3f}</text>"
    return "".join(placed.values())


def _axis(width: int, scale: float, base: float, text_line: float) -> str:
    top = (width - 2 * _MARGIN) / scale
    ticks = [tick for tick in MaxNLocator(width // 60).tick_values(0, top) if 0 < tick < top]
    numbers = "".join(
        f"<text x='{_MARGIN + tick * scale:.0f}' y='{text_line}'>{tick:g}</text>" for tick in ticks
    )
    line = f"<path d='M{_MARGIN} {base}H{width - _MARGIN}' stroke='#444'/>"
    return f"{line}<g fill='#5a6675'><text x='{_MARGIN}' y='{text_line}'>m/z</text>{numbers}</g>"
