"""`compare` and `table`, which set finished runs side by side."""

from pathlib import Path
from typing import Any, NamedTuple

from threadpoolctl import threadpool_limits

from casmi_mlflow.api.from_run import Overrides, listed, runs_and_settings
from casmi_mlflow.api.result import ComparisonResult, Result, TableResult
from casmi_mlflow.comparison.differences import config_difference, tuned_on_deciding
from casmi_mlflow.comparison.league import entrant, paired_differences
from casmi_mlflow.comparison.ledger import Ledger
from casmi_mlflow.comparison.records import Comparison, Costs, Flags, Ruling
from casmi_mlflow.comparison.verdict import Verdict, judge_change
from casmi_mlflow.config.composition import configure
from casmi_mlflow.config.schema import rule_in, used_by
from casmi_mlflow.report.comparison import comparison_page, ranking_page
from casmi_mlflow.report.league import FORMATS, formatted, shown_rows, write_all
from casmi_mlflow.report.ledger import campaign_sentence
from casmi_mlflow.report.page import Page
from casmi_mlflow.report.plain import as_markdown, outcome_word, plain_lines
from casmi_mlflow.runtime.files import scratch_folder
from casmi_mlflow.runtime.masking import masked
from casmi_mlflow.runtime.messages import CasmiError, progress, warn
from casmi_mlflow.stats.rule import RuleSettings, title_of
from casmi_mlflow.tracking.ledger.mirror import CHAMPION, champion_run, current_ledger, named_run
from casmi_mlflow.tracking.ledger.verdicts import entering, log_verdict
from casmi_mlflow.tracking.runs.loading import SCORED, SPLIT, LoadedRun, find_run, finished_runs, load_run
from casmi_mlflow.tracking.runs.publishing import links, one_link, publish, table_url
from casmi_mlflow.tracking.runs.recovery import recovered_store
from casmi_mlflow.tracking.runs.sweeps import sweeps_on
from casmi_mlflow.tracking.store import TrackingStore, open_store
from casmi_mlflow.tracking.views import refresh_views

MAX_NOTE = 2000
_TOLD = ("outcome", "why", "advice", "notes", "cost", "gain_beyond_selection")
_AGAINST_BEST = ("delta", "delta_se", "delta_low", "delta_high", "wins", "losses", "p", "p_holm")


class _Judged(NamedTuple):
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
    details: bool = False,
    format: str | None = None,
    dry_run: bool = False,
) -> ComparisonResult:
    """Say whether each new run is better than the old one, and record that in the ledger.

    Args:
        baseline: The old run: its `Result`, its id, an id prefix, its name, ``"latest"`` or ``"champion"``.
        candidates: One new run or more, named likewise.
        note: Why you made the change.
        allow_unverified: Let a run pass whose training or swapped check is missing.
        allow_swept: Compare a run that moves a parameter after a sweep of it.
        overrides: Settings of the rule, such as ``["rule.sigmas=3", "scenarios.shares.known=0.3"]``.
            Shares that are not given are those of the old run.
        rule: ``"strata"``, the default; ``"deployment"``, which judges by a whole sample; or ``"no_worse"``,
            for a change that only needs to do no harm.
        details: Give every check with its numbers in the result's text.
        format: ``"markdown"``, for a text that can go in a pull request.
        dry_run: Record nothing, in the ledger or in MLflow.

    Example::

        before, after = evaluate(scorer="library"), evaluate(scorer="analog")
        compare(before, after, note="propagate from analogs")["outcome"]
    """
    if format not in (None, "markdown"):
        raise CasmiError(f"There is no format {format} for a verdict. Give markdown, or leave it out.")
    note, store = checked_note(note), open_store() if dry_run else recovered_store()
    names, typed = runs_and_settings(store, listed([baseline, *candidates]))
    if len(names) < 2:
        raise CasmiError("Give an old run and at least one new run.")
    request = configure(used_by("compare", [*typed, *listed([overrides])]), {"rule": rule} if rule else {})
    flags = Flags(allow_unverified=allow_unverified, allow_swept=allow_swept)
    first, *others = _load(store, title_of(request.config.rule.name), names)
    settings = request.rule(first.evaluation.info.scenario_shares, first.evaluation.info.unlisted_discount)
    distinct = {run.run_id: run for run in others}.values()
    with threadpool_limits(1):  # on the bootstrap's small products, BLAS threads only wait for each other
        # All are judged before any is recorded. The best accepted one goes first, and so takes the title.
        judged = [_judge(store, (first, candidate), settings, flags, note) for candidate in distinct]
        judged.sort(key=lambda one: (not one.verdict.accepted, -one.comparison.decisive.delta))
        results = [(_rehearse if dry_run else _record)(store, one, details) for one in judged]
    for one, result in zip(judged, results, strict=True):
        result.text = as_markdown(outcome_word(one.comparison), result.text) if format else result.text
    if len(results) == 1:
        return results[0]
    ranking = ranking_page([one.comparison for one in judged])
    ranked = as_markdown("All runs", ranking.brief()) if format else ranking.brief()
    text = "\n\n".join([*map(str, results), ranked])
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
    store: TrackingStore, pair: tuple[LoadedRun, LoadedRun], rule: RuleSettings, flags: Flags, note: str
) -> _Judged:
    baseline, candidate = pair
    verdict = judge_change(baseline.evaluation, candidate.evaluation, rule, flags.allow_unverified)
    sweeps = sweeps_on(store, candidate.evaluation.molecules, candidate.started)
    if (tuned := tuned_on_deciding(candidate.evaluation, sweeps)) and not flags.allow_swept:
        what = ", ".join(f"{moved.key} from {moved.before} to {moved.value}" for moved in tuned)
        raise CasmiError(
            f"{candidate.name} moves {what} after a sweep searched that on this split, so it may be tuned on "
            "the molecules that decide. Compare the sweep itself, or evaluate with "
            f"from_sweep={tuned[0].sweep}. --allow-swept overrides this, and the ledger records it."
        )
    info = candidate.evaluation.info
    comparison = Comparison(
        **verdict.outcome().to_json(),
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
        cost=Costs.of(baseline.evaluation.info.cost, info.cost),
        why=verdict.why,
        advice=verdict.advice,
        protocol=baseline.evaluation.protocol,
    )
    return _Judged(verdict, comparison)


def _rehearse(store: TrackingStore, judged: _Judged, details: bool) -> ComparisonResult:
    verdict, comparison, ledger = judged.verdict, judged.comparison, current_ledger(store)
    title = {"champion": ledger.champion(comparison.split, comparison.rule.name), "promoted": False}
    ruling = Ruling.model_validate(comparison.to_json() | ledger.standing_after(comparison).to_json() | title)
    values = ruling.to_json() | {"conditions": verdict.conditions_json()} | dict.fromkeys(["run_id", "url"])
    page = comparison_page(verdict, ruling, None)
    text = page.brief() if details else "\n".join(plain_lines(verdict, ruling))
    return ComparisonResult(values, f"{text}\nThis was a dry run: nothing was recorded.", page=page)


def _record(store: TrackingStore, judged: _Judged, details: bool) -> ComparisonResult:
    verdict = judged.verdict
    with entering(store, judged.comparison) as (entry, recorder, repeated):
        if entry.outcome is None:  # it repeats an entry of an earlier release
            entry = entry.model_copy(update={name: getattr(judged.comparison, name) for name in _TOLD})
        values = entry.to_json() | {
            "conditions": verdict.conditions_json(),
            "repeated": repeated,
            "url": recorder.url,
            "table_url": table_url(recorder, entry.split),
        }
        tables, repeats = {}, ""
        if repeated and recorder.is_complete:
            page, repeats = comparison_page(verdict, entry, None), f"This repeats entry {entry.index}. "
        else:
            log_verdict(recorder, entry, judged.comparison, plain_lines(verdict, entry))
            tables = {"cells": verdict.cells(), "molecules": verdict.molecules()}
            page = comparison_page(verdict, entry, tables["cells"])
            with scratch_folder() as folder:
                verdict.replicates().to_parquet(folder / "bootstrap.parquet", index=False)
                values = publish(recorder, folder, values, page, tables)
        lines = [*plain_lines(verdict, entry), repeats + one_link(recorder)]
        text = f"{page.brief()}\n\n{repeats}{links(recorder)}" if details else "\n".join(lines)
        return ComparisonResult(values, text, tables, page)


def table(*runs: str | Result, format: str | None = None, out: str | Path | None = None) -> TableResult:
    """Put runs on one test set or split in one table, best first. No champion changes.

    Args:
        runs: Evaluations or benchmarks, named as for `compare`. The default is all that share the split or
            test set of the latest one.
        format: ``"markdown"``, ``"latex"`` or ``"csv"``, for the result's text.
        out: A folder for the table in all three, every pair's test, and the figures as PDF and SVG.

    Example::

        print(table("SIRIUS", "MetFrag", "ours", format="latex"))
    """
    if format is not None and format not in FORMATS:
        raise CasmiError(f"There is no format {format}. They are: {', '.join(FORMATS)}.")
    store = recovered_store()
    names, settings = runs_and_settings(store, listed(runs))
    found, book = _chosen(store, names, used_by("table", settings)), current_ledger(store)
    refresh_views(store, book)
    first, entrants, pools = load_run(store, found[0], SCORED).evaluation, [], set()
    with progress("Reading runs", len(found)) as advance:
        for run in found:
            evaluation = load_run(store, run, SCORED).evaluation
            entrants.append(entrant(_about(run, book), evaluation, first))
            pools.add(evaluation.info.pool)
            advance(1)
    entrants.sort(key=lambda one: -one.row["mrr"])
    pairs = paired_differences(entrants, first.bootstrap.confidence)
    against_best = pairs[pairs["first"] == 0].set_index("second")[list(_AGAINST_BEST)].to_dict("index")
    rows = [one.row | against_best.get(i, dict.fromkeys(_AGAINST_BEST)) for i, one in enumerate(entrants)]
    pairs = pairs.assign(**{side: [rows[i]["name"] for i in pairs[side]] for side in ("first", "second")})

    stratum, info = first.protocol.deciding, first.info
    where = f"test set {info.split[:12]}" if info.given_test else f"{stratum} of split {info.split[:12]}"
    simulated = any(run.data.tags.get("casmi.simulated") == "true" for run in found)
    page = Page(f"{len(rows)} runs on the {len(first.of(stratum)):,} molecules of {where}", simulated)
    page.table(shown_rows(rows), brief=True)
    run_ids = {row["run_id"] for row in rows}
    campaigns = [campaign for campaign in book.campaigns().values() if campaign.champion.run_id in run_ids]
    page.items(dict.fromkeys(map(campaign_sentence, campaigns)), brief=True)
    if len(pools) > 1:
        warn("These runs did not rank the same candidates, so part of a difference may be their lists'.")
    for shortfall in info.shortfalls:
        warn(f"{shortfall}, so these scores are inflated.")
    if simulated and format:
        warn("These numbers are of simulated data.")
    values = {"rows": rows, "pairs": pairs.to_dict("records"), "split": info.split, "simulated": simulated}
    text = formatted(rows, format).rstrip("\n") if format else page.brief()
    if out is not None:
        files = write_all(Path(out).expanduser(), rows, pairs, [one.curve for one in entrants], simulated)
        values["files"] = list(map(str, files))
        text += "" if format else f"\n\nWrote {', '.join(file.name for file in files)} to {out}."
    return TableResult(values, text, {"pairs": pairs}, page)


def _chosen(store: TrackingStore, names: list[str], settings: list[str]) -> list[Any]:
    found = [named_run(store, name, rule_in(settings), SCORED) for name in names] or finished_runs(store)
    found = list({run.info.run_id: run for run in found}.values())
    for run in found:
        if len({each.data.tags.get(SPLIT) for each in (run, found[0])} - {None}) > 1:
            raise CasmiError(
                f"{found[0].info.run_name} and {run.info.run_name} are on different splits or test sets, so "
                "they cannot be paired. Score them on the same molecules, with the same identity."
            )
    return found


def _about(run: Any, book: Ledger) -> dict[str, Any]:
    run_id = run.info.run_id
    rules = sorted(rule for (_, rule), holders in book.history.titles().items() if holders == {run_id})
    gains = [campaign.status for campaign in book.campaigns().values() if campaign.champion.run_id == run_id]
    return {
        "name": run.info.run_name,
        "run_id": run_id,
        "champion": bool(rules),
        "champion_of": rules,
        "gain": gains[0] if gains else None,
        "verdict": run.data.tags.get("casmi.verdict"),
    }
