"""Why each miss happened, and how far a scorer could get: ceiling, formula accuracy and confidence."""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from pydantic import Field
from rdkit.Chem.rdMolDescriptors import CalcMolFormula

from casmi_mlflow.chem.fingerprints import fingerprints
from casmi_mlflow.chem.keys import parse
from casmi_mlflow.evaluation.prepared import PreparedSplit
from casmi_mlflow.evaluation.value import Evaluation
from casmi_mlflow.runtime.settings import Settings
from casmi_mlflow.stats.ranks import reciprocal_rank

CAUSES = ("outside_window", "not_in_pool", "other_formula", "tied", "identical_isomer", "other_isomer")


class DiagnosticSettings(Settings):
    mass_bands: list[float] = Field(min_length=1)


@dataclass(frozen=True)
class Diagnosis:
    """``strata`` holds the headline numbers; each frame has a ``stratum`` column."""

    strata: dict[str, dict[str, Any]]
    by_class: pd.DataFrame
    by_mass: pd.DataFrame
    risk: pd.DataFrame


def with_miss_causes(evaluation: Evaluation, prepared: PreparedSplit, ppm: float) -> Evaluation:
    """Add ``miss`` (a cause, or "" for a truth ranked first alone), ``twins`` and ``ceiling``."""
    molecules, pool = evaluation.molecules, prepared.pool
    twins, causes = [], []
    for row, rival in zip(molecules.itertuples(), fingerprints(molecules.rival.tolist()), strict=True):
        members, truth = pool.members[row.molecule_id], prepared.truth[row.molecule_id]
        own = pool.fingerprints[members[truth]] if truth >= 0 else None
        twins.append(0 if own is None else int((pool.fingerprints[members] == own).all(axis=1).sum()) - 1)
        causes.append(_cause(row, ppm, own is not None and bool((rival == own).all())))
    tied = (np.array(twins) + 1) * molecules.in_pool.to_numpy()
    ceiling = reciprocal_rank(np.zeros_like(tied), tied)
    return replace(evaluation, molecules=molecules.assign(miss=causes, twins=twins, ceiling=ceiling))


def _cause(row: Any, ppm: float, identical: bool) -> str:
    if (row.better, row.tied) == (0, 1):
        return ""
    if not row.tied and not row.in_pool:
        return "outside_window" if abs(row.mass / row.query_mass - 1) * 1e6 > ppm else "not_in_pool"
    if row.tied and not row.better:
        return "tied"
    rival = parse(row.rival)
    if rival is None or CalcMolFormula(rival) != row.formula:
        return "other_formula"
    return "identical_isomer" if identical else "other_isomer"


def risk_coverage(margin: np.ndarray, correct: np.ndarray) -> np.ndarray:
    """The error rate among the 1, 2, 3 ... most confident molecules. Equal margins share their mean."""
    _, group, sizes = np.unique(-margin, return_inverse=True, return_counts=True)
    errors = np.repeat(np.bincount(group, 1 - correct) / sizes, sizes)
    return np.cumsum(errors) / np.arange(1, len(errors) + 1)


def diagnose(evaluation: Evaluation, settings: DiagnosticSettings) -> Diagnosis:
    molecules = evaluation.molecules
    edges = [0.0, *sorted(set(settings.mass_bands)), np.inf]
    names = [f"{low:g}-{high:g}" for low, high in pairwise(edges[:-1])] + [f"{edges[-2]:g}-up"]
    banded = molecules.groupby(
        ["stratum", pd.cut(molecules.mass, edges, labels=names).rename("band")], observed=True
    )
    by_mass = banded.agg(molecules=("rr", "size"), formula_accuracy=("formula_first", "mean")).reset_index()
    decoys = (molecules.candidates - 1).where(molecules.in_pool, 0)
    by_class = (
        molecules.assign(decoys=decoys)
        .groupby(["stratum", "superclass"], as_index=False)
        .agg(
            molecules=("rr", "size"),
            mrr=("rr", "mean"),
            ceiling=("ceiling", "mean"),
            twins=("twins", "sum"),
            decoys=("decoys", "sum"),
        )
    )
    by_class["identical_share"] = by_class.pop("twins") / by_class.pop("decoys").clip(lower=1)
    strata, curves = {}, []
    for stratum, own in molecules.groupby("stratum", sort=False):
        bands = by_mass[by_mass.stratum == stratum]
        strata[stratum] = {
            "misses": int((own.miss != "").sum()),
            "miss": {cause: int((own.miss == cause).sum()) for cause in CAUSES},
            "isomer_ceiling": float(own.ceiling.mean()),
            "identical_share": float(own.twins.sum() / max(decoys[own.index].sum(), 1)),
            "formula_accuracy": float(own.formula_first.mean()),
            "formula_accuracy_by_mass": dict(zip(bands.band, bands.formula_accuracy, strict=True)),
        }
        if own.margin.notna().all():  # a submission has ranks but no margins
            risk = risk_coverage(
                own.margin.to_numpy(), ((own.better == 0) / own.tied.where(own.tied > 0)).fillna(0).to_numpy()
            )
            strata[stratum]["risk_coverage_area"] = float(risk.mean())
            curves += [(stratum, (i + 1) / len(risk), value) for i, value in enumerate(risk)]
    return Diagnosis(strata, by_class, by_mass, pd.DataFrame(curves, columns=["stratum", "coverage", "risk"]))
