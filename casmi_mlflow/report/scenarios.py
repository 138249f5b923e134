"""The scenarios and their mixture, in the views of an evaluation and of a comparison."""

from collections.abc import Iterator, Mapping
from typing import Any

from casmi_mlflow.comparison.records import Entry, MeanDifference
from casmi_mlflow.report.page import Page, with_interval
from casmi_mlflow.stats.protocol import KNOWN, SCENARIOS, UNLISTED

_UNLISTED_CAVEAT = (
    "unlisted has not been backtested, and is likely optimistic: its molecules come from well-studied "
    "families."
)


def add_scenarios(page: Page, scenarios: Mapping[str, Mapping[str, Any]], mixture: Mapping[str, Any]) -> None:
    def score(numbers: Mapping[str, Any]) -> str:
        if numbers["mrr"] is None:
            return "not available"
        return with_interval(numbers["mrr"], numbers["mrr_low"], numbers["mrr_high"])

    rows = [
        {
            "scenario": name,
            "molecules": numbers["molecules"],
            "share": f"{numbers['share']:.0%}",
            "MRR@25 (interval)": score(numbers),
            "the molecule": SCENARIOS[name],
        }
        for name, numbers in scenarios.items()
    ]
    rows.append({"scenario": _mixture_name(bool(mixture["without"])), "MRR@25 (interval)": score(mixture)})
    page.heading("Scenarios")
    page.table(rows, brief=True)
    if scenarios[UNLISTED]["mrr"]:
        page.text(_UNLISTED_CAVEAT, brief=True, tone="quiet")


def add_scenario_changes(page: Page, entry: Entry, decides: bool) -> None:
    if entry.mixture is None or entry.rule.shares is None:
        return
    shares = entry.rule.shares.fractions()
    rows = [
        {"scenario": name, "share": f"{shares[name]:.0%}", **_change_cells(entry.scenarios.get(name))}
        for name in SCENARIOS
    ]
    name = _mixture_name(KNOWN not in entry.scenarios)
    rows.append({"scenario": f"{name} (decides)" if decides else name, **_change_cells(entry.mixture)})
    page.table(rows, brief=True)


def scenario_remarks(entry: Entry) -> Iterator[str]:
    if entry.known_range:
        low, high = entry.known_range
        yield f"The shares are a belief. This verdict stands for a known share from {low:.0%} to {high:.0%}."
    if UNLISTED in entry.scenarios and entry.scenarios[UNLISTED].delta:
        yield _UNLISTED_CAVEAT


def _mixture_name(lacks_known: bool) -> str:
    return "mixture, without known" if lacks_known else "mixture"


def _change_cells(change: MeanDifference | None) -> dict[str, Any]:
    if change is None:
        return {"baseline": None, "candidate": None, "D (interval)": "not available", "s.e.": None}
    return {
        "baseline": change.baseline_mrr,
        "candidate": change.candidate_mrr,
        "D (interval)": with_interval(change.delta, change.low, change.high, "+"),
        "s.e.": change.se,
    }
