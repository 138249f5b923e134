"""The decision rules, on paired differences alone. A ledger entry is verified by the rule that made it."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import takewhile
from typing import Self

from pydantic import Field, model_validator

from casmi_mlflow.runtime.settings import Settings
from casmi_mlflow.stats.bootstrap import Estimate
from casmi_mlflow.stats.cells import BiasSettings
from casmi_mlflow.stats.evidence import SWAPPED, Cause, Condition, Evidence
from casmi_mlflow.stats.mixture import PROPOSALS, SWAPPED_PROPOSALS, ScenarioMeans, Shares
from casmi_mlflow.stats.protocol import KNOWN, NOVEL, Protocol
from casmi_mlflow.stats.ranks import ZERO

STRATA_RULE, DEPLOYMENT_RULE = "strata", "deployment"
_SIGMAS, _SWAPPED_SHARE = 2, 0.4  # the protocol's
_SHARE_STEPS = 100
_PEER_SHARE = 0.25  # of a gain, that must remain against the peers alone


class RuleSettings(Settings):
    """The defaults serve ledger entries that lack these fields.

    Without ``shares`` or ``unlisted_discount``, the baseline's count.
    """

    name: str = STRATA_RULE
    version: int = 1
    sigmas: float = Field(gt=0)
    blind_share: float = Field(gt=0)
    swapped_share: float = Field(default=_SWAPPED_SHARE, gt=0)
    shares: Shares | None = None
    unlisted_discount: float | None = Field(default=None, ge=0, le=1)
    bias: BiasSettings

    @model_validator(mode="after")
    def _is_a_rule(self) -> Self:
        if (self.name, self.version) not in RULES:
            known = ", ".join(f"{name} {version}" for name, version in RULES)
            raise ValueError(f"there is no rule {self.name} of version {self.version}. The rules are {known}")
        return self

    @property
    def rule(self) -> "Rule":
        return RULES[self.name, self.version]

    def is_gain(self, change: Estimate) -> bool:
        return change.value > self.sigmas * change.se + ZERO

    def is_loss(self, change: Estimate) -> bool:
        return change.value < -self.sigmas * change.se - ZERO

    def shortfalls(self) -> list[str]:
        """Where this rule accepts more than the protocol's."""
        superseded = (self.name, self.version + 1) in RULES
        return [
            *self.looser_settings(),
            *([f"rule.version={self.version} is superseded"] if superseded else []),
        ]

    def looser_settings(self) -> list[str]:
        blind_share = self.rule.blind_share
        looser = {
            f"rule.sigmas={self.sigmas:g} is under {_SIGMAS}": self.sigmas < _SIGMAS,
            f"rule.blind_share={self.blind_share:g} is over {blind_share}": self.blind_share > blind_share,
            f"rule.swapped_share={self.swapped_share:g} is over {_SWAPPED_SHARE}": self.swapped_share
            > _SWAPPED_SHARE,
        }
        return [text for text, applies in looser.items() if applies]


@dataclass(frozen=True)
class Case:
    """A change with its rule's conditions worked out: what a cause is judged on."""

    evidence: Evidence
    settings: RuleSettings
    conditions: list[Condition]

    def fails(self, number: int) -> bool:
        return not all(condition.holds for condition in self.conditions if condition.number == number)

    @property
    def gaining_strata(self) -> list[str]:
        return [name for name, change in self.evidence.strata.items() if self.settings.is_gain(change)]


@dataclass(frozen=True)
class Rule:
    """A change is accepted if all ``conditions`` hold. If not, those ``causes`` that apply say why.

    ``blind_share`` is the protocol's value of that setting, and ``by_mixture`` says which number decides.
    """

    name: str
    version: int
    conditions: Callable[[Evidence, RuleSettings], Iterator[Condition]]
    causes: Callable[[Protocol], list[Cause[Case]]]
    blind_share: float
    by_mixture: bool = False
    #: Whether it checks peers and proposals, and discounts those.
    checks_selection: bool = False


NO_CHANGE: Cause[Case] = Cause(
    "no_change",
    "the rankings are identical. The feature is probably switched off, or never reached.",
    lambda case: case.evidence.identical,
    "Check under what differs that your change is there, and that its code runs.",
)
NOISE: Cause[Case] = Cause(
    "noise",
    "the difference cannot be told from noise.",
    lambda case: case.evidence.seed_alone,
    "Keep the baseline. Small gains can be judged together, as one change.",
)
REGRESSION: Cause[Case] = Cause(
    "regression",
    "a stratum is worse by more than noise.",
    lambda case: any(map(case.settings.is_loss, case.evidence.strata.values())),
    "The report shows the cells and molecules that lost most. Mend those, or keep the baseline.",
)
POOL_FITTING: Cause[Case] = Cause(
    "pool_fitting",
    "a baseline that never sees the spectrum gains too, so the gain comes from the pool or a prior.",
    lambda case: not case.fails(1) and case.fails(3),
    "Compare on one pool, and take the prior out or let it only break ties (scorer=tie_break).",
)
SELECTION_FITTING: Cause[Case] = Cause(
    "selection_fitting",
    "the change favours structures that look like held-out standards, right or wrong. Real unknowns do not.",
    lambda case: case.fails(5),
    "Test the change without what it knows of standards or of the training set, or on new spectra with "
    "`casmi benchmark`.",
)
BLIND_PROPOSALS: Cause[Case] = Cause(
    "pool_fitting",
    "the proposals gain as well with another molecule's peaks, so their gain comes from the database or a "
    "prior, and counts as 0.",
    lambda case: case.fails(1) and _rests_on_blind_proposals(case),
    "Let the peaks choose what is proposed. If the generator has learnt a database, give "
    "structures_seen=FILE.",
)
GUARD_INCONCLUSIVE: Cause[Case] = Cause(
    "guard_inconclusive",
    "the deciding stratum gains, but a guard stratum is down, within noise.",
    lambda case: not case.fails(1) and _a_guard_dips(case),
    "Enlarge that guard (strata.NAME.size) and evaluate both runs again.",
)
HARMS_KNOWN: Cause[Case] = Cause(
    "harms_known",
    "the gain on novel molecules is bought with a larger loss on those that have library spectra.",
    lambda case: case.fails(4) and not any(map(case.fails, (1, 2, 3))),
    "Let a good library hit keep its place, for example by adding scorer=library as a part of a fusion.",
)
WORSE_MIXTURE = replace(
    REGRESSION,
    text="the mixture is worse by more than noise.",
    applies=lambda case: case.settings.is_loss(case.evidence.mixture),
)
KNOWN_OUTWEIGHS_NOVEL = replace(
    HARMS_KNOWN, applies=lambda case: case.fails(1) and _trades_known_for_novel(case)
)


def _trades_known_for_novel(case: Case) -> bool:
    scenarios, settings = case.evidence.scenarios, case.settings
    if scenarios is None or not scenarios.has_known or case.evidence.mixture.value >= 0:
        return False
    return settings.is_gain(scenarios.estimate(NOVEL)) and settings.is_loss(scenarios.estimate(KNOWN))


def _rests_on_blind_proposals(case: Case) -> bool:
    scenarios = case.evidence.scenarios
    if scenarios is None or not is_blind(scenarios, case.settings):
        return False
    return case.settings.is_gain(scenarios.estimate(PROPOSALS))


def is_blind(scenarios: ScenarioMeans, settings: RuleSettings) -> bool:
    """Whether proposals gain in `unlisted`, but too much of that remains with swapped peaks."""
    if not settings.rule.checks_selection or (beyond := scenarios.beyond_swapped) is None:
        return False
    gain, swapped = scenarios.means[PROPOSALS], scenarios.means[SWAPPED_PROPOSALS]
    return bool(gain > ZERO and not (swapped < settings.swapped_share * gain and settings.is_gain(beyond)))


def as_counted(evidence: Evidence, settings: RuleSettings) -> Evidence:
    """With a mixture in which proposals have the credit that this rule gives them."""
    if evidence.scenarios is None:
        return evidence
    credit = 1.0
    if is_blind(evidence.scenarios, settings):
        credit = 0.0
    elif settings.rule.checks_selection:
        credit = evidence.discount if settings.unlisted_discount is None else settings.unlisted_discount
    return replace(evidence, scenarios=replace(evidence.scenarios, credit=credit))


def _a_guard_dips(case: Case) -> bool:
    guards = case.evidence.guards.values()
    return any(change.value < -ZERO and not case.settings.is_loss(change) for change in guards)


def _gains_alone(stratum: str, case: Case) -> bool:
    return case.gaining_strata == [stratum]


def _strata_causes(protocol: Protocol) -> list[Cause[Case]]:
    advice = (
        f"Train or tune on data more like {protocol.deciding}. `casmi transfer` shows the instrument's part."
    )
    fitting = [
        Cause(guard.fitting, guard.fitting_text, partial(_gains_alone, guard.name), advice)
        for guard in protocol.guards
        if guard.fitting
    ]
    return [REGRESSION, POOL_FITTING, SELECTION_FITTING, *fitting, HARMS_KNOWN, GUARD_INCONCLUSIVE]


def _deployment_causes(_protocol: Protocol) -> list[Cause[Case]]:
    return [WORSE_MIXTURE, POOL_FITTING, BLIND_PROPOSALS, SELECTION_FITTING, KNOWN_OUTWEIGHS_NOVEL]


def _strata_1(
    evidence: Evidence, settings: RuleSettings, swapped_cap: float = math.inf
) -> Iterator[Condition]:
    gain = evidence.deciding
    bar = f"{settings.sigmas:g} s.e. = {settings.sigmas * gain.se:.4f}"
    text = f"{evidence.protocol.deciding}: D = {gain.value:+.4f}, and must exceed {bar}"
    yield Condition(1, settings.is_gain(gain), text)
    for name, change in evidence.guards.items():
        text = f"{name}: D = {change.value:+.4f} (s.e. {change.se:.4f}), and must not be negative"
        yield Condition(2, change.value >= -ZERO, text)
    if gain.value > ZERO:
        yield from (_blind_condition(name, evidence, settings, swapped_cap) for name in evidence.blind)


def _strata_2(evidence: Evidence, settings: RuleSettings) -> Iterator[Condition]:
    yield from _strata_1(evidence, settings, settings.swapped_share)
    if evidence.scenarios and evidence.shares and evidence.scenarios.has_known:
        shares = evidence.shares.fractions()
        known, novel = evidence.scenarios.means[KNOWN], evidence.deciding.value
        balance = shares[KNOWN] * known + shares[NOVEL] * novel
        text = (
            f"known: {shares[KNOWN]:.2f} x {known:+.4f} + {shares[NOVEL]:.2f} x {novel:+.4f} = "
            f"{balance:+.4f}, and must not be negative"
        )
        yield Condition(4, bool(balance >= -ZERO), text)


def _deployment_1(evidence: Evidence, settings: RuleSettings) -> Iterator[Condition]:
    """The conditions keep the numbers of their likes in the strata rule."""
    assert evidence.scenarios and evidence.shares
    gain = evidence.mixture
    bar = f"{settings.sigmas:g} s.e. = {settings.sigmas * gain.se:.4f}"
    yield Condition(1, settings.is_gain(gain), f"mixture: D = {gain.value:+.4f}, and must exceed {bar}")
    if gain.value <= ZERO:
        return
    novel_share = evidence.scenarios.weights(evidence.shares)[NOVEL]
    for name, moved in evidence.blind_in_novel.items():
        part = novel_share * moved / gain.value
        text = (
            f"{name}: D = {moved:+.4f} in novel accounts for {part:.0%} of the mixture's, and must be under "
            f"{settings.blind_share:.0%}"
        )
        yield Condition(3, bool(part < settings.blind_share), text)


def _strata_3(evidence: Evidence, settings: RuleSettings) -> Iterator[Condition]:
    yield from _strata_2(evidence, settings)
    yield from _peer_condition(evidence, settings)


def _deployment_2(evidence: Evidence, settings: RuleSettings) -> Iterator[Condition]:
    yield from _deployment_1(evidence, settings)
    yield from _peer_condition(evidence, settings)


def _peer_condition(evidence: Evidence, settings: RuleSettings) -> Iterator[Condition]:
    peers, novel = evidence.peers, [evidence.scenarios.estimate(NOVEL)] if evidence.scenarios else []
    if peers is None or not any(map(settings.is_gain, [evidence.deciding, *novel])):
        return
    vanishes = peers.among_peers.value < _PEER_SHARE * peers.whole.value
    text = (
        f"peers: against them alone D = {peers.among_peers.value:+.4f}, and must reach {_PEER_SHARE:.0%} of "
        f"{peers.whole.value:+.4f}, unless they gain nothing themselves: {peers.stand_in.value:+.4f} (s.e. "
        f"{peers.stand_in.se:.4f})"
    )
    yield Condition(5, not (vanishes and settings.is_gain(peers.stand_in)), text)


def _blind_condition(name: str, evidence: Evidence, settings: RuleSettings, swapped_cap: float) -> Condition:
    moved, gain = evidence.blind[name].value, evidence.deciding.value
    text = (
        f"{name}: D = {moved:+.4f} is {moved / gain:.0%} of the model's, and must be under "
        f"{settings.blind_share:.0%}"
    )
    if moved < settings.blind_share * gain:
        return Condition(3, True, text)
    if evidence.tie_break:
        return Condition(3, True, f"{text}; waived, as the change only breaks ties")
    if name == SWAPPED and (beyond := evidence.beyond_swapped):
        text += f", or leave a gain beyond it: {beyond.value:+.4f} (s.e. {beyond.se:.4f})"
        if math.isfinite(swapped_cap):
            text += f" and be under {swapped_cap:.0%}"
        return Condition(3, settings.is_gain(beyond) and moved <= swapped_cap * gain, text)
    return Condition(3, False, text)


RULES = {
    (rule.name, rule.version): rule
    for rule in (
        Rule(STRATA_RULE, 1, _strata_1, _strata_causes, blind_share=0.2),
        Rule(STRATA_RULE, 2, _strata_2, _strata_causes, blind_share=0.2),
        Rule(DEPLOYMENT_RULE, 1, _deployment_1, _deployment_causes, blind_share=0.4, by_mixture=True),
        Rule(STRATA_RULE, 3, _strata_3, _strata_causes, blind_share=0.2, checks_selection=True),
        Rule(
            DEPLOYMENT_RULE, 2, _deployment_2, _deployment_causes, 0.4, by_mixture=True, checks_selection=True
        ),
    )
}


def apply_rule(evidence: Evidence, settings: RuleSettings) -> tuple[list[Condition], list[Cause[Case]]]:
    """Each condition with its numbers, and the causes of a rejection: none means accept."""
    evidence = as_counted(evidence, settings)
    case = Case(evidence, settings, list(settings.rule.conditions(evidence, settings)))
    for overriding in (NO_CHANGE, NOISE):
        if overriding.applies(case):
            return case.conditions, [overriding]
    if all(condition.holds for condition in case.conditions):
        return case.conditions, []
    causes = [cause for cause in settings.rule.causes(evidence.protocol) if cause.applies(case)]
    return case.conditions, causes or [NOISE]


def known_share_range(evidence: Evidence, settings: RuleSettings) -> tuple[float, float] | None:
    """How far the known share can move, in whole percent, before the rule decides otherwise."""
    if not (evidence.scenarios and evidence.shares and evidence.scenarios.has_known):
        return None
    shares, rejected = evidence.shares, bool(apply_rule(evidence, settings)[1])

    def stands(fraction: float) -> bool:
        return (
            bool(apply_rule(replace(evidence, shares=shares.with_known(fraction)), settings)[1]) == rejected
        )

    given = shares.fractions()[KNOWN]
    steps = [step / _SHARE_STEPS for step in range(_SHARE_STEPS + 1)]
    below = takewhile(stands, (step for step in reversed(steps) if step < given))
    above = takewhile(stands, (step for step in steps if step > given))
    return min(below, default=given), max(above, default=given)


def decide(evidence: Evidence, rule: RuleSettings) -> tuple[list[Condition], list[str]]:
    """`apply_rule`, with the causes by name."""
    conditions, causes = apply_rule(evidence, rule)
    return conditions, [cause.name for cause in causes]


def false_acceptance(looks: int, sigmas: float) -> float:
    """The chance that at least one of so many independent useless changes clears the bar.

    >>> round(false_acceptance(7, 2.0), 3)
    0.149
    """
    return 1 - (1 - math.erfc(sigmas / math.sqrt(2)) / 2) ** looks
