"""`compare`, and reading and verifying the ledger."""

import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from casmi_mlflow.api.job import finish, links
from casmi_mlflow.api.result import Result
from casmi_mlflow.comparison.verdict import Verdict, config_difference, judge_change, tuned_on_deciding
from casmi_mlflow.config import configure
from casmi_mlflow.report.comparison import comparison_page, ranking_page
from casmi_mlflow.report.ledger import champions, ledger_page
from casmi_mlflow.report.page import Page
from casmi_mlflow.runtime.errors import CasmiError
from casmi_mlflow.runtime.files import replacing
from casmi_mlflow.stats.rule import DECIDING, false_acceptance
from casmi_mlflow.tracking import provenance
from casmi_mlflow.tracking.ledger import Entry, Ledger, writing
from casmi_mlflow.tracking.loading import VERSUS, LoadedRun, find_run, load_run, sweeps_before
from casmi_mlflow.tracking.recorder import COMPLETE, Recorder, recording
from casmi_mlflow.tracking.store import TrackingStore, open_store
from casmi_mlflow.tracking.verification import mirror_tags, verify

CHAMPION = "champion"
MAX_NOTE = 2000


def compare(
    baseline: str | Result,
    *candidates: str | Result,
    note: str = "",
    allow_unverified: bool = False,
    allow_swept: bool = False,
    overrides: Sequence[str] = (),
) -> Result:
    """Judge each candidate against the baseline by the three-stratum rule, and record it in the ledger.

    A run is a result, an id, an id prefix, a name, ``latest`` or ``champion``. ``overrides`` change ``rule``.
    With several candidates, the result is that of the best, and ``candidates`` ranks them all.
    """
    if not candidates:
        raise CasmiError("Give a baseline and at least one candidate.")
    if len(note) > MAX_NOTE:
        raise CasmiError(f"The note has {len(note):,} characters. Keep it to {MAX_NOTE:,}.")
    rule, store = configure(overrides).config.rule, open_store()
    first, *others = _load(
        store, [run.run_id if isinstance(run, Result) else run for run in (baseline, *candidates)]
    )
    flags, judged = {"allow_unverified": allow_unverified, "allow_swept": allow_swept}, []
    for candidate in {run.run_id: run for run in others}.values():  # all are judged before any is recorded
        verdict = judge_change(first.evaluation, candidate.evaluation, rule, allow_unverified)
        content = {
            "note": note,
            "flags": flags,
            "tuned_on_deciding": _back_door(store, candidate, allow_swept),
        }
        judged.append((verdict, candidate, content))
    # Accepted ones first and then by gain, so that the best of them takes the title.
    judged.sort(key=lambda item: (not item[0].accepted, -item[0].changes[DECIDING].mrr.value))
    results = [_record(store, verdict, first, candidate, content) for verdict, candidate, content in judged]
    if len(results) == 1:
        return results[0]
    text = "\n\n".join([*map(str, results), ranking_page(results).brief()])
    return Result(results[0] | {"candidates": results}, text, results[0].tables)


def ledger(html: str | Path | None = None) -> Result:
    """The champion's history and every comparison, per split. ``html`` names a file to write it to."""
    book = Ledger.read().require_whole()
    by_split = {split: book.of(split) for split in dict.fromkeys(entry["split"] for entry in book.entries)}
    page = ledger_page(by_split, plots=html is not None)
    if html is not None:
        with replacing(Path(html)) as scratch:
            scratch.write_text(page.html(), encoding="utf-8")
    values = {
        "entries": book.entries,
        "champions": {split: champions(own) for split, own in by_split.items()},
    }
    return Result(values, page.brief() + (f"\n\nPage: {Path(html).resolve().as_uri()}" if html else ""))


def verify_ledger() -> Result:
    """Check the chain and its mirror in MLflow, and recompute every verdict from the runs' artifacts."""
    book = Ledger.read()
    problems = verify(open_store(), book)
    title = (
        "The ledger does not hold."
        if problems
        else f"The ledger holds. Entries checked and recomputed: {len(book.entries)}."
    )
    page = Page(title, simulated=False)
    page.items(problems, brief=True)
    return Result({"ok": not problems, "entries": len(book.entries), "problems": problems}, page.brief())


def _load(store: TrackingStore, names: list[str]) -> list[LoadedRun]:
    runs = {name: load_run(store, find_run(store, name)) for name in names if name != CHAMPION}
    if CHAMPION in names:
        if not runs:
            raise CasmiError("Each split has its own champion, so name at least one other run.")
        split = next(iter(runs.values())).evaluation.info["split"]
        if (holder := Ledger.read().require_whole().champion(split)) is None:
            raise CasmiError(
                f"Split {split[:12]} has no champion yet. Name a baseline: the first one becomes champion."
            )
        runs[CHAMPION] = load_run(store, find_run(store, holder))
    return [runs[name] for name in names]


def _back_door(store: TrackingStore, candidate: LoadedRun, allowed: bool) -> list[dict[str, Any]]:
    sweeps = sweeps_before(store, candidate.evaluation, candidate.started)
    moved = tuned_on_deciding(candidate.evaluation, sweeps)
    if moved and not allowed:
        what = ", ".join(f"{row['key']} from {row['before']} to {row['value']}" for row in moved)
        raise CasmiError(
            f"{candidate.name} moves {what} after a sweep searched that on this split, so it may be tuned "
            "on the molecules that decide. Compare the sweep itself, or evaluate with "
            f"from_sweep={moved[0]['sweep']}. --allow-swept overrides this, and the ledger records it."
        )
    return moved


def _record(
    store: TrackingStore, verdict: Verdict, baseline: LoadedRun, candidate: LoadedRun, content: Entry
) -> Result:
    info = candidate.evaluation.info
    content |= {
        "split": info["split"],
        "simulated": info["simulated"],
        "baseline": baseline.record,
        "candidate": candidate.record,
    }
    content |= {
        "config_difference": config_difference(verdict.baseline, verdict.candidate),
        "rule": verdict.rule.model_dump(),
    }
    content |= verdict.numbers() | {"notes": verdict.notes}
    code = provenance.code_state()
    with ExitStack() as stack:
        with writing() as book:
            standing = book.standing(info["split"], baseline.run_id, candidate.run_id, verdict.accepted)
            loosest = min(each["rule"]["sigmas"] for each in (content, *book.of(info["split"])))
            standing["false_acceptance"] = false_acceptance(standing["looks"], loosest)
            entry = None if standing["promoted"] else _repeated(book, content)
            if entry and (run := store.get(entry["run_id"])):
                recorder = Recorder(store, run.info.run_id, run.info.experiment_id)
            else:
                run, recorder = None, stack.enter_context(recording(store, "comparison"))
                stamp = {
                    "time": datetime.now(UTC).isoformat(timespec="seconds"),
                    "user": provenance.user(),
                    "code": code,
                }
                entry = book.append(stamp | {"run_id": recorder.run_id} | content | standing)
            assert entry is not None
            recorder.tags(mirror_tags(book, entry))
        conditions = [{"number": c.number, "holds": c.holds, "text": c.text} for c in verdict.conditions]
        values = (
            entry | standing | {"conditions": conditions, "repeated": run is not None, "url": recorder.url}
        )
        if run is not None and COMPLETE in run.data.tags:
            text = comparison_page(verdict, values, None).brief()
            return Result(
                values,
                f"{text}\n\nThis repeats entry {entry['index']} of the ledger, and is no new "
                f"look.\n{links(recorder)}",
            )
        return _log(recorder, verdict, values, baseline, candidate)


def _repeated(book: Ledger, content: Entry) -> Entry | None:
    """The entry that already says all this, if there is one."""
    for entry in reversed(book.of(content["split"])):
        runs = all(
            entry[role][key] == content[role][key]
            for role in ("baseline", "candidate")
            for key in ("run_id", "artifacts", "metrics")
        )
        if (
            runs
            and all(entry[key] == content[key] for key in ("rule", "flags"))
            and content["note"] in ("", entry["note"])
        ):
            return entry
    return None


def _log(
    recorder: Recorder, verdict: Verdict, values: Entry, baseline: LoadedRun, candidate: LoadedRun
) -> Result:
    outcome = {
        "casmi.verdict": values["verdict"],
        "casmi.reasons": ",".join(values["reasons"]),
        "casmi.baseline": baseline.run_id,
    }
    recorder.name(f"{candidate.name[:100]} vs {baseline.name[:100]}", "")
    linked = {
        "casmi.candidate": candidate.run_id,
        "casmi.split": values["split"],
        "casmi.simulated": values["simulated"],
    }
    recorder.tags(
        outcome
        | linked
        | {
            "casmi.note": values["note"],
            "casmi.baseline_url": baseline.url,
            "casmi.candidate_url": candidate.url,
        }
    )
    recorder.params({"baseline": baseline.run_id, "candidate": candidate.run_id, "rule": values["rule"]})
    recorder.metrics({VERSUS: values["strata"] | {"looks": values["looks"]}})
    on_candidate = Recorder(recorder.store, candidate.run_id, "")
    on_candidate.tags(outcome | {"casmi.comparison": recorder.run_id})
    on_candidate.metrics(
        {VERSUS: {name: {key: n[key] for key in ("delta", "se")} for name, n in values["strata"].items()}}
    )
    cells = verdict.cells()
    with tempfile.TemporaryDirectory() as scratch:
        verdict.replicates().to_parquet(Path(scratch, "bootstrap.parquet"), index=False)
        tables = {"cells": cells, "molecules": verdict.molecules()}
        return finish(recorder, Path(scratch), values, comparison_page(verdict, values, cells), tables)
