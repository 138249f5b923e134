"""From two evaluations to a verdict, and the ledger that keeps verdicts."""

from casmi_mlflow.comparison.differences import config_difference, tuned_on_deciding
from casmi_mlflow.comparison.verdict import Verdict, judge_change

__all__ = ["Verdict", "config_difference", "judge_change", "tuned_on_deciding"]
