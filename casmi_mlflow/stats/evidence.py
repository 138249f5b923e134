"""What a decision rule reads, and the form of a cause of rejection."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from casmi_mlflow.stats.bootstrap import Estimate
from casmi_mlflow.stats.mixture import DISCOUNT, ScenarioMeans, Shares
from casmi_mlflow.stats.protocol import PROTOCOL, Protocol

SWAPPED = "swapped"
T = TypeVar("T")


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
