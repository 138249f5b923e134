"""What a finished sweep found."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import pandas as pd

from casmi_mlflow.evaluation.value import Evaluation
from casmi_mlflow.tuning.crossfit import ALL_MOLECULES, Objective

if TYPE_CHECKING:  # Optuna is slow to import
    from casmi_mlflow.tuning.studies import Study


def study_results(
    studies: Mapping[str, "Study"], goals: Mapping[str, Objective]
) -> dict[str, dict[str, Any]]:
    results = {}
    for part, study in studies.items():
        best, trials = study.best(), study.trials()
        results[part] = {
            "molecules": len(goals[part].questions.answer_key),
            "trials": len(trials),
            "failed": sum(trial.value is None for trial in trials),
            "mrr": best.value,
            "swapped": goals[part].swapped(best.params),
            "params": best.params,
        }
    return results


def sweep_headline(results: Mapping[str, Mapping[str, Any]], evaluation: Evaluation) -> dict[str, float]:
    """``evaluation`` is that of the winners, each on the half that it never saw."""
    best_trial = results[ALL_MOLECULES]["mrr"]
    out_of_fold = float(evaluation.of(evaluation.protocol.deciding).rr.mean())
    return {
        "mrr_best_trial": best_trial,
        "mrr_out_of_fold": out_of_fold,
        "optimism": best_trial - out_of_fold,
    }


def trial_table(studies: Mapping[str, "Study"]) -> pd.DataFrame:
    rows = [
        {
            "study": part,
            "trial": trial.number,
            "mrr": trial.value,
            **trial.params,
            "error": study.error(trial),
        }
        for part, study in studies.items()
        for trial in study.trials()
    ]
    return pd.DataFrame(rows).astype({"mrr": float})
