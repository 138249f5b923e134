"""Checking the ledger against MLflow, which mirrors each entry's hash on the comparison's run."""

import math
import socket
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from casmi_mlflow.comparison import judge_change
from casmi_mlflow.comparison.records import Entry
from casmi_mlflow.runtime.digests import digest
from casmi_mlflow.runtime.errors import CasmiError
from casmi_mlflow.runtime.progress import progress
from casmi_mlflow.runtime.trees import flatten
from casmi_mlflow.tracking.ledger import Ledger
from casmi_mlflow.tracking.loading import LoadedRun, load_run
from casmi_mlflow.tracking.store import TrackingStore

_ID, _PLACE, _INDEX, _HASH = (f"casmi.ledger.{name}" for name in ("id", "place", "index", "hash"))


def mirror_tags(ledger: Ledger, entry: Entry) -> dict[str, Any]:
    return {**_identity(ledger), _INDEX: entry.index, _HASH: entry.hash}


def verify(store: TrackingStore, ledger: Ledger) -> list[str]:
    """Every problem found; none means that the ledger holds."""

    @lru_cache(maxsize=4)
    def load(run_id: str) -> LoadedRun:
        if (run := store.get(run_id)) is None:
            raise CasmiError(f"Run {run_id[:8]} was deleted, or is in another tracking store.")
        return load_run(store, run)

    problems = [*ledger.problems, *_against_mirror(store, ledger)]
    with progress("Recomputing verdicts", len(ledger.entries)) as advance:
        for position, entry in enumerate(ledger.entries):
            earlier = Ledger(ledger.path, ledger.entries[:position], [])
            try:
                baseline, candidate = load(entry.baseline.run_id), load(entry.candidate.run_id)
                faults = list(_recomputed(entry, baseline, candidate, earlier))
                if store.get(entry.run_id) is None:
                    faults.append(f"Its comparison run {entry.run_id[:8]} was deleted.")
            except CasmiError as error:
                faults = [str(error)]
            problems += [f"Entry {entry.index}: {fault}" for fault in faults]
            advance(1)
    return problems


def _identity(ledger: Ledger) -> dict[str, str]:
    """The first hash follows a ledger into every clone; the place still knows one that was emptied."""
    place = {_PLACE: digest(socket.gethostname(), str(ledger.path.resolve()))}
    return place | ({_ID: digest(ledger.entries[0].hash)} if ledger.entries else {})


def _against_mirror(store: TrackingStore, ledger: Ledger) -> Iterator[str]:
    runs = [
        run
        for tag, value in _identity(ledger).items()
        for run in store.search(f"tags.`{tag}` = '{value}'", True)
    ]
    mirrored = sorted({(int(run.data.tags[_INDEX]), run.data.tags[_HASH]) for run in runs})
    held = {entry.hash for entry in ledger.entries}
    for index, _ in [pair for pair in mirrored if pair[1] not in held and pair[0] <= len(ledger.entries)]:
        yield f"Entry {index} is not the one that MLflow recorded: it was rewritten or removed."
    if mirrored and mirrored[-1][0] > len(ledger.entries) and mirrored[-1][1] not in held:
        yield (
            f"The tail is cut off: MLflow recorded {mirrored[-1][0]} entries and the ledger has "
            f"{len(ledger.entries)}. If a teammate added them, pull their ledger."
        )


def _recomputed(entry: Entry, baseline: LoadedRun, candidate: LoadedRun, earlier: Ledger) -> Iterator[str]:
    for role, then, run in (
        ("baseline", entry.baseline, baseline),
        ("candidate", entry.candidate, candidate),
    ):
        now = run.record
        changed = [name for name, value in then.artifacts.items() if now.artifacts.get(name) != value]
        if then.metrics != now.metrics:
            changed.append("its metrics")
        if changed:
            yield f"The {role} run {run.run_id[:8]} has changed since: {', '.join(changed)}."
    verdict = judge_change(
        baseline.evaluation, candidate.evaluation, entry.rule, entry.flags.allow_unverified
    )
    outcome = verdict.outcome()
    standing = earlier.standing_after(entry.model_copy(update={"verdict": outcome.verdict}))
    recorded, fresh = flatten(entry.to_json()), flatten(outcome.to_json() | standing.to_json())
    if differing := [name for name, value in fresh.items() if not _same(value, recorded.get(name, value))]:
        yield f"The artifacts give another result for {', '.join(differing[:4])}."


def _same(a: Any, b: Any) -> bool:
    if isinstance(a, float) and isinstance(b, int | float):
        return math.isclose(a, b, abs_tol=1e-7)
    return a == b
