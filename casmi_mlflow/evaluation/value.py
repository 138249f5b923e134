"""The result of an evaluation: all that is needed to compare runs without the data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Final, Literal

import numpy as np
import pandas as pd
from pydantic import Field

from casmi_mlflow.runtime.cost import Spent
from casmi_mlflow.runtime.digests import digest
from casmi_mlflow.runtime.files import read_json, require_format, write_json
from casmi_mlflow.runtime.processes import machine_mark
from casmi_mlflow.runtime.settings import Effect, Record
from casmi_mlflow.stats.bootstrap import BootstrapSettings
from casmi_mlflow.stats.casemix import Target
from casmi_mlflow.stats.confidence import Confidence
from casmi_mlflow.stats.mixture import DISCOUNT, Shares
from casmi_mlflow.stats.protocol import FIRST_PROTOCOL, MINUS, NEAR_TRAINING, Protocol

#: What each setting affected in runs that do not state it. Fixed, as their verdicts rest on it.
_FIRST_EFFECTS = {
    **dict.fromkeys(["data", "strata", "query", "purge", "split"], Effect.SPLIT),
    **dict.fromkeys(["pool.path", "pool.reference"], Effect.SPLIT),
    **dict.fromkeys(["bootstrap", "casemix.rare", "checks", "diagnostics"], Effect.REPORT),
    **dict.fromkeys(["trained_on", "pretrained"], Effect.REPORT),
    **dict.fromkeys(["run_name", "cache_dir", "out", "compute", "sweep", "rule", "export"], Effect.NOTHING),
    **dict.fromkeys(["audit", "ladder", "transfer"], Effect.NOTHING),
}
FORMAT = 4
MANIFEST = "evaluation.json"
TABLES = ("molecules", "shares", "scores", "scenarios", "known_scores", "first_guesses")
FILES = (MANIFEST, *(f"{name}.parquet" for name in TABLES))
PASSED: Final = "passed"
FAILED: Final = "failed"
NOT_RUN: Final = "not run"
CLEAN: Final = "clean"
CONTAMINATED: Final = "contaminated"
UNVERIFIED: Final = "unverified"


class BatchCheck(Record):
    status: Literal["passed", "failed", "not run"]
    detail: str = ""


class Leak(Record):
    """This counts a model's training structures that a stratum holds out, and their analogs."""

    held_out: int
    analogs: int


class TrainingCheck(Record):
    status: Literal["clean", "contaminated", "unverified"]
    declared: int = 0
    unreadable: int = 0
    #: Why it is unverified, and what to do about that. Runs before format 4 do not say.
    why: str | None = None
    leaks: dict[str, Leak] = Field(default_factory=dict)

    def doubted(self, why: str) -> "TrainingCheck":
        """Return it as unverified for this reason. A contaminated one stays contaminated."""
        status = UNVERIFIED if self.status == CLEAN else self.status
        return self.model_copy(update={"status": status, "why": why})


class Swept(Record):
    """A sweep searches this parameter. It is named as in `Parameter`, and had the value ``before``."""

    owner: str
    name: str
    path: str
    before: Any


class CrossFitted(Swept):
    """``values`` has the parameter's value for the molecules of each half, and under "-1" for all others."""

    values: dict[str, Any]


class Cost(Record):
    """This is what a method takes to run. Work that came from the cache counts as it did when it was done."""

    #: A mark of the machine. Costs from two machines cannot be compared.
    machine: str
    #: CPU seconds, with those of workers and launched programs: the mean for one fit, and for one query.
    fit_seconds: float
    query_seconds: float
    #: The most memory that the command held at once, with its workers and programs.
    peak_megabytes: float

    @classmethod
    def of(cls, fits: Sequence[tuple[Spent, Spent, int]]) -> "Cost":
        """Each of ``fits`` has what a fit spent, what its answers did, and their number.

        A cached step belongs to the fit, even if the scorer put it off until the first query.
        """
        fitting = [fit.seconds + sum((fit.steps | asked.steps).values()) for fit, asked, _ in fits]
        answering = sum(asked.seconds for _, asked, _ in fits)
        return cls(
            machine=machine_mark(),
            fit_seconds=max(sum(fitting), 0) / len(fits),
            query_seconds=max(answering, 0) / max(sum(queries for *_, queries in fits), 1),
            peak_megabytes=max(max(fit.megabytes, asked.megabytes) for fit, asked, _ in fits),
        )


class SweepRecord(Record):
    """What best.yaml carries of its sweep, so that a run on the same molecules is scored out of fold too."""

    KEY: ClassVar[str] = "_sweep_"

    #: The `halves_digest` of the swept molecules.
    halves: str
    parameters: list[CrossFitted]
    checksum: str

    @classmethod
    def of(cls, halves: str, parameters: Sequence[CrossFitted]) -> "SweepRecord":
        checksum = digest(halves, [parameter.to_json() for parameter in parameters])
        return cls(halves=halves, parameters=list(parameters), checksum=checksum)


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
    #: With `data.target`: why each missing guard was left out, and the file's molecules that are not asked.
    no_guard: dict[str, str] = Field(default_factory=dict)
    left_out: list[dict[str, str]] = Field(default_factory=list)
    config: dict[str, Any]
    simulated: bool
    #: A digest of the scorer's code and input files, and its parts by name. The first release kept no parts.
    scorer_sources: str
    scorer_inputs: dict[str, str] | None = None
    #: Whether those parts include the files that it opened and its libraries, as they do from format 4.
    was_watched: bool = False
    #: By config key, the defaults of the scorer's constructors. Runs before format 4 have none.
    scorer_defaults: dict[str, Any] = Field(default_factory=dict)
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
    #: None in runs before format 4, and for a method that computes nothing here, such as a submission.
    cost: Cost | None = None

    @property
    def priors(self) -> list[str]:
        """Return the user's own priors, from the pool's files."""
        return self.config["pool"].get("priors", [])

    @property
    def deciding_molecules(self) -> str:
        """Say in plain words what the molecules that decide are, and where they come from."""
        data, pool = self.config["data"], self.config["pool"]
        own_files = self.config["test"] if self.given_test else data.get("target")
        if self.simulated and not data.get("target"):
            return "simulated molecules"
        if data.get("example") and not own_files:
            selector = self.config["strata"].get(self.protocol.deciding, {})
            are_natural = selector.get("in_database") and not (pool.get("path") or pool.get("reference"))
            return f"{'natural products' if are_natural else 'molecules'} from MassBank"
        paths = np.atleast_1d(own_files or data["path"])
        return f"molecules from {', '.join(Path(path).name for path in paths)}"


def deciding_digest(molecules: pd.DataFrame, columns: Sequence[str] = ("key",)) -> str:
    """Digest the molecules that decide, which alone are in halves. Different splits can share them."""
    deciding = molecules[molecules.fold >= 0].sort_values("key")
    return digest(deciding[list(columns)].to_csv(index=False, lineterminator=";"))


def deciding_on_top(table: pd.DataFrame, deciding: str) -> pd.DataFrame:
    return pd.concat([table[table.stratum == deciding], table[table.stratum != deciding]], ignore_index=True)


def by_stratum(tables: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    """Return the tables joined, with a first column that names each one's stratum."""
    return pd.concat(tables, names=["stratum"]).reset_index(0)


@dataclass(frozen=True)
class Evaluation:
    """``shares`` has a row per molecule and cell, and ``scores`` one per fit and entry of a ranked list.

    ``scenarios`` has a row for each molecule that was asked in `known` or `unlisted`. ``known_scores`` has
    the lists of `known`, and ``first_guesses`` what the estimate in ``info.confidence`` was fitted on.
    """

    molecules: pd.DataFrame
    shares: pd.DataFrame
    scores: pd.DataFrame
    info: RunInfo
    scenarios: pd.DataFrame = field(default_factory=lambda: pd.DataFrame(columns=["scenario", "molecule_id"]))
    known_scores: pd.DataFrame = field(default_factory=pd.DataFrame)
    first_guesses: pd.DataFrame = field(default_factory=pd.DataFrame)

    @property
    def strata(self) -> list[str]:
        """Return their names, with the one that decides first."""
        return self.protocol.deciding_first(self.molecules.stratum.unique())

    @property
    def bootstrap(self) -> BootstrapSettings:
        return self.info.bootstrap

    @property
    def protocol(self) -> Protocol:
        return self.info.protocol

    def candidate_scores(self) -> pd.DataFrame:
        """Return the scores of the pool's candidates alone. The first release stored no others."""
        return self.scores[self.scores.in_pool] if "in_pool" in self.scores else self.scores

    def of(self, stratum: str) -> pd.DataFrame:
        """Return a stratum's molecules in order of id, which is the order that resamples refer to."""
        return self._by_stratum[stratum]

    @cached_property
    def _by_stratum(self) -> dict[str, pd.DataFrame]:
        groups = self.molecules.groupby("stratum")
        return {name: rows.sort_values("molecule_id", ignore_index=True) for name, rows in groups}

    def counts(self, stratum: str) -> np.ndarray:
        """Count how often each molecule is drawn in each resample. A structure or family is drawn whole."""
        molecules = self.of(stratum)
        if "family" in molecules:  # which a confirmation marks
            return self.bootstrap.grouped_counts(stratum, molecules.family.to_numpy())
        if not self.info.given_test:
            return self.bootstrap.counts(stratum, len(molecules))
        structures = molecules.key.where(molecules.key != "", molecules.molecule_id)
        return self.bootstrap.grouped_counts(stratum, structures.to_numpy())

    def outside_database(self, stratum: str) -> np.ndarray:
        """Mark the molecules that the reference database lacks. Only a split with `data.target` has marks."""
        return self.of(stratum).reindex(columns=["outside_database"], fill_value=False).to_numpy(bool)[:, 0]

    def fits(self, stratum: str) -> np.ndarray:
        """Return reciprocal ranks, molecules by seeds."""
        return self.of(stratum).filter(regex="^rr_seed_").to_numpy()

    def mrr_by_seed(self, stratum: str) -> pd.DataFrame:
        return pd.DataFrame(self.fits(stratum).mean(axis=0), self.info.seeds)

    def every_blind(self, stratum: str) -> dict[str, np.ndarray]:
        """Return the reciprocal ranks of each blind control that was run."""
        columns = self.of(stratum).filter(regex="^blind_rr_").dropna(axis=1)
        return {name.removeprefix("blind_rr_"): columns[name].to_numpy() for name in columns}

    def blind(self, stratum: str) -> dict[str, np.ndarray]:
        """Return those that the rules read. The others only show what can be scored without a spectrum."""
        every = self.every_blind(stratum)
        shown_only = {NEAR_TRAINING, *(MINUS + name for name in every)}
        return {name: rr for name, rr in every.items() if name not in shown_only or name in self.info.priors}

    def membership(self, stratum: str) -> pd.DataFrame:
        labels = self.of(stratum)[["molecule_id", "pathway", "superclass", "tercile"]]
        shares = self.shares.drop(columns="stratum")
        return labels.reset_index(names="molecule").merge(shares, on="molecule_id")

    def save(self, folder: Path) -> None:
        for name in TABLES:
            getattr(self, name).to_parquet(folder / f"{name}.parquet", index=False)
        write_json(folder / MANIFEST, {"format": FORMAT, **self.info.to_json()})

    @classmethod
    def load(cls, folder: Path) -> "Evaluation":
        info = read_json(folder / MANIFEST)
        require_format(info.pop("format"), FORMAT, "This run")
        paths = {name: folder / f"{name}.parquet" for name in TABLES}
        tables = {name: pd.read_parquet(path) for name, path in paths.items() if path.is_file()}
        return cls(info=RunInfo(**info), **tables)


def halves_digest(molecules: pd.DataFrame) -> str:
    """Digest the deciding molecules, each with the half of a sweep that it is in."""
    return deciding_digest(molecules, ("key", "fold"))
