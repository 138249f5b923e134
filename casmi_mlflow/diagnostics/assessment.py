"""All that is worked out from a finished evaluation for its report."""

from dataclasses import dataclass
from typing import Any

from casmi_mlflow.comparison.differences import EarlierSweep, tuned_on_deciding
from casmi_mlflow.diagnostics.misses import Diagnosis, DiagnosticSettings, diagnose
from casmi_mlflow.evaluation.cautions import cautions
from casmi_mlflow.evaluation.checks import CheckSettings
from casmi_mlflow.evaluation.summary import Summary, summarise
from casmi_mlflow.evaluation.value import Evaluation


@dataclass(frozen=True)
class Assessment:
    summary: Summary
    diagnosis: Diagnosis
    warnings: list[str]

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
    return Assessment(summary, diagnose(evaluation, diagnostics), warnings)
