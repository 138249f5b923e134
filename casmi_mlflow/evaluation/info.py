"""What a run knows about itself, as stored in evaluation.json."""

from typing import Any, Literal

from pydantic import Field

from casmi_mlflow.runtime.effects import Effect
from casmi_mlflow.runtime.records import Record
from casmi_mlflow.stats.bootstrap import BootstrapSettings
from casmi_mlflow.stats.casemix import Target
from casmi_mlflow.stats.confidence import Confidence
from casmi_mlflow.stats.mixture import DISCOUNT, Shares
from casmi_mlflow.stats.protocol import FIRST_PROTOCOL, Protocol

#: What each setting affected in runs that do not state it. Fixed, as their verdicts rest on it.
_FIRST_EFFECTS = {
    **dict.fromkeys(
        ["data", "strata", "query", "purge", "split", "pool.path", "pool.reference"], Effect.SPLIT
    ),
    **dict.fromkeys(["bootstrap", "casemix.rare", "checks", "diagnostics"], Effect.REPORT),
    **dict.fromkeys(["trained_on", "pretrained"], Effect.REPORT),
    **dict.fromkeys(["run_name", "cache_dir", "out", "compute", "sweep", "rule", "export"], Effect.NOTHING),
    **dict.fromkeys(["audit", "ladder", "transfer"], Effect.NOTHING),
}


class BatchCheck(Record):
    status: Literal["passed", "failed", "not run"]
    detail: str = ""


class Leak(Record):
    """How many of a model's training structures are held out in a stratum, or are analogs of those."""

    held_out: int
    analogs: int


class TrainingCheck(Record):
    status: Literal["clean", "contaminated", "unverified"]
    declared: int = 0
    unreadable: int = 0
    #: Why it is unverified, and what to do about that. Runs before format 4 have only
    #: ``undeclared_proposer``.
    why: str | None = None
    undeclared_proposer: bool = False
    leaks: dict[str, Leak] = Field(default_factory=dict)


class Swept(Record):
    """A parameter that a sweep searches, named as in `Parameter`, with its value ``before`` the sweep."""

    owner: str
    name: str
    path: str
    before: Any


class CrossFitted(Swept):
    """``values`` has the parameter's value for the molecules of each half, and under "-1" for all others."""

    values: dict[str, Any]


class RunInfo(Record):
    #: The digests of the split and the pool.
    split: str
    pool: str
    #: How the split is weaker than the protocol's.
    shortfalls: list[str]
    target: Target
    bootstrap: BootstrapSettings
    seeds: list[int]
    deterministic: bool
    answers_read: dict[str, str]
    batch_check: BatchCheck
    #: For each stratum, the rows of the tables of what was removed.
    purge: dict[str, list[dict[str, Any]]]
    filters: dict[str, list[dict[str, Any]]]
    config: dict[str, Any]
    simulated: bool
    #: A digest of the scorer's code and input files, and its parts by name. The first release kept no parts.
    scorer_sources: str
    scorer_inputs: dict[str, str] | None = None
    #: Whether those parts include the files that it opened and its libraries, as they do from format 4.
    was_watched: bool = False
    cross_fitted: list[CrossFitted]
    training_check: TrainingCheck
    unreadable_candidates: int
    protocol: Protocol = FIRST_PROTOCOL
    effects: dict[str, Effect] = _FIRST_EFFECTS
    release: str = "0.1.0"
    scenario_shares: Shares = Shares(known=0.15, novel=0.45, unlisted=0.40)
    #: Why the known scenario is not available, or None if it is.
    no_known: str | None = "the release that made the run did not score it"
    #: How many unlisted molecules were to keep their truth in the extra files, and how many could.
    extra_wanted: int = 0
    extra_covered: int = 0
    unlisted_discount: float = DISCOUNT
    #: How many unlisted truths are among a proposer's ``structures_seen``, and so earn nothing.
    truths_seen: int = 0
    #: How many proposals were kept, and dropped for each reason, over all queries and swaps.
    proposal_counts: dict[str, int] = Field(default_factory=dict)
    #: The estimate of the chance that a first guess is right. None for a benchmark, or too few molecules.
    confidence: Confidence | None = None
    scorer_warnings: list[str] = Field(default_factory=list)
    #: Whether it is a benchmark's. Those may ask about one structure many times.
    given_test: bool = False

    @property
    def priors(self) -> list[str]:
        """The user's own, from the pool's files."""
        return self.config["pool"].get("priors", [])
