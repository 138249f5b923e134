"""Causes of rejection that lie in how a run was made, whatever its numbers. They hold under every rule."""

from dataclasses import dataclass

from casmi_mlflow.comparison.differences import has_stale_swaps
from casmi_mlflow.evaluation.validation.checks import TOO_GOOD
from casmi_mlflow.evaluation.value import CONTAMINATED, FAILED, UNVERIFIED, Evaluation
from casmi_mlflow.stats.cells import Bias
from casmi_mlflow.stats.mixture import PROPOSALS
from casmi_mlflow.stats.outcome import Cause
from casmi_mlflow.stats.ranks import ZERO
from casmi_mlflow.stats.rule import SWAPPED, Evidence, RuleSettings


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
        "the new run was trained on test molecules, or on close relatives of them.",
        lambda pair: pair.candidate.info.training_check.status == CONTAMINATED,
        "Retrain it on `casmi export`, or evaluate both runs with strata.avoid=FILE of its structures.",
    ),
    Cause(
        "batch_dependent",
        "the new run's scores change with the order of the candidates, or with what else it is asked.",
        lambda pair: pair.candidate.info.batch_check.status == FAILED,
        "Score each molecule and candidate on its own; switch off dropout and batch normalisation.",
    ),
]
#: Named only for a change that would otherwise be accepted.
GATES: list[Cause[Pair]] = [
    Cause(
        "concentrated",
        "the gain sits in one kind of spectrum, and rule.bias.gate is on.",
        lambda pair: pair.rule.bias.gate and pair.bias.verdict == "concentrated",
        "Apply the change to that kind of spectrum alone, or find out why the others do not gain.",
    ),
]
#: Likewise, and --allow-unverified lets these pass.
MISSING_CHECKS: list[Cause[Pair]] = [
    Cause(
        "unverified",
        "what the new run was trained on is unknown, so it may have seen the test molecules.",
        lambda pair: pair.candidate.info.training_check.status == UNVERIFIED,
        "Evaluate it with pretrained=false if it learnt from the given training set alone. Otherwise give "
        "trained_on=FILE, and for a proposer structures_seen=FILE too. Or add --allow-unverified.",
    ),
    Cause(
        "unverified",
        "the structures that it proposes were not checked with another molecule's spectrum.",
        lambda pair: pair.rule.rule.by_mixture and pair.has_unchecked_proposals,
        "Evaluate both runs again. For a submission, export again and answer unlisted/test_swapped.parquet. "
        "Or add --allow-unverified.",
    ),
    Cause(
        "swapped_not_checked",
        "the gain was not checked with another molecule's spectrum: a run has no fresh answers for those.",
        lambda pair: SWAPPED not in pair.evidence.blind or has_stale_swaps(pair.baseline, pair.candidate),
        "Answer test_swapped.parquet in both runs, or add --allow-unverified.",
    ),
]
#: Only the words of a verdict use this. A leak can set off any control, so it is told first.
LEAK: Cause[Pair] = Cause(
    "unverified",
    "the new run scores too well to be believed, so it has probably seen the test molecules.",
    lambda pair: (pair.candidate.info.training_check.why or "").startswith(TOO_GOOD),
    "Take out what it knows from outside its training set, such as a checkpoint made from the whole "
    "library. If there is nothing, add --allow-unverified.",
)


def faults_against(pair: Pair, passes_rule: bool, allow_unverified: bool) -> list[Cause[Pair]]:
    if pair.evidence.identical and not passes_rule:
        return []
    faults = [cause for cause in FAULTS if cause.applies(pair)]
    if faults or not passes_rule or pair.evidence.identical:
        return faults
    last = GATES if allow_unverified else GATES + MISSING_CHECKS
    return [cause for cause in last if cause.applies(pair)]
