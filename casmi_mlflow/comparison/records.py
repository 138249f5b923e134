"""A comparison as the ledger stores it."""

from collections.abc import Collection, Iterable
from typing import Any, Self

from pydantic import Field

from casmi_mlflow.evaluation.value import Cost
from casmi_mlflow.runtime.settings import Record
from casmi_mlflow.stats.bootstrap import Estimate
from casmi_mlflow.stats.cells import Bias
from casmi_mlflow.stats.protocol import FIRST_PROTOCOL, Protocol
from casmi_mlflow.stats.rule import PeerChanges, RuleSettings


class Difference(Record):
    """Candidate minus baseline, with its standard error and interval."""

    delta: float
    se: float
    low: float
    high: float

    @classmethod
    def of(cls, estimate: Estimate, **more: Any) -> Self:
        return cls(**estimate.to_dict("delta"), **more)


class MeanDifference(Difference):
    molecules: int
    baseline_mrr: float
    candidate_mrr: float

    @classmethod
    def from_baseline(cls, mrr: float, change: Estimate, molecules: int, **more: Any) -> Self:
        return cls.of(change, molecules=molecules, baseline_mrr=mrr, candidate_mrr=mrr + change.value, **more)


class StratumDifference(MeanDifference):
    #: None where it is not estimable.
    standardised: Difference | None
    wins: int
    ties: int
    losses: int
    #: The smallest gain that would have passed, and the true gain that passes four times in five.
    detectable: float
    detectable_80: float
    blind: dict[str, Difference]


class PeerDifferences(Record):
    """The stored form of `PeerChanges`."""

    molecules: int
    whole: Difference
    among_peers: Difference
    stand_in: Difference

    @classmethod
    def of(cls, peers: PeerChanges) -> "PeerDifferences":
        whole, among_peers, stand_in = map(Difference.of, (peers.whole, peers.among_peers, peers.stand_in))
        return cls(molecules=peers.molecules, whole=whole, among_peers=among_peers, stand_in=stand_in)


class ProposalDifference(Difference):
    """The difference in what proposals earn in `unlisted`. The mixture multiplies it by ``credit``."""

    swapped: Difference | None
    beyond_swapped: Difference | None
    credit: float


class Outcome(Record):
    """What follows from two runs and a rule, and so can be computed again."""

    verdict: str
    #: One of `stats/outcome.py`. Format 4 has it.
    outcome: str | None = None
    reasons: list[str]
    strata: dict[str, StratumDifference]
    bias: Bias
    #: Those that both runs have. Entries of the first release have none of these three.
    scenarios: dict[str, MeanDifference] = Field(default_factory=dict)
    mixture: MeanDifference | None = None
    #: The shares of known molecules between which the rule decides alike.
    known_range: tuple[float, float] | None = None
    #: None where the check was not made, and where no proposal makes a difference.
    peers: PeerDifferences | None = None
    gain_beyond_selection: Difference | None = None
    proposals: ProposalDifference | None = None


class ConfigDifference(Record):
    """A setting, source file or input file that differs. It is None for a run that lacks it."""

    key: str
    baseline: Any
    candidate: Any


class TunedParameter(Record):
    """A parameter that the candidate moves after ``sweep`` searched it on the deciding molecules."""

    key: str
    value: Any
    before: Any
    sweep: str


class RunRecord(Record):
    """A compared run, with its git state and digests of its artifacts and metrics."""

    run_id: str
    name: str
    commit: str | None
    dirty: bool | None
    changes: str | None
    pool: str
    artifacts: dict[str, str]
    metrics: str
    #: The release that made it, and a digest of its scorer's code and files. Format 3 has them.
    release: str | None = None
    source: str | None = None


class Flags(Record):
    allow_unverified: bool
    allow_swept: bool


class Costs(Record):
    """``ratio`` has the new run's costs over the old one's, and is empty unless one machine made both."""

    baseline: Cost | None
    candidate: Cost | None
    ratio: dict[str, float]

    @classmethod
    def of(cls, baseline: Cost | None, candidate: Cost | None) -> "Costs":
        ratio = {}
        if baseline and candidate and baseline.machine == candidate.machine:
            before = baseline.model_dump(exclude={"machine"})
            ratio = {name: getattr(candidate, name) / cost for name, cost in before.items() if cost}
        return cls(baseline=baseline, candidate=candidate, ratio=ratio)


class Comparison(Outcome):
    """All of an entry that does not depend on what the ledger already holds."""

    note: str
    flags: Flags
    tuned_on_deciding: list[TunedParameter]
    split: str
    simulated: bool
    baseline: RunRecord
    candidate: RunRecord
    config_difference: list[ConfigDifference]
    rule: RuleSettings
    notes: list[str]
    #: The causes of a rejection, as sentences. Format 4 has them.
    why: list[str] = Field(default_factory=list)
    advice: list[str] = Field(default_factory=list)
    cost: Costs | None = None
    protocol: Protocol = FIRST_PROTOCOL

    @property
    def deciding(self) -> StratumDifference:
        return self.strata[self.protocol.deciding]

    @property
    def decisive(self) -> MeanDifference:
        """The difference that its rule decides by, which `decided_in` names."""
        return self.mixture if self.mixture and self.rule.rule.by_mixture else self.deciding

    @property
    def share_to_count_on(self) -> float | None:
        """The share of a gain that lies beyond selection. It is None unless selection clearly adds to it."""
        peers, sigmas = self.peers, self.rule.sigmas
        if not peers or peers.whole.delta <= 0 or peers.stand_in.delta <= sigmas * peers.stand_in.se:
            return None
        return max(1 - peers.stand_in.delta / peers.whole.delta, 0.0)

    @property
    def decided_in(self) -> str:
        return "the mixture" if self.rule.rule.by_mixture else self.protocol.deciding


class Standing(Record):
    """The state of a split's title once a comparison is counted.

    While merged branches contest it, ``champion`` is None and ``contenders`` names their champions.
    """

    champion: str | None
    promoted: bool
    looks: int
    false_acceptance: float
    contenders: list[str] = Field(default_factory=list)

    @property
    def holders(self) -> frozenset[str]:
        return frozenset([self.champion] if self.champion else self.contenders)


class Link(Record):
    """A line of the ledger. ``run_id`` is that of its own run, and ``previous`` the hash of the line before.

    After a merge, ``merged`` has the last hash of each other branch. ``passed_over`` has a digest of each
    damaged line that stood at the end of the file.
    """

    format: int
    index: int
    previous: str | None
    time: str
    user: str
    code: dict[str, Any]
    run_id: str
    hash: str
    merged: list[str] = Field(default_factory=list)
    passed_over: list[str] = Field(default_factory=list)

    @property
    def parents(self) -> list[str]:
        return [self.previous, *self.merged] if self.previous else self.merged


class Ruling(Comparison, Standing):
    """A comparison with the state of its title. A dry run gets no further."""


class Entry(Ruling, Link):
    """A comparison in the ledger."""


class SealedOutcome(MeanDifference):
    """What follows from two evaluations on molecules that neither method was selected on."""

    #: Why it is no gain by the rule. Empty if it is one.
    reasons: list[str]
    blind: dict[str, Difference]


class Opening(SealedOutcome):
    """All of a confirmation that does not depend on what the ledger already holds."""

    #: A short digest of each truth, and the name of the user's file if they came from one.
    sealed: list[str]
    test: str | None
    split: str
    simulated: bool
    baseline: RunRecord
    candidate: RunRecord
    rule: RuleSettings
    flags: Flags
    #: The same difference on the molecules that it was selected on.
    selected: float
    #: A digest of each folder that it was computed from, which its own run holds.
    seals: dict[str, str]
    notes: list[str]
    #: The stratum whose population the molecules come from, or "file". Format 4 has it.
    drawn_like: str | None = None
    #: The two runs' own difference in that stratum.
    drawn_like_delta: float | None = None

    @property
    def asked(self) -> str:
        """The molecules that it asked, in words."""
        if self.test:
            return f"{self.molecules:,} molecules of {self.test}"
        drawn = f" drawn like {self.drawn_like}" if self.drawn_like else ""
        return f"{self.molecules:,} sealed molecules{drawn}"


def is_spent(sealed: Collection[str], earlier: Iterable[Opening]) -> bool:
    """Adding or dropping a few molecules makes no new set, and sharing a few standards no old one."""
    seen = {truth for opening in earlier for truth in opening.sealed}
    return len(seen.intersection(sealed)) > len(sealed) / 4


class Confirmation(Opening, Link):
    """An opening in the ledger. Only the first of a set can confirm."""

    reused: bool
    confirmed: bool
    #: If it is reused, the runs of other ledgers' openings that had asked some of its molecules.
    opened_elsewhere: list[str] = Field(default_factory=list)

    @property
    def result(self) -> str:
        return "reused" if self.reused else "confirmed" if self.confirmed else "not confirmed"


class Loss(Link):
    """An acknowledgement that the ``lost`` runs, which earlier entries name, are gone or were changed."""

    lost: list[str]
    note: str


class Registration(Link):
    """A version of the registered model. ``source`` is the run whose config it was fitted from, if any."""

    model: str
    version: int
    source: str | None
    alias: str | None
