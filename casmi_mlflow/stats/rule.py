"""The three-stratum decision rule, on paired differences alone."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from pydantic import Field

from casmi_mlflow.runtime.settings import Settings
from casmi_mlflow.stats.bias import BiasSettings
from casmi_mlflow.stats.bootstrap import Estimate
from casmi_mlflow.stats.ranks import ZERO

DECIDING = "s_np_tims"
GUARDS = {"s_tims": "instrument_fitting", "s_np": "chemistry_fitting"}
STRATA = ("s_tims", "s_np", DECIDING)
SWAPPED = "swapped"
_SIGMAS, _BLIND_SHARE = 2, 0.2  # the protocol's


class RuleSettings(Settings):
    sigmas: float = Field(gt=0)
    blind_share: float = Field(gt=0)
    bias: BiasSettings

    def shortfalls(self) -> list[str]:
        """Where this rule accepts more than the protocol's."""
        looser = {
            f"rule.sigmas={self.sigmas:g} is under {_SIGMAS}": self.sigmas < _SIGMAS,
            f"rule.blind_share={self.blind_share:g} is over {_BLIND_SHARE}": self.blind_share > _BLIND_SHARE,
        }
        return [text for text, applies in looser.items() if applies]


@dataclass(frozen=True)
class Condition:
    number: int
    holds: bool
    text: str


@dataclass(frozen=True)
class Evidence:
    """Candidate minus baseline: per stratum, and for each blind baseline in the deciding stratum.

    ``beyond_swapped`` is the model's difference minus that of ``swapped``, if ``swapped`` was run.
    """

    strata: Mapping[str, Estimate]
    blind: Mapping[str, Estimate]
    beyond_swapped: Estimate | None
    identical: bool = False
    tie_break: bool = False
    seed_alone: bool = False


def decide(evidence: Evidence, rule: RuleSettings) -> tuple[list[Condition], list[str]]:
    """Each condition with its numbers, and the causes of a rejection: none means accept."""

    def gain(found: Estimate) -> bool:
        return found.value > rule.sigmas * found.se + ZERO

    def loss(found: Estimate) -> bool:
        return found.value < -rule.sigmas * found.se - ZERO

    main, guards = evidence.strata[DECIDING], {name: evidence.strata[name] for name in GUARDS}
    bar = f"{rule.sigmas:g} s.e. = {rule.sigmas * main.se:.4f}"
    conditions = [Condition(1, gain(main), f"{DECIDING}: D = {main.value:+.4f}, and must exceed {bar}")]
    for name, found in guards.items():
        text = f"{name}: D = {found.value:+.4f} (s.e. {found.se:.4f}), and must not be negative"
        conditions.append(Condition(2, found.value >= -ZERO, text))
    for name, found in evidence.blind.items() if main.value > ZERO else ():
        holds = found.value < rule.blind_share * main.value
        text = (
            f"{name}: D = {found.value:+.4f} is {found.value / main.value:.0%} of the model's, "
            f"and must be under {rule.blind_share:.0%}"
        )
        if not holds and evidence.tie_break:
            holds, text = True, f"{text}; waived, as the change only breaks ties"
        elif not holds and name == SWAPPED and (beyond := evidence.beyond_swapped):
            holds = gain(beyond)
            text += f", or leave a gain beyond it: {beyond.value:+.4f} (s.e. {beyond.se:.4f})"
        conditions.append(Condition(3, holds, text))

    if evidence.identical:
        return conditions, ["no_change"]
    if evidence.seed_alone:
        return conditions, ["noise"]
    if all(condition.holds for condition in conditions):
        return conditions, []
    gains = [name for name, found in evidence.strata.items() if gain(found)]
    applies = {
        "regression": any(map(loss, evidence.strata.values())),
        "pool_fitting": gain(main) and not all(c.holds for c in conditions if c.number == 3),
        **{cause: gains == [name] for name, cause in GUARDS.items()},
        "guard_inconclusive": gain(main) and any(g.value < -ZERO and not loss(g) for g in guards.values()),
    }
    return conditions, [cause for cause, found in applies.items() if found] or ["noise"]


def false_acceptance(looks: int, sigmas: float) -> float:
    """The chance that at least one of so many independent useless changes clears the bar.

    >>> round(false_acceptance(7, 2.0), 3)
    0.149
    """
    return 1 - (1 - math.erfc(sigmas / math.sqrt(2)) / 2) ** looks
