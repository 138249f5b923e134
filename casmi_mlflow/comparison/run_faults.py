"""Causes of rejection that lie in how a run was made, whatever its numbers. They hold under every rule."""

from dataclasses import dataclass

from casmi_mlflow.comparison.differences import has_stale_swaps
from casmi_mlflow.evaluation.validation.checks import CONTAMINATED, FAILED, UNVERIFIED
from casmi_mlflow.evaluation.value import Evaluation
from casmi_mlflow.stats.cells import Bias
from casmi_mlflow.stats.evidence import SWAPPED, Cause, Evidence
from casmi_mlflow.stats.mixture import PROPOSALS
from casmi_mlflow.stats.ranks import ZERO
from casmi_mlflow.stats.rule import RuleSettings


@dataclass(frozen=True)
class Pair:
    baseline: Evaluation
    candidate: Evaluation
    evidence: Evidence
    bias: Bias
    rule: RuleSettings

    @property
    def has_unchecked_proposals(self) -> bool:
        scenarios = self.evidence.scenarios
        if not (self.rule.rule.checks_selection and scenarios and scenarios.beyond_swapped is None):
            return False
        return bool(scenarios.means[PROPOSALS] > ZERO)


#: Named beside any other cause.
FAULTS: list[Cause[Pair]] = [
    Cause(
        "contaminated",
        "the candidate was trained on held-out structures or their analogs.",
        lambda pair: pair.candidate.info.training_check.status == CONTAMINATED,
        "Retrain it on `casmi export`, or evaluate both runs with strata.avoid=FILE of its structures.",
    ),
    Cause(
        "batch_dependent",
        "the candidate's scores change with its batch or the order of candidates.",
        lambda pair: pair.candidate.info.batch_check.status == FAILED,
        "Score each molecule and candidate on its own; switch off dropout and batch normalisation.",
    ),
]
#: Named only for a change that would otherwise be accepted.
GATES: list[Cause[Pair]] = [
    Cause(
        "concentrated",
        "the gain sits in one cell, and rule.bias.gate is on.",
        lambda pair: pair.rule.bias.gate and pair.bias.verdict == "concentrated",
        "Apply the change to that kind of spectrum alone, or find out why the others do not gain.",
    ),
]
#: Likewise, and --allow-unverified lets these pass.
MISSING_CHECKS: list[Cause[Pair]] = [
    Cause(
        "unverified",
        "what the candidate was trained on is unknown.",
        lambda pair: pair.candidate.info.training_check.status == UNVERIFIED,
        "Evaluate it with pretrained=false if it learnt from the given training set alone. Otherwise give "
        "trained_on=FILE, and for a proposer structures_seen=FILE too. Or add --allow-unverified.",
    ),
    Cause(
        "unverified",
        "proposals gain in unlisted, and a run has no answers to the swapped queries there.",
        lambda pair: pair.rule.rule.by_mixture and pair.has_unchecked_proposals,
        "Evaluate both runs again. For a submission, export again and answer unlisted/test_swapped.parquet. "
        "Or add --allow-unverified.",
    ),
    Cause(
        "swapped_not_checked",
        "a run has no fresh answers for the swapped queries.",
        lambda pair: SWAPPED not in pair.evidence.blind or has_stale_swaps(pair.baseline, pair.candidate),
        "Answer test_swapped.parquet in both runs, or add --allow-unverified.",
    ),
]


def faults_against(pair: Pair, passes_rule: bool, allow_unverified: bool) -> list[Cause[Pair]]:
    if pair.evidence.identical:
        return []
    faults = [cause for cause in FAULTS if cause.applies(pair)]
    if faults or not passes_rule:
        return faults
    last = GATES if allow_unverified else GATES + MISSING_CHECKS
    return [cause for cause in last if cause.applies(pair)]
