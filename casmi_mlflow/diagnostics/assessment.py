"""All that is worked out from a finished evaluation for its report."""

from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from casmi_mlflow.comparison.differences import EarlierSweep, tuned_on_deciding
from casmi_mlflow.diagnostics.misses import Diagnosis, DiagnosticSettings, diagnose
from casmi_mlflow.evaluation.cautions import cautions, standing_facts
from casmi_mlflow.evaluation.checks import CheckSettings
from casmi_mlflow.evaluation.scenarios import scenario_means, scenario_numbers
from casmi_mlflow.evaluation.summary import Summary, summarise
from casmi_mlflow.evaluation.value import Evaluation
from casmi_mlflow.stats.confidence import across_strata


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
    reliability: dict[str, dict[str, Any]] = field(default_factory=dict)

    @property
    def strata(self) -> dict[str, dict[str, Any]]:
        return {name: numbers | self.diagnosis.strata[name] for name, numbers in self.summary.strata.items()}


def assess(
    evaluation: Evaluation,
    sweeps: list[EarlierSweep],
    checks: CheckSettings,
    diagnostics: DiagnosticSettings,
    production_median: float,
) -> Assessment:
    summary = summarise(evaluation)
    warnings = cautions(evaluation, summary.strata, checks, production_median)
    if moved := tuned_on_deciding(evaluation, sweeps):
        warnings.append(
            f"{evaluation.protocol.deciding}: a sweep searched {', '.join(row.key for row in moved)} on "
            "these molecules, so this score may be inflated. For an honest one, give "
            f"from_sweep={moved[0].sweep} instead."
        )
    means, shares = scenario_means(evaluation), evaluation.info.scenario_shares
    return Assessment(
        summary=summary,
        diagnosis=diagnose(evaluation, diagnostics),
        warnings=warnings,
        facts=standing_facts(evaluation, summary.strata, checks, production_median),
        scenario_numbers=scenario_numbers(evaluation, means, shares),
        scenario_replicates=means.replicates.assign(mixture=means.mixture_replicates(shares)),
        reliability=across_strata(evaluation.first_guesses, shares) if evaluation.info.confidence else {},
    )
