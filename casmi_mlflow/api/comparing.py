"""`compare`."""

from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple

from casmi_mlflow.api.job import Overrides, finish, given, listed
from casmi_mlflow.api.result import ComparisonResult, Result
from casmi_mlflow.api.run_names import runs_and_settings
from casmi_mlflow.comparison import Verdict, config_difference, judge_change, tuned_on_deciding
from casmi_mlflow.comparison.records import Comparison, Flags, TunedParameter
from casmi_mlflow.config import configure
from casmi_mlflow.config.uses import used_by
from casmi_mlflow.report.comparison import comparison_page, in_short, ranking_page
from casmi_mlflow.runtime.errors import CasmiError
from casmi_mlflow.runtime.files import scratch_folder
from casmi_mlflow.runtime.masking import masked
from casmi_mlflow.stats.rule import RuleSettings
from casmi_mlflow.tracking.ledger.mirror import current_ledger
from casmi_mlflow.tracking.ledger.titles import CHAMPION, champion_run
from casmi_mlflow.tracking.ledger.verdicts import entering, log_verdict
from casmi_mlflow.tracking.runs.loading import LoadedRun, find_run, load_run
from casmi_mlflow.tracking.runs.publishing import links, table_url
from casmi_mlflow.tracking.runs.recovery import recovered_store
from casmi_mlflow.tracking.runs.sweeps import sweeps_before
from casmi_mlflow.tracking.store import TrackingStore

MAX_NOTE = 2000


class _Judged(NamedTuple):
    baseline: LoadedRun
    candidate: LoadedRun
    verdict: Verdict
    comparison: Comparison


def compare(
    baseline: str | Result,
    *candidates: str | Result,
    note: str = "",
    allow_unverified: bool = False,
    allow_swept: bool = False,
    overrides: Overrides = (),
    rule: str | None = None,
) -> ComparisonResult:
    """Accept or reject each candidate as a change to the baseline, and record that in the ledger.

    Args:
        baseline: A run: its `Result`, its id, an id prefix, its name, ``"latest"`` or ``"champion"``.
        candidates: One run or more, named likewise.
        note: Why you made the change.
        allow_unverified: Let a run pass whose training or swapped check is missing.
        allow_swept: Compare a run that moves a parameter after a sweep of it.
        overrides: Settings of the rule, such as ``["rule.sigmas=3", "scenarios.shares.known=0.3"]``.
            Shares that are not given are those of the baseline's run.
        rule: ``"strata"``, the default, or ``"deployment"``, which judges by the mixture of scenarios.

    Example::

        before, after = evaluate(scorer="library"), evaluate(scorer="analog")
        compare(before, after, note="propagate from analogs")["verdict"]
    """
    note, store = checked_note(note), recovered_store()
    names, typed = runs_and_settings(store, [baseline, *candidates])
    if len(names) < 2:
        raise CasmiError("Give a baseline and at least one candidate.")
    request = configure(used_by("compare", [*typed, *listed([overrides])]), given({}, rule=rule))
    flags = Flags(allow_unverified=allow_unverified, allow_swept=allow_swept)
    first, *others = _load(store, request.config.rule.name, names)
    settings = request.rule(first.evaluation.info.scenario_shares, first.evaluation.info.unlisted_discount)
    distinct = {run.run_id: run for run in others}.values()
    # All are judged before any is recorded. The best accepted one goes first, and so takes the title.
    judged = [_judge(store, first, candidate, settings, flags, note) for candidate in distinct]
    judged.sort(key=lambda one: (not one.verdict.accepted, -one.comparison.decisive.delta))
    results = [_record(store, one) for one in judged]
    if len(results) == 1:
        return results[0]
    ranking = ranking_page([one.comparison for one in judged])
    text = "\n\n".join([*map(str, results), ranking.brief()])
    return ComparisonResult(results[0] | {"candidates": results}, text, results[0].tables, ranking)


def checked_note(note: str) -> str:
    if len(note) > MAX_NOTE:
        raise CasmiError(f"The note has {len(note):,} characters. Keep it to {MAX_NOTE:,}.")
    return masked(note)


def _load(store: TrackingStore, rule: str, names: list[str]) -> list[LoadedRun]:
    runs = {name: load_run(store, find_run(store, name)) for name in names if name != CHAMPION}
    if CHAMPION in names:
        if not runs:
            raise CasmiError("Each split has its own champion, so name at least one other run.")
        split = next(iter(runs.values())).evaluation.info.split
        runs[CHAMPION] = load_run(store, champion_run(store, current_ledger(store), split, rule))
    return [runs[name] for name in names]


def _judge(
    store: TrackingStore,
    baseline: LoadedRun,
    candidate: LoadedRun,
    rule: RuleSettings,
    flags: Flags,
    note: str,
) -> _Judged:
    verdict = judge_change(baseline.evaluation, candidate.evaluation, rule, flags.allow_unverified)
    tuned = tuned_on_deciding(
        candidate.evaluation, sweeps_before(store, candidate.evaluation, candidate.started)
    )
    if tuned and not flags.allow_swept:
        raise _tuned_on_deciding_error(candidate.name, tuned)
    info = candidate.evaluation.info
    comparison = Comparison(
        **verdict.numbers(),
        note=note,
        flags=flags,
        tuned_on_deciding=tuned,
        split=info.split,
        simulated=info.simulated,
        baseline=baseline.record,
        candidate=candidate.record,
        config_difference=config_difference(baseline.evaluation, candidate.evaluation),
        rule=rule,
        notes=verdict.notes,
        advice=verdict.advice,
        protocol=baseline.evaluation.protocol,
    )
    return _Judged(baseline, candidate, verdict, comparison)


def _tuned_on_deciding_error(name: str, tuned: list[TunedParameter]) -> CasmiError:
    what = ", ".join(f"{moved.key} from {moved.before} to {moved.value}" for moved in tuned)
    return CasmiError(
        f"{name} moves {what} after a sweep searched that on this split, so it may be tuned on the molecules "
        f"that decide. Compare the sweep itself, or evaluate with from_sweep={tuned[0].sweep}. --allow-swept "
        "overrides this, and the ledger records it."
    )


def _record(store: TrackingStore, judged: _Judged) -> ComparisonResult:
    verdict = judged.verdict
    with entering(store, judged.comparison) as entered:
        entry, recorder = entered.entry, entered.recorder
        conditions = list(map(asdict, verdict.conditions))
        values = entry.to_json() | {
            "conditions": conditions,
            "repeated": entered.repeated,
            "url": recorder.url,
            "table_url": table_url(recorder, entry.split),
        }
        if entered.repeated and recorder.is_complete:
            page = comparison_page(verdict, entry, None)
            page.text(f"This repeats entry {entry.index} of the ledger, and is no new look.", brief=True)
            return ComparisonResult(values, f"{page.brief()}\n{links(recorder, values)}", page=page)
        log_verdict(recorder, entry, judged.baseline, judged.candidate, in_short(verdict, entry))
        tables = {"cells": verdict.cells(), "molecules": verdict.molecules()}
        with scratch_folder() as folder:
            verdict.replicates().to_parquet(Path(folder, "bootstrap.parquet"), index=False)
            return finish(
                ComparisonResult,
                recorder,
                folder,
                values,
                comparison_page(verdict, entry, tables["cells"]),
                tables,
            )
