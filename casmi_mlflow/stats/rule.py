"""The decision rules. Each is a list of named checks on paired differences, under four headings.

The ledger recomputes stored verdicts with these checks, so none may change its meaning. To change a rule,
give it a new check and a new version, and list the last one in `superseded_rules`.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import NamedTuple, Self

from pydantic import Field, model_validator

from casmi_mlflow.runtime.settings import Settings
from casmi_mlflow.stats.bootstrap import Estimate
from casmi_mlflow.stats.cells import BiasSettings
from casmi_mlflow.stats.mixture import DISCOUNT, PROPOSALS, SWAPPED_PROPOSALS, ScenarioMeans, Shares
from casmi_mlflow.stats.protocol import KNOWN, NOVEL, PROTOCOL, Protocol
from casmi_mlflow.stats.ranks import ZERO
from casmi_mlflow.stats.superseded_rules import SUPERSEDED

SWAPPED = "swapped"
STRATA_RULE, DEPLOYMENT_RULE, NO_WORSE_RULE = "strata", "deployment", "no_worse"
_SIGMAS, _BLIND_SHARE, _SWAPPED_SHARE, _MARGIN = 2, 0.2, 0.4, 0.02  # the protocol's
PEER_SHARE = 0.25  # of a gain, that must remain against the peers alone


@dataclass(frozen=True)
class PeerChanges:
    """Three differences in MRR, on the novel molecules that have a peer."""

    molecules: int
    #: Of the truth in its whole list.
    whole: Estimate
    #: Of the truth against its peers alone.
    among_peers: Estimate
    #: Of a peer in the truth's place, against the decoys that are no peers.
    stand_in: Estimate
    #: The first minus the third: the gain that owes nothing to how the truths were chosen.
    beyond_selection: Estimate | None = None

    @property
    def share_beyond_selection(self) -> float:
        return 1 - self.stand_in.value / self.whole.value if self.whole.value > 0 else 0.0


@dataclass(frozen=True)
class Evidence:
    """Candidate minus baseline: per stratum, and for each blind control in the deciding stratum.

    ``beyond_swapped`` is the model's difference minus that of ``swapped``, if ``swapped`` was run.
    ``blind_in_novel`` has each blind control's difference over the molecules of the scenarios.
    """

    strata: Mapping[str, Estimate]
    blind: Mapping[str, Estimate]
    beyond_swapped: Estimate | None
    identical: bool = False
    tie_break: bool = False
    seed_alone: bool = False
    protocol: Protocol = PROTOCOL
    scenarios: ScenarioMeans | None = None
    shares: Shares | None = None
    blind_in_novel: Mapping[str, float] = field(default_factory=dict)
    #: None where that check cannot be made.
    peers: PeerChanges | None = None
    #: The baseline's ``scenarios.unlisted_discount``.
    discount: float = DISCOUNT
    #: With `data.target`: how many deciding molecules the database lacks, and D on the others, if enough.
    outside_database: int = 0
    in_database: Estimate | None = None

    @property
    def mixture(self) -> Estimate:
        assert self.scenarios and self.shares
        return self.scenarios.mixture(self.shares)

    @property
    def listed(self) -> Estimate | None:
        """The share-weighted mean of `known` and `novel`, the molecules that a database lists."""
        if not (self.scenarios and self.shares and self.shares.known + self.shares.novel):
            return None
        return self.scenarios.mixture(self.shares.model_copy(update={"unlisted": 0.0}))

    @property
    def deciding(self) -> Estimate:
        return self.strata[self.protocol.deciding]

    @property
    def guards(self) -> dict[str, Estimate]:
        return {guard.name: self.strata[guard.name] for guard in self.protocol.guards}


class RuleSettings(Settings):
    """A rule with its thresholds. The defaults serve ledger entries that lack these fields.

    Without ``shares`` or ``unlisted_discount``, those of the baseline count.
    """

    name: str = STRATA_RULE
    version: int = 1
    sigmas: float = Field(gt=0)
    margin: float = Field(default=_MARGIN, gt=0)
    blind_share: float = Field(default=_BLIND_SHARE, gt=0)
    swapped_share: float = Field(default=_SWAPPED_SHARE, gt=0)
    shares: Shares | None = None
    unlisted_discount: float | None = Field(default=None, ge=0, le=1)
    bias: BiasSettings

    @model_validator(mode="after")
    def _is_a_rule(self) -> Self:
        if (self.name, self.version) not in RULES:
            known = ", ".join(f"{name} {version}" for name, version in sorted(RULES))
            raise ValueError(f"there is no rule {self.name} of version {self.version}. The rules are {known}")
        return self

    @property
    def rule(self) -> "Rule":
        return RULES[self.name, self.version]

    def decisive(self, evidence: Evidence) -> Estimate:
        return evidence.mixture if self.rule.by_mixture else evidence.deciding

    def is_gain(self, change: Estimate) -> bool:
        return change.value > self.sigmas * change.se + ZERO

    def is_loss(self, change: Estimate) -> bool:
        return change.value < -self.sigmas * change.se - ZERO

    def shortfalls(self) -> list[str]:
        """Say where these settings accept more than the protocol does."""
        superseded = [f"rule.version={self.version} is superseded"]
        return self.looser_settings() + (superseded if (self.name, self.version) in SUPERSEDED else [])

    def looser_settings(self) -> list[str]:
        looser = [f"rule.sigmas={self.sigmas:g} is under {_SIGMAS}"] if self.sigmas < _SIGMAS else []
        limits = {"blind_share": self.rule.blind_share, "swapped_share": _SWAPPED_SHARE}
        for name, limit in ({"margin": _MARGIN} if self.name == NO_WORSE_RULE else limits).items():
            if (share := getattr(self, name)) > limit:
                looser.append(f"rule.{name}={share:g} is over {limit}")
        return looser


def title_of(rule: str) -> str:
    """Name the rule whose champion this one goes by. `no_worse` has none of its own."""
    return STRATA_RULE if rule == NO_WORSE_RULE else rule


class Heading(StrEnum):
    VALID = "the runs are valid"  # `comparison/run_faults.py` adds what needs the runs themselves
    GAIN = "there is a gain"
    NO_HARM = "there is no harm"
    NO_CONTROL = "no control explains it"


#: For each thing that a check looked at, whether it holds and a sentence with its numbers.
Results = Iterator[tuple[bool, str]]


class Check(NamedTuple):
    """A check that yields no result was not made, and does not block."""

    heading: Heading
    name: str
    results: Callable[[Evidence, RuleSettings], Results]


class Finding(NamedTuple):
    check: Check
    holds: bool
    text: str


@dataclass(frozen=True)
class Rule:
    """A change is accepted if none of the ``checks`` fails."""

    checks: list[Check]
    #: The protocol's value of that setting.
    blind_share: float = _BLIND_SHARE
    #: Whether the mixture decides, in place of the deciding stratum.
    by_mixture: bool = False
    #: Whether it checks peers and proposals, and discounts the proposals.
    checks_selection: bool = True
    caps_swapped: bool = True


def with_proposal_credit(evidence: Evidence, settings: RuleSettings) -> Evidence:
    """Give proposals the weight in the mixture that this rule allows them."""
    if evidence.scenarios is None:
        return evidence
    credit = 1.0
    if proposals_are_blind(evidence.scenarios, settings):
        credit = 0.0
    elif settings.rule.checks_selection:
        credit = evidence.discount if settings.unlisted_discount is None else settings.unlisted_discount
    return replace(evidence, scenarios=replace(evidence.scenarios, credit=credit))


def false_acceptance(looks: int, sigmas: float) -> float:
    """Return the chance that at least one of so many independent useless changes clears the bar.

    >>> round(false_acceptance(7, 2.0), 3)
    0.149
    """
    return 1 - (1 - math.erfc(sigmas / math.sqrt(2)) / 2) ** looks


def _shown(change: Estimate) -> str:
    return f"{change.value:+.4f} (standard error {change.se:.4f})"


def _rankings_differ(evidence: Evidence, _: RuleSettings) -> Results:
    yield not evidence.identical, "the rankings must differ"


def _methods_differ(evidence: Evidence, _: RuleSettings) -> Results:
    yield not evidence.seed_alone, "the methods must differ in more than a seed"


def _gains(evidence: Evidence, settings: RuleSettings) -> Results:
    name = "mixture" if settings.rule.by_mixture else evidence.protocol.deciding
    gain = settings.decisive(evidence)
    bar = f"{settings.sigmas:g} standard errors = {settings.sigmas * gain.se:.4f}"
    yield settings.is_gain(gain), f"{name}: the difference is {gain.value:+.4f}, and must exceed {bar}"


def _guards_hold(evidence: Evidence, _: RuleSettings) -> Results:
    for name, change in evidence.guards.items():
        yield change.value >= -ZERO, f"{name}: the difference is {_shown(change)}, and must not be negative"


def _no_guard_loses(evidence: Evidence, settings: RuleSettings) -> Results:
    for name, change in evidence.guards.items():
        text = f"{name}: the difference is {_shown(change)}, and must be no loss beyond noise"
        yield not settings.is_loss(change), text


def _is_within_margin(evidence: Evidence, settings: RuleSettings) -> Results:
    has_known = evidence.scenarios and evidence.scenarios.has_known
    listed = "with and without library spectra" if has_known else "on all molecules without library spectra"
    for where, change in (("on the test molecules", evidence.deciding), (listed, evidence.listed)):
        if change is not None:
            lowest = change.value - settings.sigmas * change.se
            yield lowest > -settings.margin, f"as low as {lowest:+.3f} {where}"


def _no_control_hides_a_loss(evidence: Evidence, settings: RuleSettings) -> Results:
    """A thinner pool or a new prior lifts every score, and could make up for a method that was broken."""
    for name, moved in evidence.blind.items():
        rest = evidence.deciding.value - moved.value
        text = f"{name}: if {moved.value:+.4f} is a gain, the rest ({rest:+.4f}) must be within rule.margin"
        yield not settings.is_gain(moved) or rest > -settings.margin, text


def _outweighs_known(evidence: Evidence, _: RuleSettings) -> Results:
    if evidence.scenarios and evidence.shares and evidence.scenarios.has_known:
        shares = evidence.shares.fractions()
        known, novel = evidence.scenarios.means[KNOWN], evidence.deciding.value
        balance = shares[KNOWN] * known + shares[NOVEL] * novel
        terms = f"{shares[KNOWN]:.2f} x {known:+.4f} + {shares[NOVEL]:.2f} x {novel:+.4f}"
        yield bool(balance >= -ZERO), f"known: {terms} = {balance:+.4f}, and must not be negative"


def _headroom(control: float, gain: float, share: float) -> float:
    """Return how far a control stays under a share of the gain. If it does not, it gains too."""
    return float(share * gain - control)


def _beats_blind(evidence: Evidence, settings: RuleSettings) -> Results:
    if (gain := evidence.deciding.value) <= ZERO:
        return
    limit = f"and must be under {settings.blind_share:.0%}"
    for name, (moved, *_) in evidence.blind.items():
        holds = _headroom(moved, gain, settings.blind_share) > 0
        text = f"{name}: its difference of {moved:+.4f} is {moved / gain:.0%} of the scorer's, {limit}"
        if not holds and evidence.tie_break:
            holds, text = True, f"{text}; waived, as the change only breaks ties"
        elif not holds and name == SWAPPED and (beyond := evidence.beyond_swapped):
            # Honest changes move swapped too, so it alone may reach a larger share.
            holds = settings.is_gain(beyond)
            text += f", or leave a gain beyond it: {_shown(beyond)}"
            if settings.rule.caps_swapped:
                holds = holds and _headroom(moved, gain, settings.swapped_share) >= 0
                text += f" and be under {settings.swapped_share:.0%}"
        yield holds, text


def _beats_blind_in_mixture(evidence: Evidence, settings: RuleSettings) -> Results:
    assert evidence.scenarios and evidence.shares
    if (gain := evidence.mixture.value) <= ZERO:
        return
    novel_share = evidence.scenarios.weights(evidence.shares)[NOVEL]
    for name, moved in evidence.blind_in_novel.items():
        weighted = novel_share * moved
        text = (
            f"{name}: its difference of {moved:+.4f} in novel accounts for {weighted / gain:.0%} of the "
            f"mixture's, and must be under {settings.blind_share:.0%}"
        )
        yield _headroom(weighted, gain, settings.blind_share) > 0, text


def _beats_peers(evidence: Evidence, settings: RuleSettings) -> Results:
    novel = [evidence.scenarios.estimate(NOVEL)] if evidence.scenarios else []
    if (peers := evidence.peers) is None or not any(map(settings.is_gain, [evidence.deciding, *novel])):
        return
    text = (
        f"peers: against them alone the difference is {peers.among_peers.value:+.4f}, and must reach "
        f"{PEER_SHARE:.0%} of {peers.whole.value:+.4f}, unless they gain nothing themselves: "
        f"{_shown(peers.stand_in)}"
    )
    yield not lifts_the_peers(peers, settings), text


def _holds_in_database(evidence: Evidence, settings: RuleSettings) -> Results:
    """A truth that only its library brings into the pool can be told by that, so others must gain too."""
    if not (evidence.outside_database and settings.is_gain(gain := evidence.deciding)):
        return
    inside, text = evidence.in_database, "database: on the molecules that it holds"
    if evidence.tie_break:  # which is spared the blind controls
        yield bool(inside and settings.is_gain(inside)), f"{text}, a tie-break must show a clear gain"
    elif inside:
        text += f", the difference of {inside.value:+.4f} must reach {PEER_SHARE:.0%} of {gain.value:+.4f}"
        yield inside.value >= PEER_SHARE * gain.value, text


def lifts_the_peers(peers: PeerChanges, settings: RuleSettings) -> bool:
    """Tell whether a gain vanishes against the peers, because they gain too."""
    vanishes = _headroom(peers.among_peers.value, peers.whole.value, PEER_SHARE) > 0
    return vanishes and settings.is_gain(peers.stand_in)


def proposals_are_blind(scenarios: ScenarioMeans, settings: RuleSettings) -> bool:
    """Tell whether proposals gain in `unlisted`, but too much of that remains with swapped peaks."""
    if not settings.rule.checks_selection or (beyond := scenarios.beyond_swapped) is None:
        return False
    gain, swapped = scenarios.means[PROPOSALS], scenarios.means[SWAPPED_PROPOSALS]
    needs_peaks = _headroom(swapped, gain, settings.swapped_share) > 0 and settings.is_gain(beyond)
    return bool(gain > ZERO and not needs_peaks)


_STRATA = Rule(
    checks=[
        Check(Heading.VALID, "rankings", _rankings_differ),
        Check(Heading.VALID, "method", _methods_differ),
        Check(Heading.GAIN, "gain", _gains),
        Check(Heading.NO_HARM, "guards", _guards_hold),
        Check(Heading.NO_HARM, "known", _outweighs_known),
        Check(Heading.NO_CONTROL, "blind", _beats_blind),
        Check(Heading.NO_CONTROL, "database", _holds_in_database),
        Check(Heading.NO_CONTROL, "peers", _beats_peers),
    ],
)
_DEPLOYMENT = Rule(
    checks=[
        Check(Heading.VALID, "rankings", _rankings_differ),
        Check(Heading.VALID, "method", _methods_differ),
        Check(Heading.GAIN, "gain", _gains),
        Check(Heading.NO_CONTROL, "blind", _beats_blind_in_mixture),
        Check(Heading.NO_CONTROL, "database", _holds_in_database),
        Check(Heading.NO_CONTROL, "peers", _beats_peers),
    ],
    blind_share=0.4,
    by_mixture=True,
)
_NO_WORSE = Rule(
    checks=[
        Check(Heading.NO_HARM, "margin", _is_within_margin),
        Check(Heading.NO_HARM, "guards", _no_guard_loses),
        Check(Heading.NO_CONTROL, "blind", _no_control_hides_a_loss),
    ],
)


def _superseded(name: str, version: int) -> Rule:
    today, then = {STRATA_RULE: _STRATA, DEPLOYMENT_RULE: _DEPLOYMENT}[name], SUPERSEDED[name, version]
    checks = [check for check in today.checks if check.name in then.checks]
    has_peers = "peers" in then.checks
    return replace(today, checks=checks, checks_selection=has_peers, caps_swapped=then.caps_swapped)


#: By name and version.
RULES = {(STRATA_RULE, 3): _STRATA, (DEPLOYMENT_RULE, 2): _DEPLOYMENT, (NO_WORSE_RULE, 1): _NO_WORSE}
RULES |= {old: _superseded(*old) for old in SUPERSEDED}
