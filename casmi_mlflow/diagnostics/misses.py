"""Why each miss happened, and how far a scorer could get: ceiling, formula accuracy and confidence."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from pydantic import Field

from casmi_mlflow.evaluation.outcomes import MISS_CAUSES
from casmi_mlflow.evaluation.value import Evaluation
from casmi_mlflow.runtime.settings import Settings
from casmi_mlflow.stats.ranks import hit

CAUSES = tuple(MISS_CAUSES)


class DiagnosticSettings(Settings):
    mass_bands: list[float] = Field(min_length=1)
    worst_misses: int = Field(default=4, ge=0, le=100)
    top_candidates: int = Field(default=3, ge=1, le=25)


@dataclass(frozen=True)
class Diagnosis:
    """``strata`` holds the headline numbers; each frame has a ``stratum`` column."""

    strata: dict[str, dict[str, Any]]
    by_class: pd.DataFrame
    by_mass: pd.DataFrame
    risk: pd.DataFrame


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
            right_first = hit(own.better.to_numpy(), own.tied.to_numpy(), 1)
            risk = risk_coverage(own.margin.to_numpy(), right_first)
            strata[stratum]["risk_coverage_area"] = float(risk.mean())
            curves += [(stratum, (i + 1) / len(risk), value) for i, value in enumerate(risk)]
    return Diagnosis(strata, by_class, by_mass, pd.DataFrame(curves, columns=["stratum", "coverage", "risk"]))
