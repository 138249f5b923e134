"""Checking the ledger against MLflow, and recomputing its verdicts from the runs' artifacts."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache, lru_cache
from typing import Any

from casmi_mlflow import __version__
from casmi_mlflow.comparison.ledger import Ledger
from casmi_mlflow.comparison.records import Confirmation, Entry, Link
from casmi_mlflow.comparison.verdict import SealedScores, judge_change, sealed_outcome
from casmi_mlflow.runtime.cache import KeyValueStore
from casmi_mlflow.runtime.digests import digest
from casmi_mlflow.runtime.files import RUNS, stamp_of
from casmi_mlflow.runtime.messages import CasmiError, progress
from casmi_mlflow.runtime.settings import flatten
from casmi_mlflow.tracking.ledger.mirror import Mirror
from casmi_mlflow.tracking.runs import loading
from casmi_mlflow.tracking.runs.recorder import COMPLETE, local_artifacts
from casmi_mlflow.tracking.store import TrackingStore

#: For each entry that has held, the state that its runs were in then.
_VERIFIED = KeyValueStore(RUNS / "verified.sqlite")


@dataclass
class Findings:
    """No ``problems`` means that the ledger holds. ``recomputed`` counts the verdicts worked out afresh."""

    problems: list[str]
    notes: list[str]
    recomputed: int = 0
    #: The runs that are gone or changed, and whose loss is not yet acknowledged.
    lost: set[str] = field(default_factory=set)


def examine(store: TrackingStore, ledger: Ledger, full: bool = False) -> Findings:
    """Unless ``full``, a verdict that held before is recomputed only if one of its runs has been touched."""
    mirrored = Mirror.of(store, ledger)
    damaged = [f"Line {number} is not a ledger entry." for number in ledger.damaged_end]
    findings = Findings([*ledger.problems, *damaged, *mirrored.problems()], mirrored.notes())
    _check_own_runs(mirrored, findings)
    checkable = [e for e in ledger.entries if not {e.baseline.run_id, e.candidate.run_id} & ledger.lost]
    if skipped := len(ledger.entries) - len(checkable):
        note = f"Verdicts that rest on a run whose loss is acknowledged, and cannot be recomputed: {skipped}."
        findings.notes.append(note)
    _check_verdicts(store, ledger, checkable, findings, full)
    for opening in ledger.confirmations:
        if opening.run_id not in ledger.lost and (run := store.get(opening.run_id)):
            if fault := _opening_fault(store, ledger, opening, run):
                findings.lost.add(opening.run_id)
                findings.problems.append(
                    f"Entry {opening.index}: {fault} Restore the files of run {opening.run_id[:8]}, or "
                    f"record the loss with `casmi ledger acknowledge {opening.run_id[:8]}`."
                )
            findings.recomputed += 1
    return findings


def _check_own_runs(mirrored: Mirror, findings: Findings) -> None:
    ledger, runs = mirrored.ledger, {run.info.run_id: run for run in mirrored.runs}
    lost, foreign = ledger.lost, 0
    for link in ledger.links:
        run = runs.get(link.run_id) or mirrored.store.get(link.run_id)
        if link.run_id in lost or (run and run.info.lifecycle_stage == "active"):
            continue
        if run is None and ledger.history.is_merged_in(link):
            foreign += 1
            continue
        findings.lost.add(link.run_id)
        findings.problems.append(
            f"Entry {link.index}: Its own run {link.run_id[:8]} was deleted. Restore it, or record "
            f"the loss with `casmi ledger acknowledge {link.run_id[:8]}`."
        )
    if foreign:
        note = f"Merged entries that another store recorded, and this one cannot vouch for: {foreign}."
        findings.notes.append(note)


def _check_verdicts(
    store: TrackingStore, ledger: Ledger, entries: list[Entry], findings: Findings, full: bool
) -> None:
    @cache
    def state(run_id: str) -> str | None:
        run = store.get(run_id)
        return run and _state_of(store, run)

    @lru_cache(maxsize=8)
    def load(run_id: str) -> loading.LoadedRun:
        try:
            return loading.load_run(store, loading.require_run(store, run_id, "Run"))
        except CasmiError:
            findings.lost.add(run_id)
            raise

    held = {} if full else _VERIFIED.get([entry.hash for entry in entries])
    with progress("Checking verdicts", len(entries)) as advance:
        for entry in entries:
            now = digest(__version__, state(entry.baseline.run_id), state(entry.candidate.run_id))
            if held.get(entry.hash) != now or ledger.problems:
                runs, faults = [], []
                for run_id in dict.fromkeys((entry.baseline.run_id, entry.candidate.run_id)):
                    try:
                        runs.append(load(run_id))
                    except CasmiError as error:
                        faults.append(str(error))
                faults = faults or list(_recomputed(entry, runs[0], runs[-1], ledger, findings.lost))
                findings.problems += [f"Entry {entry.index}: {fault}" for fault in faults]
                findings.recomputed += 1
                _VERIFIED.put([(entry.hash, "" if faults else now)])
            advance(1)


def _opening_fault(store: TrackingStore, ledger: Ledger, entry: Confirmation, run: Any) -> str | None:
    try:
        with loading.artifact(store, run) as folder:
            if {role: loading.seal(folder / role) for role in entry.seals} != entry.seals:
                return "Its evaluations are missing or have changed."
            scores = SealedScores.load(folder)
    except CasmiError as error:
        return str(error)
    outcome = sealed_outcome(scores.judged(entry.rule, entry.flags.allow_unverified))
    reused = ledger.history.was_opened(entry, entry.parents) or bool(entry.opened_elsewhere)
    fresh = flatten(outcome.to_json()) | {"reused": reused, "confirmed": not (reused or outcome.reasons)}
    return _disagreement(fresh, entry)


def _disagreement(fresh: dict[str, Any], entry: Link) -> str | None:
    recorded = flatten(entry.to_json())
    differing = [name for name, value in fresh.items() if not _same(value, recorded.get(name, value))]
    return f"The artifacts give another result for {', '.join(differing[:4])}." if differing else None


def _state_of(store: TrackingStore, run: Any) -> str:
    """Return a digest that changes with the run, as far as can be told without reading its artifacts."""
    files: list[Any]
    if folder := local_artifacts(store, run):
        files = [(path.name, stamp_of(path)) for path in sorted(folder.glob("*"))]
    else:
        files = [(file.path, file.file_size) for file in store.client.list_artifacts(run.info.run_id)]
    return digest(run.info.status, run.data.tags.get(COMPLETE), loading.metrics_digest(run), files)


def _recomputed(
    entry: Entry, baseline: loading.LoadedRun, candidate: loading.LoadedRun, ledger: Ledger, lost: set[str]
) -> Iterator[str]:
    compared = {"old": (entry.baseline, baseline), "new": (entry.candidate, candidate)}
    for role, (then, run) in compared.items():
        now = run.record
        changed = [name for name, value in then.artifacts.items() if now.artifacts.get(name) != value]
        if then.metrics != now.metrics:
            changed.append("its metrics")
        if changed:
            lost.add(run.run_id)
            yield f"The {role} run {run.run_id[:8]} has changed since: {', '.join(changed)}."
    allow_unverified = entry.flags.allow_unverified
    outcome = judge_change(baseline.evaluation, candidate.evaluation, entry.rule, allow_unverified).outcome()
    rejudged = entry.model_copy(update={"verdict": outcome.verdict})
    standing = ledger.history.standing_after(rejudged, entry.parents)
    if fault := _disagreement(flatten(outcome.to_json() | standing.to_json()), entry):
        yield fault


def _same(a: Any, b: Any) -> bool:
    if isinstance(a, float) and isinstance(b, int | float):
        return math.isclose(a, b, abs_tol=1e-7)
    return a == b
