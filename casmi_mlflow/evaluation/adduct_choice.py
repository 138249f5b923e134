"""Putting the adducts of a molecule that states none in order, by their usual shares and by the evidence.

No structure is keyed for this, and the method plays no part, so all methods are asked the same lists.
"""

import math
from collections.abc import Mapping
from functools import partial

import numpy as np
import pandas as pd

from casmi_mlflow.chem.adducts import parse_adduct
from casmi_mlflow.data.queries import Reading, Unknowns
from casmi_mlflow.evaluation.library_matches import LibraryMatches
from casmi_mlflow.scorers.fragments import Fragments
from casmi_mlflow.scorers.framework.questions import QuerySet
from casmi_mlflow.scorers.framework.values import Query
from casmi_mlflow.splits.catalogue import Catalogue

#: Spectra of each adduct among the competition's natural-product examples.
_SHARES = {
    "[M+H]+": 569, "[M-H]-": 276, "[M+CH2O2-H]-": 105, "[M+NH4]+": 98, "[M+Na]+": 80, "[M-H2O+H]+": 24,
    "[M+K]+": 16,
}  # fmt: skip
_RARE = 8
#: What each piece of evidence adds to the log of the share. scripts/fit_adduct_weights.py gives them.
WEIGHTS = {
    "explained": 7.0,
    "log_structures": 0.5,
    "library": 4.4,
    "sheds": 2.6,
    "metal": -0.4,
    "metal_survives": 1.9,
}
_METALS = ("[M+Na]+", "[M+K]+")
_SHEDDING = {"[M+NH4]+": "[M+H]+", "[M+CH2O2-H]-": "[M-H]-", "[M+C2H4O2-H]-": "[M-H]-", "[M+Cl]-": "[M-H]-"}
_FRAGMENTS = Fragments(tolerance=0.005, hydrogen_shifts=2, second_break=0.5, intensity_power=0.5)
_SAME_PEAK = 0.01  # Da


def usual_share(adduct: str | None) -> float:
    return _SHARES.get(adduct or "", _RARE)


def by_evidence(
    options: Mapping[str, list[Reading]],
    unknowns: Unknowns,
    catalogue: Catalogue,
    matches: LibraryMatches | None,
) -> dict[str, list[Reading]]:
    """Likeliest first. One under which the pool has no structure comes last."""
    found = evidence(
        {name: own for name, own in options.items() if len(own) > 1}, unknowns, catalogue, matches
    )

    def log_odds(name: str, reading: Reading) -> float:
        if (own := found.get((name, reading))) is None:
            return -math.inf
        return math.log(usual_share(reading.adduct)) + sum(
            WEIGHTS[kind] * value for kind, value in own.items()
        )

    return {name: sorted(own, key=partial(log_odds, name), reverse=True) for name, own in options.items()}


def evidence(
    options: Mapping[str, list[Reading]],
    unknowns: Unknowns,
    catalogue: Catalogue,
    matches: LibraryMatches | None,
) -> dict[tuple[str, Reading], dict[str, float]]:
    cases = []
    for turn in range(max(map(len, options.values()), default=0)):
        readings = {name: own[turn] for name, own in options.items() if turn < len(own)}
        read = unknowns.only(list(readings)).assuming(
            {name: one.adduct for name, one in readings.items() if one.adduct}
        )
        masses = pd.Series({name: one.mass for name, one in readings.items()})
        for query in QuerySet.of(read.spectra, read.peaks, masses).queries(0):
            if smiles := catalogue.smiles_near(query.neutral_mass, catalogue.settings.ppm, None):
                cases.append((readings[query.molecule_id], query, smiles))
    tasks = [cases[start : start + 50] for start in range(0, len(cases), 50)]
    found = {}
    for number, rows in catalogue.resources.compute.map(
        _of_peaks, None, tasks, "Choosing adducts", small=len(tasks) < 8
    ):
        for (reading, query, _), row in zip(tasks[number], rows, strict=True):
            row["library"] = _best_match(query, catalogue, matches) if matches else 0
            found[query.molecule_id, reading] = row
    return found


def _best_match(query: Query, catalogue: Catalogue, matches: LibraryMatches) -> float:
    keys = matches.keys_between(*map(float, catalogue.settings.window(np.array(query.neutral_mass))))
    return max((matches.best(query, key).similarity for key in keys), default=0)


def _of_peaks(_: None, cases: list[tuple[Reading, Query, list[str]]]) -> list[dict[str, float]]:
    rows = []
    for _reading, query, smiles in cases:
        first = query.spectra[0]
        bare = parse_adduct(_SHEDDING.get(first.adduct, ""))
        is_metal = first.adduct in _METALS
        rows.append(
            {
                "explained": float(_FRAGMENTS.of_smiles(query, smiles).max()),
                "log_structures": math.log(len(smiles)),
                "sheds": float(
                    bare is not None and _share_at(query, bare.precursor(query.neutral_mass)) > 0.01
                ),
                "metal": float(is_metal),
                "metal_survives": is_metal * _share_at(query, first.precursor_mz),
            }
        )
    return rows


def _share_at(query: Query, mz: float) -> float:
    """Of the intensity, in the spectrum where it is largest."""
    return max(
        float(s.intensity[np.abs(s.mz - mz) < _SAME_PEAK].sum() / s.intensity.sum()) for s in query.spectra
    )
