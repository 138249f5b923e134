"""Recording a comparison: in the ledger, on a run of its own, and on its candidate."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime

from casmi_mlflow.comparison.records import Comparison, Entry, RunRecord, Standing
from casmi_mlflow.tracking import provenance
from casmi_mlflow.tracking.ledger import Ledger, writing
from casmi_mlflow.tracking.loading import VERSUS, LoadedRun
from casmi_mlflow.tracking.recorder import Recorder, recording
from casmi_mlflow.tracking.store import TrackingStore
from casmi_mlflow.tracking.verification import mirror_tags


@dataclass(frozen=True)
class Entered:
    """``entry`` has the title's standing of now. ``repeated`` says that the ledger held it already."""

    entry: Entry
    recorder: Recorder
    repeated: bool


@contextmanager
def entering(store: TrackingStore, comparison: Comparison) -> Iterator[Entered]:
    """Add the comparison to the ledger unless it repeats one. Its run stays open for the caller."""
    code = provenance.code_state()
    with ExitStack() as open_runs:
        with writing() as ledger:
            standing = ledger.standing_after(comparison)
            earlier = _same_entry(ledger, comparison, standing)
            run = store.get(earlier.run_id) if earlier else None
            if earlier and run:
                entry, recorder = earlier, Recorder(store, run.info.run_id, run.info.experiment_id)
            else:
                recorder = open_runs.enter_context(recording(store, "comparison"))
                time = datetime.now(UTC).isoformat(timespec="seconds")
                stamp = {"time": time, "user": provenance.user(), "code": code, "run_id": recorder.run_id}
                entry = ledger.append(stamp | comparison.to_json() | standing.to_json())
            recorder.tags(mirror_tags(ledger, entry))
        yield Entered(entry.model_copy(update=standing.to_json()), recorder, repeated=run is not None)


def _same_entry(ledger: Ledger, comparison: Comparison, standing: Standing) -> Entry | None:
    """The entry that already says all this. One that moves the title is always new."""
    if standing.promoted:
        return None
    for entry in reversed(ledger.of(comparison.split)):
        same_runs = _is_same(entry.baseline, comparison.baseline) and _is_same(
            entry.candidate, comparison.candidate
        )
        same_terms = (
            entry.rule.model_dump() == comparison.rule.model_dump() and entry.flags == comparison.flags
        )
        if same_runs and same_terms and comparison.note in ("", entry.note):
            return entry
    return None


def _is_same(then: RunRecord, now: RunRecord) -> bool:
    return (then.run_id, then.artifacts, then.metrics) == (now.run_id, now.artifacts, now.metrics)


def log_verdict(recorder: Recorder, entry: Entry, baseline: LoadedRun, candidate: LoadedRun) -> None:
    outcome = {
        "casmi.verdict": entry.verdict,
        "casmi.reasons": ",".join(entry.reasons),
        "casmi.baseline": baseline.run_id,
        "casmi.rule": entry.rule.name,
    }
    about = {
        "casmi.candidate": candidate.run_id,
        "casmi.split": entry.split,
        "casmi.simulated": entry.simulated,
        "casmi.note": entry.note,
        "casmi.baseline_url": baseline.url,
        "casmi.candidate_url": candidate.url,
    }
    recorder.name(f"{candidate.name[:100]} vs {baseline.name[:100]}", "")
    recorder.tags(outcome | about)
    recorder.params({"baseline": baseline.run_id, "candidate": candidate.run_id, "rule": entry["rule"]})
    recorder.metrics(
        {VERSUS: entry["strata"] | {name: entry[name] for name in ("scenarios", "mixture", "looks")}}
    )

    on_candidate = Recorder(recorder.store, candidate.run_id, "")
    on_candidate.tags(outcome | {"casmi.comparison": recorder.run_id})
    changes = {
        **entry.strata,
        **{f"scenarios/{name}": change for name, change in entry.scenarios.items()},
        "mixture": entry.mixture,
    }
    on_candidate.metrics({VERSUS: {name: {"delta": d.delta, "se": d.se} for name, d in changes.items() if d}})
