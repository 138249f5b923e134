"""The decision rules, on paired differences alone. A ledger entry is verified by the rule that made it."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Self

from pydantic import Field, model_validator

from casmi_mlflow.runtime.settings import Settings
from casmi_mlflow.stats.bias import BiasSettings
from casmi_mlflow.stats.bootstrap import Estimate
from casmi_mlflow.stats.evidence import SWAPPED, Cause, Condition, Evidence
from casmi_mlflow.stats.protocol import Protocol
from casmi_mlflow.stats.ranks import ZERO

_SIGMAS, _BLIND_SHARE = 2, 0.2  # the protocol's


class RuleSettings(Settings):
    """The defaults of ``name`` and ``version`` are those of ledger entries that state neither."""

    name: str = "strata"
    version: int = 1
    sigmas: float = Field(gt=0)
    blind_share: float = Field(gt=0)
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
        looser = {
            f"rule.sigmas={self.sigmas:g} is under {_SIGMAS}": self.sigmas < _SIGMAS,
            f"rule.blind_share={self.blind_share:g} is over {_BLIND_SHARE}": self.blind_share > _BLIND_SHARE,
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
    """A change is accepted if all ``conditions`` hold. If not, those ``causes`` that apply say why."""

    name: str
    version: int
    conditions: Callable[[Evidence, RuleSettings], Iterator[Condition]]
    causes: Callable[[Protocol], list[Cause[Case]]]


NO_CHANGE: Cause[Case] = Cause(
    "no_change",
    "the rankings are identical. The feature is probably switched off, or never reached.",
    lambda case: case.evidence.identical,
)
NOISE: Cause[Case] = Cause(
    "noise", "the difference cannot be told from noise.", lambda case: case.evidence.seed_alone
)
REGRESSION: Cause[Case] = Cause(
    "regression",
    "a stratum is worse by more than noise.",
    lambda case: any(map(case.settings.is_loss, case.evidence.strata.values())),
)
POOL_FITTING: Cause[Case] = Cause(
    "pool_fitting",
    "a baseline that never sees the spectrum gains too, so the gain comes from the pool or a prior.",
    lambda case: not case.fails(1) and case.fails(3),
)
GUARD_INCONCLUSIVE: Cause[Case] = Cause(
    "guard_inconclusive",
    "the deciding stratum gains, but a guard stratum is down, within noise.",
    lambda case: not case.fails(1) and _a_guard_dips(case),
)


def _a_guard_dips(case: Case) -> bool:
    guards = case.evidence.guards.values()
    return any(change.value < -ZERO and not case.settings.is_loss(change) for change in guards)


def _gains_alone(stratum: str, case: Case) -> bool:
    return case.gaining_strata == [stratum]


def _strata_causes(protocol: Protocol) -> list[Cause[Case]]:
    fitting = [
        Cause(guard.fitting, guard.fitting_text, partial(_gains_alone, guard.name))
        for guard in protocol.guards
        if guard.fitting
    ]
    return [REGRESSION, POOL_FITTING, *fitting, GUARD_INCONCLUSIVE]


def _strata_conditions(evidence: Evidence, settings: RuleSettings) -> Iterator[Condition]:
    gain = evidence.deciding
    bar = f"{settings.sigmas:g} s.e. = {settings.sigmas * gain.se:.4f}"
    text = f"{evidence.protocol.deciding}: D = {gain.value:+.4f}, and must exceed {bar}"
    yield Condition(1, settings.is_gain(gain), text)
    for name, change in evidence.guards.items():
        text = f"{name}: D = {change.value:+.4f} (s.e. {change.se:.4f}), and must not be negative"
        yield Condition(2, change.value >= -ZERO, text)
    if gain.value > ZERO:
        yield from (_blind_condition(name, evidence, settings) for name in evidence.blind)


def _blind_condition(name: str, evidence: Evidence, settings: RuleSettings) -> Condition:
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
        return Condition(3, settings.is_gain(beyond), text)
    return Condition(3, False, text)


RULES = {(rule.name, rule.version): rule for rule in [Rule("strata", 1, _strata_conditions, _strata_causes)]}


def apply_rule(evidence: Evidence, settings: RuleSettings) -> tuple[list[Condition], list[Cause[Case]]]:
    """Each condition with its numbers, and the causes of a rejection: none means accept."""
    case = Case(evidence, settings, list(settings.rule.conditions(evidence, settings)))
    for overriding in (NO_CHANGE, NOISE):
        if overriding.applies(case):
            return case.conditions, [overriding]
    if all(condition.holds for condition in case.conditions):
        return case.conditions, []
    causes = [cause for cause in settings.rule.causes(evidence.protocol) if cause.applies(case)]
    return case.conditions, causes or [NOISE]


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
