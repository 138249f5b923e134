"""Single molecules in a report: the list of all, and drawings of their structures and spectra."""

import re
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.ticker import MaxNLocator
from rdkit import Chem
from rdkit.Chem.Draw import rdMolDraw2D

from casmi_mlflow.chem.keys import parse
from casmi_mlflow.data.spectra import PeakList
from casmi_mlflow.diagnostics.explanation import Explanation, Listed
from casmi_mlflow.evaluation.validation.outcomes import MISS_CAUSES
from casmi_mlflow.evaluation.value import Evaluation, deciding_on_top
from casmi_mlflow.report.figures import BAD, BLIND, GOOD, MODEL
from casmi_mlflow.report.page import Page
from casmi_mlflow.stats.confidence import CHANCE

_MOST_PEAKS = 150
_LABELLED_PEAKS = 5
_MARGIN = 14
_NEEDLESS_STYLE = re.compile(r"class='[^']*' ?|;(fill-rule|stroke-line\w+|\w+-opacity|stroke-width):[^;']*")
_GREEN_PEAKS = "Green peaks are those that breaking one or two of a structure's bonds explains."
_LISTED = 4000
_FIRST = "ranked first"


def worst_first(evaluation: Evaluation) -> pd.DataFrame:
    """Sort the molecules with the deciding stratum on top, since MLflow previews only the first 500 rows."""
    molecules = evaluation.molecules.sort_values(["rr", "better"], ascending=[True, False], kind="stable")
    return deciding_on_top(molecules, evaluation.protocol.deciding)


def molecule_label(molecule: Any) -> str:
    """Call a row of a table of molecules by any name that it has, with its id and its key."""
    return f"{molecule.get('name') or ''} {molecule['molecule_id']} ({molecule['key']})".strip()


def add_molecules(page: Page, evaluation: Evaluation, misses: list[Explanation], run: str) -> None:
    add_cases(page, "The worst misses", misses)
    molecules = worst_first(evaluation)[:_LISTED]
    shares = evaluation.shares
    kinds = (shares.adduct + " " + shares.energies).groupby(shares.molecule_id).agg(list).to_dict()
    rows = []
    filters: dict[str, list[list[str]]] = {name: [] for name in ("Stratum", "Cell", "Class", "Miss cause")}
    for row in molecules.itertuples():
        name, cause = molecule_label(row._asdict()), MISS_CAUSES.get(row.miss, _FIRST)
        rank = f"{_places(row.better + 1, row.tied)} of {row.candidates}" if row.tied else "none"
        rows.append([name, row.stratum, f"{row.rr:.2f}", rank, cause, f"{row.mass:.1f}", row.smiles])
        cells = [f"{kind}, {row.tercile}" for kind in kinds.get(row.molecule_id, [])]
        for menu, values in zip(filters, ([row.stratum], cells, [row.superclass], [cause]), strict=True):
            filters[menu].append(values)
    page.heading("Molecules")
    is_cut = len(evaluation.molecules) > _LISTED
    cut = f" These are the first {_LISTED:,}; molecules.csv has all." if is_cut else ""
    page.aside(f"The worst come first.{cut} To see one drawn, run `casmi explain {run} MOLECULE`.")
    page.filtered(["molecule (key)", "stratum", "RR", "rank", "miss cause", "Da", "truth"], rows, filters)


def _places(first: int, tied: int) -> str:
    """``tied`` counts the structure itself."""
    return f"{first} to {first + tied - 1} (tied)" if tied > 1 else str(first)


def add_cases(page: Page, heading: str, explanations: list[Explanation]) -> None:
    if explanations:
        page.heading(heading)
        page.aside(_GREEN_PEAKS)
    for explanation in explanations:
        _add_case(page, explanation)


def explanation_page(explanation: Explanation, run_name: str, simulated: bool) -> Page:
    page = Page(f"Molecule {explanation.molecule.molecule_id} in {run_name}", simulated)
    rows = [
        {
            "structure": "the truth" if listed.is_truth else "wrong" if explanation.has_truth else "a guess",
            **({"name": listed.name} if any(one.name for one in explanation.structures) else {}),
            "rank": listed.rank and _places(listed.rank, listed.tied),
            "score": listed.score,
            "peaks explained": int(listed.explains.sum()),
            "SMILES": listed.smiles,
        }
        for listed in explanation.structures
    ]
    page.aside(_GREEN_PEAKS)
    _add_case(page, explanation, every_spectrum=True)
    page.table(rows, brief=True)
    return page


def _add_case(page: Page, explanation: Explanation, every_spectrum: bool = False) -> None:
    shown, neighbour = explanation.shown, explanation.neighbour
    peaks = shown.mz, shown.intensity
    spectra = [
        {
            "svg": _spectrum_svg((spectrum.mz, spectrum.intensity), spectrum.precursor_mz),
            "text": f"Query: {spectrum.adduct} at m/z {spectrum.precursor_mz:.4f}, {len(spectrum.mz)} peaks.",
        }
        for spectrum in (explanation.spectra if every_spectrum else [shown])
    ]
    structures = [
        {
            "svg": structure_svg(listed.smiles) + _spectrum_svg(peaks, shown.precursor_mz, listed.explains),
            "text": _caption(listed, explanation),
        }
        for listed in explanation.structures
    ]
    if neighbour:
        widest = max(shown.precursor_mz, neighbour.precursor_mz)
        text = (
            f"The query above the nearest training spectrum: {neighbour.adduct} at m/z "
            f"{neighbour.precursor_mz:.4f}, similarity {neighbour.similarity:.2f}."
        )
        spectra.append({"svg": _mirror_svg(peaks, (neighbour.mz, neighbour.intensity), widest), "text": text})
        origin = "truth" if explanation.has_truth else "first guess"
        text = f"The training spectrum's structure. Tanimoto to the {origin}: {neighbour.tanimoto:.2f}."
        structures.append({"svg": structure_svg(neighbour.smiles), "text": text})
    page.case(_title(explanation), spectra, structures)


def _title(explanation: Explanation) -> str:
    molecule = explanation.molecule
    if explanation.has_truth:
        return f"{molecule_label(molecule)}, {molecule.stratum}: {MISS_CAUSES.get(molecule.miss, _FIRST)}"
    name = next((text for text in (molecule["name"], molecule.formula) if isinstance(text, str) and text), "")
    chance = "" if pd.isna(molecule[CHANCE]) else f", right with a chance of {molecule[CHANCE]:.2f}"
    return f"{molecule.molecule_id}: {name}{chance}"


def _caption(listed: Listed, explanation: Explanation) -> str:
    place = "not ranked" if listed.rank is None else f"rank {_places(listed.rank, listed.tied)}"
    score = "" if listed.score is None else f", score {listed.score:.4g}"
    intensity = explanation.shown.intensity
    share = intensity[listed.explains].sum() / (intensity.sum() or 1)
    role = "THE TRUTH" if listed.is_truth else "Wrong" if explanation.has_truth else "Guess"
    return (
        f"{role}{listed.name and f', {listed.name}'}: {place}{score}. It explains {listed.explains.sum()} "
        f"of {len(intensity)} peaks, {share:.0%} of the intensity."
    )


def structure_svg(smiles: str) -> str:
    """The drawing is empty for a SMILES that cannot be read."""
    if (mol := parse(smiles)) is None:
        return ""
    drawer = rdMolDraw2D.MolDraw2DSVG(240, 170)
    unlabelled = Chem.MolFromSmiles(Chem.MolToSmiles(mol)) or mol
    rdMolDraw2D.PrepareAndDrawMolecule(drawer, unlabelled)
    drawer.FinishDrawing()
    shapes = "".join(re.findall(r"<path [^>]*/>", drawer.GetDrawingText()))
    shapes = _NEEDLESS_STYLE.sub("", shapes)
    return _svg(240, 170, f"<g stroke-width='1.5'>{' '.join(shapes.split())}</g>")


def _spectrum_svg(peaks: PeakList, precursor: float, explained: np.ndarray | None = None) -> str:
    """With ``explained``, draw a small spectrum in which those peaks are green."""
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


def _mirror_svg(above: PeakList, below: PeakList, precursor: float) -> str:
    width, height, base, reach = 460, 230, 106, 88
    scale = (width - 2 * _MARGIN) / (precursor + 10)
    shapes = ""
    for peaks, direction, colour in ((above, -reach, MODEL), (below, reach, BAD)):
        shapes += _sticks(peaks, scale, base, direction, colour) + _labels(peaks, scale, base, direction)
    return _svg(width, height, shapes + _axis(width, scale, base, height - 4))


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
    numbers = "".join(f"<text x='{_MARGIN + mz * scale:.0f}' y='{text_line}'>{mz:g}</text>" for mz in ticks)
    line = f"<path d='M{_MARGIN} {base}H{width - _MARGIN}' stroke='#444'/>"
    return f"{line}<g fill='#5a6675'><text x='{_MARGIN}' y='{text_line}'>m/z</text>{numbers}</g>"
