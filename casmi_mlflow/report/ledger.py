"""The view of the ledger: each split's champions, and every comparison."""

from collections.abc import Sequence
from typing import Any

from matplotlib.ticker import MaxNLocator

from casmi_mlflow.report import figures
from casmi_mlflow.report.page import Page
from casmi_mlflow.stats.rule import DECIDING, RuleSettings

Entry = dict[str, Any]


def champions(entries: Sequence[Entry]) -> list[dict[str, Any]]:
    """The holders of one split's title, in order."""
    reigns = [(entries[0], "baseline"), *((entry, "candidate") for entry in entries if entry["promoted"])]
    return [
        {
            "entry": entry["index"],
            "time": entry["time"],
            "run_id": entry[role]["run_id"],
            "name": entry[role]["name"],
            "mrr": entry["strata"][DECIDING][f"{role}_mrr"],
            "note": entry["note"] if role == "candidate" else "the first baseline",
        }
        for entry, role in reigns
    ]


def ledger_page(by_split: dict[str, list[Entry]], plots: bool) -> Page:
    page = Page("The ledger", simulated=False)
    if not by_split:
        page.text("It is empty. `casmi compare BASELINE CANDIDATE` makes the first entry.", brief=True)
    for split, entries in by_split.items():
        last, holders = entries[-1], champions(entries)
        page.heading(f"Split {split[:12]}")
        page.text(
            f"Split {split[:12]}{' (SIMULATED DATA)' * last['simulated']}: the champion is "
            f"{holders[-1]['name']}. Looks: {last['looks']}; the chance of a false acceptance by now is up "
            f"to {last['false_acceptance']:.1%}.",
            brief=True,
        )
        page.table(
            (
                {
                    "champion": h["name"],
                    "run": h["run_id"][:8],
                    "since": h["time"],
                    f"MRR {DECIDING}": h["mrr"],
                    "note": h["note"],
                }
                for h in holders
            ),
            brief=True,
        )
        if plots:
            page.figure(
                f"history_{split[:12]}",
                _history(entries, holders),
                "Each candidate, with the interval of its paired difference.",
            )
        page.table(
            (
                {
                    "entry": e["index"],
                    "user": e["user"],
                    "baseline": e["baseline"]["name"],
                    "candidate": e["candidate"]["name"],
                    "D": f"{e['strata'][DECIDING]['delta']:+.3f}",
                    "verdict": e["verdict"],
                    "causes": ", ".join(e["reasons"]),
                    "flags": _flags(e),
                    "note": e["note"],
                }
                for e in entries
            ),
            brief=True,
        )
    return page


def _flags(entry: Entry) -> str:
    flags = entry["flags"] | {"looser_rule": RuleSettings(**entry["rule"]).shortfalls()}
    return " ".join(name for name, given in flags.items() if given)


def _history(entries: Sequence[Entry], holders: list[dict[str, Any]]) -> bytes:
    with figures.canvas(1, 3, entries[0]["simulated"]) as drawing:
        (axis,) = drawing.axes
        x = [
            entries[0]["index"] - 1,
            *(holder["entry"] for holder in holders[1:]),
            entries[-1]["index"] + 0.5,
        ]
        axis.step(
            x,
            [holder["mrr"] for holder in (*holders, holders[-1])],
            where="post",
            color=figures.MODEL,
            label="champion",
        )
        for verdict, colour, marker in (("accept", figures.GOOD, "o"), ("reject", figures.BAD, "x")):
            points = [
                (entry["index"], entry["strata"][DECIDING])
                for entry in entries
                if entry["verdict"] == verdict
            ]
            at = [index for index, _ in points]
            axis.vlines(
                at,
                *([n["baseline_mrr"] + n[end] for _, n in points] for end in ("low", "high")),
                color=colour,
                linewidth=1,
            )
            axis.plot(at, [n["candidate_mrr"] for _, n in points], marker, color=colour, label=verdict)
        axis.set(xlabel="ledger entry", ylabel=f"MRR@25 in {DECIDING}")
        axis.xaxis.set_major_locator(MaxNLocator(integer=True))
        drawing.figure.legend(loc="outside right center")
    return drawing.png
