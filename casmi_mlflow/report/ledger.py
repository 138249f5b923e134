"""The view of the ledger: each split's champions, and every comparison."""

from collections.abc import Sequence
from typing import Any

from matplotlib.ticker import MaxNLocator

from casmi_mlflow.comparison.records import Entry
from casmi_mlflow.report import figures
from casmi_mlflow.report.page import Page


def champions_by_rule(entries: Sequence[Entry]) -> dict[str, list[dict[str, Any]]]:
    return {rule: champions(own) for rule, own in _by_rule(entries).items()}


def _by_rule(entries: Sequence[Entry]) -> dict[str, list[Entry]]:
    rules = dict.fromkeys(entry.rule.name for entry in entries)
    return {rule: [entry for entry in entries if entry.rule.name == rule] for rule in rules}


def champions(entries: Sequence[Entry]) -> list[dict[str, Any]]:
    """The holders of one title, in order."""
    first = entries[0]
    reigns = [(first, first.baseline, first.decisive.baseline_mrr, "the first baseline")]
    reigns += [(e, e.candidate, e.decisive.candidate_mrr, e.note) for e in entries if e.promoted]
    return [
        {
            "entry": entry.index,
            "time": entry.time,
            "run_id": run.run_id,
            "name": run.name,
            "mrr": mrr,
            "note": note,
        }
        for entry, run, mrr, note in reigns
    ]


def ledger_page(by_split: dict[str, list[Entry]], plots: bool) -> Page:
    page = Page("The ledger", simulated=False)
    if not by_split:
        page.text("It is empty. `casmi compare BASELINE CANDIDATE` makes the first entry.", brief=True)
    for split, entries in by_split.items():
        page.heading(f"Split {split[:12]}")
        last = entries[-1]
        name = f"Split {split[:12]} (SIMULATED DATA)" if last.simulated else f"Split {split[:12]}"
        risk = f"the chance of a false acceptance by now is up to {last.false_acceptance:.1%}"
        page.text(f"{name}. Looks: {last.looks}; {risk}.", brief=True)
        for under_one_rule in _by_rule(entries).values():
            _add_champions(page, under_one_rule, plots)
        page.table(map(_entry_row, entries), brief=True)
    return page


def _add_champions(page: Page, entries: Sequence[Entry], plots: bool) -> None:
    last, holders = entries[-1], champions(entries)
    page.text(f"Under the rule {last.rule.name}, the champion is {holders[-1]['name']}.", brief=True)
    rows = [
        {
            "champion": holder["name"],
            "run": holder["run_id"][:8],
            "since": holder["time"],
            f"MRR in {last.decided_in}": holder["mrr"],
            "note": holder["note"],
        }
        for holder in holders
    ]
    page.table(rows, brief=True)
    if plots:
        caption = "Each candidate, with the interval of its paired difference."
        page.figure(f"history_{last.split[:12]}_{last.rule.name}", _history(entries, holders), caption)


def _entry_row(entry: Entry) -> dict[str, Any]:
    # An entry of format 1 was made when its rule's version was the latest.
    looser = entry.rule.shortfalls() if entry.format > 1 else entry.rule.looser_settings()
    flags = entry.flags.to_json() | {"looser_rule": looser}
    return {
        "entry": entry.index,
        "user": entry.user,
        "baseline": entry.baseline.name,
        "candidate": entry.candidate.name,
        "rule": f"{entry.rule.name} {entry.rule.version}",
        "D": f"{entry.decisive.delta:+.3f}",
        "verdict": entry.verdict,
        "causes": ", ".join(entry.reasons),
        "flags": " ".join(name for name, given in flags.items() if given),
        "note": entry.note,
    }


def _history(entries: Sequence[Entry], holders: list[dict[str, Any]]) -> bytes:
    with figures.canvas(1, 3, entries[0].simulated) as drawing:
        (axis,) = drawing.axes
        steps = [entries[0].index - 1, *(holder["entry"] for holder in holders[1:]), entries[-1].index + 0.5]
        heights = [holder["mrr"] for holder in (*holders, holders[-1])]
        axis.step(steps, heights, where="post", color=figures.MODEL, label="champion")
        for verdict, colour, marker in (("accept", figures.GOOD, "o"), ("reject", figures.BAD, "x")):
            changes = {entry.index: entry.decisive for entry in entries if entry.verdict == verdict}
            low = [change.baseline_mrr + change.low for change in changes.values()]
            high = [change.baseline_mrr + change.high for change in changes.values()]
            scores = [change.candidate_mrr for change in changes.values()]
            axis.vlines(list(changes), low, high, color=colour, linewidth=1)
            axis.plot(list(changes), scores, marker, color=colour, label=verdict)
        axis.set(xlabel="ledger entry", ylabel=f"MRR@25 in {entries[0].decided_in}")
        axis.xaxis.set_major_locator(MaxNLocator(integer=True))
        drawing.figure.legend(loc="outside right center")
    return drawing.png
