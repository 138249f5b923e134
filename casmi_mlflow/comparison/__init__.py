"""Two Evaluations -> Verdict."""

from casmi_mlflow.comparison.changes import Change
from casmi_mlflow.comparison.differences import config_difference, require_comparable, tuned_on_deciding
from casmi_mlflow.comparison.verdict import Verdict, judge_change

__all__ = [
    "Change",
    "Verdict",
    "config_difference",
    "judge_change",
    "require_comparable",
    "tuned_on_deciding",
]
