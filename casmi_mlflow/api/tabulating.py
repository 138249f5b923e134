"""`table`."""

from pathlib import Path
from typing import Any

from casmi_mlflow.api.result import Result, TableResult
from casmi_mlflow.api.run_names import runs_and_settings, scored_run
from casmi_mlflow.comparison.league import entrant, paired_differences
from casmi_mlflow.config.uses import used_by
from casmi_mlflow.report.confirmation import campaign_sentence
from casmi_mlflow.report.league import FORMATS, formatted, shown_rows, write_all
from casmi_mlflow.report.page import Page
from casmi_mlflow.runtime.errors import CasmiError
from casmi_mlflow.runtime.progress import progress, warn
from casmi_mlflow.tracking.ledger.chain import Ledger
from casmi_mlflow.tracking.ledger.mirror import current_ledger
from casmi_mlflow.tracking.runs.loading import SCORED, SPLIT, finished_runs, load_run
from casmi_mlflow.tracking.runs.recovery import recovered_store
from casmi_mlflow.tracking.store import TrackingStore
from casmi_mlflow.tracking.ui.views import refresh_views

_AGAINST_BEST = ("delta", "delta_se", "delta_low", "delta_high", "wins", "losses", "p", "p_holm")


def table(*runs: str | Result, format: str | None = None, out: str | Path | None = None) -> TableResult:
    """Put runs on one test set or split in one table, best first. No title moves.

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
    names, settings = runs_and_settings(store, runs)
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
    listed = {row["run_id"] for row in rows}
    campaigns = [campaign for campaign in book.campaigns().values() if campaign.champion.run_id in listed]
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
    found = [scored_run(store, name, settings) for name in names] or finished_runs(store)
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
    verdict = run.data.tags.get("casmi.verdict")
    gains = [campaign.status for campaign in book.campaigns().values() if campaign.champion.run_id == run_id]
    return {
        "name": run.info.run_name,
        "run_id": run_id,
        "champion": bool(rules),
        "champion_of": rules,
        "gain": gains[0] if gains else None,
        "verdict": verdict,
    }
