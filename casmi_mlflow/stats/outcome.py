"""What a rule's checks come to: the causes of a rejection, and the outcome, which changes no acceptance."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import partial
from itertools import takewhile
from typing import Generic, TypeVar

from casmi_mlflow.stats.mixture import PROPOSALS
from casmi_mlflow.stats.protocol import KNOWN, NOVEL, Protocol
from casmi_mlflow.stats.ranks import ZERO
from casmi_mlflow.stats.rule import (
    DEPLOYMENT_RULE,
    NO_WORSE_RULE,
    PEER_SHARE,
    Evidence,
    Finding,
    RuleSettings,
    lifts_the_peers,
    proposals_are_blind,
    with_proposal_credit,
)

BETTER, NO_WORSE, UNDECIDED, NO_GAIN = "better", "no_worse", "undecided", "no_gain"
WORSE, NOT_TRUSTED = "worse", "not_trusted"
_OF_A_RUN = {"contaminated", "batch_dependent", "unverified", "swapped_not_checked"}
_OF_A_CONTROL = {"pool_fitting", "selection_fitting"}
_SHARE_STEPS = 100
T = TypeVar("T")


@dataclass(frozen=True)
class Cause(Generic[T]):
    """A reason to reject a change: its name in the ledger, what it means, when it applies, and what to do."""

    name: str
    text: str
    applies: Callable[[T], bool]
    advice: str = ""

    @property
    def sentence(self) -> str:
        return self.text[0].upper() + self.text[1:]


@dataclass(frozen=True)
class Case:
    """A change together with what its rule's checks found. The causes of a rejection are judged on it."""

    evidence: Evidence
    settings: RuleSettings
    findings: list[Finding]

    def failed(self, *checks: str) -> bool:
        return any(finding.check.name in checks and not finding.holds for finding in self.findings)


def apply_rule(evidence: Evidence, settings: RuleSettings) -> tuple[list[Finding], list[Cause[Case]]]:
    """Return what the checks found, and the causes of a rejection. No cause means that it is accepted."""
    evidence, rule = with_proposal_credit(evidence, settings), settings.rule
    findings = [Finding(check, *one) for check in rule.checks for one in check.results(evidence, settings)]
    if all(finding.holds for finding in findings):
        return findings, []
    case = Case(evidence, settings, findings)
    for standing_alone in (NO_CHANGE, NOISE):
        if standing_alone.applies(case):
            return findings, [standing_alone]
    possible = causes_of(settings.name, evidence.protocol)
    return findings, [cause for cause in possible if cause.applies(case)] or [NOISE]


def reasons_against(evidence: Evidence, settings: RuleSettings) -> list[str]:
    """Name the causes for which the rule rejects a change."""
    return [cause.name for cause in apply_rule(evidence, settings)[1]]


def causes_of(rule: str, protocol: Protocol) -> list[Cause[Case]]:
    """List the causes that can be named together when this rule rejects a change."""
    if rule == NO_WORSE_RULE:
        return [REGRESSION, HIDDEN_LOSS, MAY_BE_WORSE]
    if rule == DEPLOYMENT_RULE:
        return [WORSE_MIXTURE, POOL_FITTING, BLIND_PROPOSALS, SELECTION_FITTING, KNOWN_OUTWEIGHS_NOVEL]
    advice = "Train or tune on spectra more like the test's. `casmi transfer` shows the instrument's part."
    fitting = [
        Cause(guard.fitting, guard.fitting_text, partial(_gains_alone, guard.name), advice)
        for guard in protocol.guards
        if guard.fitting
    ]
    return [REGRESSION, POOL_FITTING, SELECTION_FITTING, *fitting, HARMS_KNOWN, GUARD_INCONCLUSIVE]


def known_share_range(evidence: Evidence, settings: RuleSettings) -> tuple[float, float] | None:
    """Find how far the known share can move, in whole percent, before the rule decides otherwise."""
    if not (evidence.scenarios and evidence.shares and evidence.scenarios.has_known):
        return None
    shares, rejected = evidence.shares, bool(reasons_against(evidence, settings))

    def stands(fraction: float) -> bool:
        moved = replace(evidence, shares=shares.with_known(fraction))
        return bool(reasons_against(moved, settings)) == rejected

    assumed = shares.fractions()[KNOWN]
    steps = [step / _SHARE_STEPS for step in range(_SHARE_STEPS + 1)]
    below = takewhile(stands, (step for step in reversed(steps) if step < assumed))
    above = takewhile(stands, (step for step in steps if step > assumed))
    return min(below, default=assumed), max(above, default=assumed)


def outcome_of(evidence: Evidence, rule: RuleSettings, reasons: Collection[str], are_valid: bool) -> str:
    """``reasons`` names the causes of rejection. ``are_valid`` says that the runs would bar no acceptance."""
    if not reasons:
        return NO_WORSE if rule.name == NO_WORSE_RULE else BETTER
    reasons, decisive = set(reasons), rule.decisive(evidence)
    is_partly_real = evidence.peers and evidence.peers.share_beyond_selection >= PEER_SHARE
    if are_valid and reasons == {"selection_fitting"} and is_partly_real:
        return UNDECIDED
    if are_valid and undoes_selection(evidence, rule):
        return UNDECIDED
    is_luck = evidence.seed_alone and rule.is_gain(decisive) and rule.name != NO_WORSE_RULE
    if is_luck or reasons & (_OF_A_RUN | _OF_A_CONTROL):
        return NOT_TRUSTED
    if has_loss(evidence, rule) or "harms_known" in reasons:
        return WORSE
    no_worse = rule.model_copy(update={"name": NO_WORSE_RULE, "version": 1})
    if are_valid and not reasons_against(evidence, no_worse) and rule.name != NO_WORSE_RULE:
        return NO_WORSE
    return UNDECIDED if decisive.value + rule.sigmas * decisive.se >= rule.margin else NO_GAIN


def has_loss(evidence: Evidence, rule: RuleSettings) -> bool:
    if rule.rule.by_mixture:
        return rule.is_loss(evidence.mixture)
    return any(rule.is_loss(change) for change in (*evidence.strata.values(), evidence.listed) if change)


def undoes_selection(evidence: Evidence, rule: RuleSettings) -> bool:
    """Tell whether this loss in reverse would be `selection_fitting`, as when a prior is taken out."""
    if not (rule.rule.checks_selection and (peers := evidence.peers) and has_loss(evidence, rule)):
        return False
    novel = [evidence.scenarios.estimate(NOVEL)] if evidence.scenarios else []
    reverse = replace(peers, whole=-peers.whole, among_peers=-peers.among_peers, stand_in=-peers.stand_in)
    return any(map(rule.is_loss, [evidence.deciding, *novel])) and lifts_the_peers(reverse, rule)


NO_CHANGE: Cause[Case] = Cause(
    "no_change",
    "this rule asks for a gain, and no rank has moved.",
    lambda case: case.failed("rankings"),
    "For a refactor, add rule=no_worse. Otherwise see with --details whether your change is in the run.",
)
NOISE: Cause[Case] = Cause(
    "noise",
    "the difference cannot be told from noise.",
    lambda case: case.failed("method"),
    "Keep the old run for now, and judge this together with your next change: small gains add up.",
)
REGRESSION: Cause[Case] = Cause(
    "regression",
    "it scores lower, by more than noise, on at least one group of molecules.",
    lambda case: any(map(case.settings.is_loss, case.evidence.strata.values())),
    "Keep the old run, or mend the loss. The report shows the molecules that lost most.",
)
POOL_FITTING: Cause[Case] = Cause(
    "pool_fitting",
    "too much of the gain needs no spectrum. It comes from the lists of candidates, or from "
    "favouring some structures.",
    lambda case: not case.failed("gain") and case.failed("blind", "database"),
    "Give both runs the same candidates. Take out what ignores the spectrum, or let it only "
    "break ties (scorer=tie_break).",
)
SELECTION_FITTING: Cause[Case] = Cause(
    "selection_fitting",
    "it favours structures that resemble the test molecules, right or wrong. Every test molecule is a "
    "purchasable standard, and real unknowns are not.",
    lambda case: case.failed("peers"),
    "If it uses a list of standards or likeness to the training set, evaluate it without. Otherwise score "
    "both runs on identified unknowns of your own, with `casmi benchmark test=FILE`.",
)
BLIND_PROPOSALS: Cause[Case] = Cause(
    "pool_fitting",
    "the structures that it proposes gain as much with another molecule's spectrum, so that "
    "gain counts as 0.",
    lambda case: case.failed("gain") and _rests_on_blind_proposals(case),
    "Let the peaks choose what is proposed. If the generator has learnt a database, give "
    "structures_seen=FILE.",
)
GUARD_INCONCLUSIVE: Cause[Case] = Cause(
    "guard_inconclusive",
    "it gains, but is slightly down on another group of molecules, which may be noise.",
    lambda case: not case.failed("gain") and _a_guard_dips(case),
    "Judge it together with your next change.",
)
HARMS_KNOWN: Cause[Case] = Cause(
    "harms_known",
    "its gain is bought with a larger loss on molecules that have library spectra.",
    lambda case: case.failed("known") and not case.failed("gain", "guards", "blind"),
    "Let a good library hit keep its place, for example by adding scorer=library as a part of a fusion.",
)
MAY_BE_WORSE: Cause[Case] = Cause(
    "may_be_worse",
    "a loss as large as rule.margin cannot be ruled out.",
    lambda case: case.failed("margin") and not REGRESSION.applies(case),
    "Keep the old run, or find out why ranks moved: the report shows the molecules that lost most.",
)
HIDDEN_LOSS = replace(
    POOL_FITTING,
    text="a ranking that uses no spectrum gains more than it does, so shorter lists of candidates or a "
    "liking for some structures may be hiding a loss.",
)
WORSE_MIXTURE = replace(
    REGRESSION,
    text="it scores lower on a whole sample, by more than noise.",
    applies=lambda case: case.settings.is_loss(case.evidence.mixture),
)
KNOWN_OUTWEIGHS_NOVEL = replace(
    HARMS_KNOWN, applies=lambda case: case.failed("gain") and _trades_known_for_novel(case)
)


def _trades_known_for_novel(case: Case) -> bool:
    scenarios, settings = case.evidence.scenarios, case.settings
    if scenarios is None or not scenarios.has_known or case.evidence.mixture.value >= 0:
        return False
    return settings.is_gain(scenarios.estimate(NOVEL)) and settings.is_loss(scenarios.estimate(KNOWN))


def _rests_on_blind_proposals(case: Case) -> bool:
    scenarios = case.evidence.scenarios
    if scenarios is None or not proposals_are_blind(scenarios, case.settings):
        return False
    return case.settings.is_gain(scenarios.estimate(PROPOSALS))


def _a_guard_dips(case: Case) -> bool:
    guards = case.evidence.guards.values()
    return any(change.value < -ZERO and not case.settings.is_loss(change) for change in guards)


def _gains_alone(stratum: str, case: Case) -> bool:
    gaining = [name for name, change in case.evidence.strata.items() if case.settings.is_gain(change)]
    return gaining == [stratum]
