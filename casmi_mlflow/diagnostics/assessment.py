"""All that is worked out from a finished evaluation for its report."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from pydantic import Field

from casmi_mlflow.comparison.differences import EarlierSweep, tuned_on_deciding
from casmi_mlflow.evaluation.validation.cautions import cautions, standing_facts
from casmi_mlflow.evaluation.validation.outcomes import MISS_CAUSES
from casmi_mlflow.evaluation.validation.summary import Summary, scenario_means, scenario_numbers, summarise
from casmi_mlflow.evaluation.value import Evaluation, deciding_on_top
from casmi_mlflow.runtime.settings import Settings
from casmi_mlflow.stats.confidence import across_strata
from casmi_mlflow.stats.ranks import hit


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


@dataclass(frozen=True)
class Assessment:
    summary: Summary
    diagnosis: Diagnosis
    warnings: list[str]
    facts: list[str]
    #: ``scenarios`` and ``mixture``, as a result has them, and the replicates behind their intervals.
    scenario_numbers: dict[str, Any]
    scenario_replicates: pd.DataFrame
    #: By stratum, how the estimate of a first guess's chance does there if it is fitted on the others.
    reliability: dict[str, dict[str, Any]]

    @property
    def strata(self) -> dict[str, dict[str, Any]]:
        return {name: numbers | self.diagnosis.strata[name] for name, numbers in self.summary.strata.items()}


def assess(evaluation: Evaluation, sweeps: list[EarlierSweep], diagnostics: DiagnosticSettings) -> Assessment:
    summary = summarise(evaluation)
    warnings = cautions(evaluation, summary.strata)
    if moved := tuned_on_deciding(evaluation, sweeps):
        warnings.append(
            f"{evaluation.protocol.deciding}: a sweep searched {', '.join(row.key for row in moved)} on "
            "these molecules, so this score may be inflated. For an honest one, give "
            f"from_sweep={moved[0].sweep} instead."
        )
    means, shares = scenario_means(evaluation), evaluation.info.scenario_shares
    tested = across_strata(evaluation.first_guesses, shares) if evaluation.info.confidence else {}
    return Assessment(
        summary=summary,
        diagnosis=diagnose(evaluation, diagnostics),
        warnings=warnings,
        facts=standing_facts(evaluation, summary.strata),
        scenario_numbers=scenario_numbers(evaluation, means, shares),
        scenario_replicates=means.replicates.assign(mixture=means.mixture_replicates(shares)),
        reliability={name: tested[name] for name in evaluation.strata if name in tested},
    )


def diagnose(evaluation: Evaluation, settings: DiagnosticSettings) -> Diagnosis:
    deciding = evaluation.protocol.deciding
    molecules = deciding_on_top(evaluation.molecules, deciding)
    edges = [0.0, *sorted(set(settings.mass_bands)), np.inf]
    names = [f"{low:g}-{high:g}" for low, high in pairwise(edges[:-1])] + [f"{edges[-2]:g}-up"]
    band = pd.cut(molecules.mass, edges, labels=names).rename("band")
    banded = molecules.groupby(["stratum", band], observed=True)
    by_mass = banded.agg(molecules=("rr", "size"), formula_accuracy=("formula_first", "mean")).reset_index()
    decoys = (molecules.candidates - 1).where(molecules.in_pool, 0)
    classes = molecules.assign(decoys=decoys).groupby(["stratum", "superclass"])
    by_class = classes.agg(molecules=("rr", "size"), mrr=("rr", "mean"), ceiling=("ceiling", "mean"))
    identical_share = classes.twins.sum() / classes.decoys.sum().clip(lower=1)
    by_class = by_class.assign(identical_share=identical_share).reset_index()
    strata, curves = {}, []
    for stratum, own in molecules.groupby("stratum", sort=False):
        bands = by_mass[by_mass.stratum == stratum]
        strata[stratum] = {
            "misses": int((own.miss != "").sum()),
            "miss": {cause: int((own.miss == cause).sum()) for cause in MISS_CAUSES},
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
    by_class, by_mass = (deciding_on_top(table, deciding) for table in (by_class, by_mass))
    return Diagnosis(strata, by_class, by_mass, pd.DataFrame(curves, columns=["stratum", "coverage", "risk"]))


def risk_coverage(margin: np.ndarray, correct: np.ndarray) -> np.ndarray:
    """Give the error rate among the 1, 2, 3 ... most confident molecules. Equal margins share their mean."""
    _, group, sizes = np.unique(-margin, return_inverse=True, return_counts=True)
    errors = np.repeat(np.bincount(group, 1 - correct) / sizes, sizes)
    return np.cumsum(errors) / np.arange(1, len(errors) + 1)
