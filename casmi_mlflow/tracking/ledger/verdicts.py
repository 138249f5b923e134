"""Recording a comparison: in the ledger, on a run of its own, and on its candidate."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime
from typing import Any

from casmi_mlflow.comparison.ledger import Ledger, writing
from casmi_mlflow.comparison.records import (
    Comparison,
    Confirmation,
    Entry,
    Loss,
    Opening,
    Registration,
    Standing,
    is_spent,
)
from casmi_mlflow.evaluation.value import CLEAN
from casmi_mlflow.runtime.messages import CasmiError, warn
from casmi_mlflow.runtime.processes import uninterrupted
from casmi_mlflow.stats.rule import STRATA_RULE
from casmi_mlflow.tracking import provenance
from casmi_mlflow.tracking.descriptions import BASELINE_NAME, OUTCOME, WHY
from casmi_mlflow.tracking.ledger.mirror import (
    HASH,
    current_ledger,
    is_simulated,
    mirror,
    openings_elsewhere,
    require_writable,
)
from casmi_mlflow.tracking.runs.loading import VERSUS
from casmi_mlflow.tracking.runs.recorder import Recorder, recording
from casmi_mlflow.tracking.runs.recovery import kept_first
from casmi_mlflow.tracking.store import TrackingStore
from casmi_mlflow.tracking.views import describe, refresh_views


@contextmanager
def entering(store: TrackingStore, comparison: Comparison) -> Iterator[tuple[Entry, Recorder, bool]]:
    """Add the comparison to the ledger unless it repeats one. Its run stays open for the caller.

    Yield the entry with the title's standing of now, its run, and whether the ledger held it already.
    """
    with ExitStack() as open_runs:
        with writing() as ledger:
            standing = current_ledger(store, ledger).standing_after(comparison)
            earlier = _same_entry(ledger, comparison, standing)
            run = store.get(earlier.run_id) if earlier else None
            if earlier and run:
                entry, recorder = earlier, Recorder.of(store, run)
            else:
                recorder = open_runs.enter_context(recording(store, "comparison"))
                require_writable(recorder)
            with uninterrupted():
                if not run:
                    entry = ledger.append(_stamp(recorder) | comparison.to_json() | standing.to_json())
                if not (run and HASH in run.data.tags):
                    mirror(recorder, ledger, entry)
            refresh_views(store, ledger)
            if standing.promoted:
                _warn_of_aliases_left_behind(ledger)
        now = standing.to_json() | ({"contenders": standing.contenders} if entry.contenders else {})
        yield entry.model_copy(update=now), recorder, run is not None


def acknowledge(store: TrackingStore, run_ids: list[str], note: str) -> Loss:
    """Record that these runs are lost. A title that one of them holds falls vacant."""
    with writing() as ledger:
        current_ledger(store, ledger)
        with recording(store, "loss") as recorder, uninterrupted():
            recorder.name(f"loss of {', '.join(run_id[:8] for run_id in run_ids)}"[:200], "")
            require_writable(recorder)
            loss = ledger.append(_stamp(recorder) | {"lost": run_ids, "note": note})
            mirror(recorder, ledger, loss)
            recorder.finish()
        refresh_views(store, ledger)
        _warn_of_aliases_left_behind(ledger)
    return loss


def _warn_of_aliases_left_behind(ledger: Ledger) -> None:
    holders = frozenset().union(*ledger.history.titles().values())
    for model in {one.model: one for one in ledger.registrations if one.alias}.values():
        if model.source not in holders:
            warn(
                f"models:/{model.model}@{model.alias} is still version {model.version}, whose run is no "
                "longer champion. `casmi register from_run=champion` moves the alias."
            )


def enter_model(recorder: Recorder, model: str, version: int, source: str | None, alias: str) -> Registration:
    """Record a model's version. It gets the alias only if ``source`` is now a champion that can be
    trusted.
    """
    store = recorder.store
    with writing() as ledger:
        holds_title = frozenset([source]) in current_ledger(store, ledger).history.titles().values()
        holds_title = holds_title and _can_be_trusted(store.get(str(source)), ledger)
        content = {"model": model, "version": version, "source": source}
        require_writable(recorder)
        with uninterrupted():
            if holds_title:  # first, as the registry may refuse
                store.client.set_registered_model_alias(model, alias, str(version))
            recorder.has_result = True
            entry = ledger.append(_stamp(recorder) | content | {"alias": alias if holds_title else None})
            mirror(recorder, ledger, entry)
    return entry


def _can_be_trusted(run: Any, ledger: Ledger) -> bool:
    """The first old run is champion without any verdict, so its training has not been held against it."""
    winners = {one.candidate.run_id for one in ledger.entries if one.promoted and one.verdict == "accept"}
    is_clean = run.data.tags.get("casmi.training", CLEAN) == CLEAN
    return not is_simulated(run) and (is_clean or run.info.run_id in winners)


@contextmanager
def entering_opening(recorder: Recorder, opening: Opening) -> Iterator[Confirmation]:
    """Yield the entry, for the caller to finish its run with. Then add it to the ledger, and to the store.

    All that the run will hold is on disk before the ledger's line is, so a later command can finish it.
    """
    store = recorder.store
    with writing() as ledger:
        elsewhere = openings_elsewhere(store, current_ledger(store, ledger))
        reused = is_spent(opening.sealed, [*ledger.confirmations, *elsewhere])
        overlapping = [one.run_id for one in elsewhere if reused and set(one.sealed) & set(opening.sealed)]
        confirmed = not (reused or opening.reasons)
        result = {"reused": reused, "confirmed": confirmed, "opened_elsewhere": overlapping}
        content = _stamp(recorder) | opening.to_json() | result
        entry, line = ledger.draft(content)
        recorded = f"This confirmation is entry {entry.index} of the ledger, so these molecules are used up."
        try:
            with uninterrupted(), kept_first(recorder):
                mirror(recorder, ledger, entry, line)
                yield entry
                ledger.append(content)
        except KeyboardInterrupt:
            if entry.hash not in ledger.history.position:
                raise
            raise CasmiError(f"Interrupted at the very end. {recorded} `casmi ledger` shows it.") from None
    if recorder.outbox:
        warn(f"{recorded} Do not confirm again: `casmi sync` gives the store its copy.")


def _stamp(recorder: Recorder) -> dict[str, Any]:
    time = datetime.now(UTC).isoformat(timespec="seconds")
    code = provenance.code_state()
    return {"time": time, "user": provenance.user(), "code": code, "run_id": recorder.run_id}


def _same_entry(ledger: Ledger, comparison: Comparison, standing: Standing) -> Entry | None:
    """Find the entry that already says all this. One that moves the title is always new."""
    holders = ledger.holders(comparison.split, comparison.rule.name)
    if standing.holders != holders:
        return None
    for entry in reversed(ledger.of(comparison.split)):
        if _terms(entry) == _terms(comparison) and comparison.note in ("", entry.note):
            return entry
    return None


def _terms(comparison: Comparison) -> tuple[Any, ...]:
    runs = [(run.run_id, run.artifacts, run.metrics) for run in (comparison.baseline, comparison.candidate)]
    return runs, comparison.rule.model_dump(), comparison.flags


def log_verdict(recorder: Recorder, entry: Entry, comparison: Comparison, lines: list[str]) -> None:
    baseline, candidate = comparison.baseline, comparison.candidate
    outcome = {
        "casmi.verdict": entry.verdict,
        "casmi.reasons": ",".join(entry.reasons),
        "casmi.baseline": baseline.run_id,
        "casmi.rule": entry.rule.name,
        BASELINE_NAME: baseline.name,
        OUTCOME: entry.outcome,
        WHY: "\n".join(lines),
    }
    about = {
        "casmi.candidate": candidate.run_id,
        "casmi.split": entry.split,
        "casmi.simulated": entry.simulated,
        "casmi.note": entry.note,
    }
    recorder.name(f"{candidate.name[:100]} vs {baseline.name[:100]}", "")
    recorder.tags(outcome | about)
    stored = entry.model_dump(mode="json")
    recorder.params({"baseline": baseline.run_id, "candidate": candidate.run_id, "rule": stored["rule"]})
    overall = {name: stored[name] for name in ("scenarios", "mixture", "looks")}
    recorder.metrics({VERSUS: stored["strata"] | overall})

    if _is_kept(entry, Ledger.read()):
        on_candidate = Recorder(recorder.store, candidate.run_id, "")
        on_candidate.tags(outcome | {"casmi.comparison": recorder.run_id})
        scenarios = {f"scenarios/{name}": change for name, change in entry.scenarios.items()}
        changes = {**entry.strata, **scenarios, "mixture": entry.mixture}
        logged = {"baseline_mrr", "delta", "se"}
        numbers = {name: change.model_dump(include=logged) for name, change in changes.items() if change}
        on_candidate.metrics({VERSUS: numbers})
    for run_id in (recorder.run_id, baseline.run_id, candidate.run_id):
        describe(recorder.store, recorder.store.client.get_run(run_id))


def _is_kept(entry: Entry, ledger: Ledger) -> bool:
    """Tell whether this is the verdict for its candidate to show.

    That is the one that won it a title, or else the latest against the champion, by the default rule if
    there is one. Any other stands in only until then, and never on a champion.
    """
    run_id = entry.candidate.run_id

    def precedence(one: Entry) -> tuple[bool, ...]:
        took_title = one.promoted and one.champion == run_id
        met_champion = took_title or one.baseline.run_id in one.holders
        return took_title, met_champion, met_champion and one.rule.name == STRATA_RULE

    holds_title = any(run_id in holders for holders in ledger.history.titles().values())
    if entry.baseline.run_id == run_id or (holds_title and not any(precedence(entry))):
        return False
    own = [one for one in ledger.entries if one.candidate.run_id == run_id != one.baseline.run_id]
    return all(precedence(entry) >= precedence(other) for other in own)
