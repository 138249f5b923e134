"""The view of the ledger: each split's champions, and every comparison."""

from collections.abc import Mapping, Sequence
from typing import Any

from matplotlib.ticker import MaxNLocator

from casmi_mlflow.comparison.history import CONFIRMED, Campaign, looks_in
from casmi_mlflow.comparison.ledger import Ledger
from casmi_mlflow.comparison.records import Confirmation, Entry, Loss, Registration, RunRecord
from casmi_mlflow.comparison.run_faults import FAULTS, GATES, MISSING_CHECKS
from casmi_mlflow.report import figures
from casmi_mlflow.report.comparison import add_differences
from casmi_mlflow.report.page import Link, Page, with_interval
from casmi_mlflow.report.plain import outcome_word
from casmi_mlflow.stats.outcome import NO_CHANGE, NOISE, NOT_TRUSTED, Cause, causes_of
from casmi_mlflow.stats.protocol import PROTOCOL, Protocol
from casmi_mlflow.stats.rule import NO_WORSE_RULE
from casmi_mlflow.stats.superseded_rules import SUPERSEDED


def ledger_page(book: Ledger, plots: bool, urls: dict[str, str], problems: list[str] | None) -> Page:
    """``urls`` has the runs' addresses in MLflow, and ``problems`` what verifying found, if that was done."""
    page = Page("The ledger", simulated=False)
    _add_verification(page, problems)
    if not (book.entries or book.confirmations or book.registrations):
        page.text("It is empty. `casmi compare OLD NEW` makes the first entry.", brief=True)
    for split, entries in book.by_split().items():
        page.heading(f"Split {split[:12]}")
        name = f"Split {split[:12]} (SIMULATED DATA)" if entries[-1].simulated else f"Split {split[:12]}"
        page.text(f"{name}. Comparisons: {looks_in(entries)[0]}.", brief=True)
        for rule, under_one_rule in _by_rule(entries).items():
            page.text(f"Under the rule {rule}, {_title_state(book, split, rule)}", brief=True)
            if campaign := book.campaign(split, rule):
                tone = "good" if campaign.status == CONFIRMED else "warning"
                page.text(campaign_sentence(campaign), brief=True, tone=tone)
            _add_champions(page, under_one_rule, urls, plots)
        page.table(map(_entry_row, entries), brief=True)
        for entry in entries if plots else ():
            _add_entry(page, entry, urls)
    if book.confirmations:
        page.heading("Confirmations")
        page.table((_confirmation_row(entry, urls) for entry in book.confirmations), brief=True)
    if book.registrations:
        page.heading("Registered models")
        page.table((_model_row(book, model) for model in book.registrations), brief=True)
    if book.losses:
        page.heading("Lost runs")
        rows = [
            _who_and_when(loss) | {"lost run": run_id, "name": book.names().get(run_id), "note": loss.note}
            for loss in book.losses
            for run_id in loss.lost
        ]
        page.table(rows, brief=True)
    return page


def champions_by_rule(entries: Sequence[Entry]) -> dict[str, list[dict[str, Any]]]:
    return {rule: _champions(own) for rule, own in _by_rule(entries).items()}


def _by_rule(entries: Sequence[Entry]) -> dict[str, list[Entry]]:
    rules = dict.fromkeys(entry.rule.name for entry in entries if entry.rule.name != NO_WORSE_RULE)
    return {rule: [entry for entry in entries if entry.rule.name == rule] for rule in rules}


def _champions(entries: Sequence[Entry]) -> list[dict[str, Any]]:
    """List the holders of one title, in order."""
    reigns: list[tuple[Entry, RunRecord, float, str]] = []
    for entry in entries:
        change, crowned = entry.decisive, {run.run_id for _, run, _, _ in reigns}
        baseline = entry.baseline.run_id
        if baseline not in crowned and (entry.promoted or entry.champion == baseline):
            reigns.append((entry, entry.baseline, change.baseline_mrr, "the first old run"))
        if entry.promoted and entry.champion == entry.candidate.run_id:
            reigns.append((entry, entry.candidate, change.candidate_mrr, entry.note))
        elif entry.promoted:
            reigns.append((entry, entry.baseline, change.baseline_mrr, "beat the other champion"))
    return [
        {"entry": e.index, "time": e.time, "run_id": run.run_id, "name": run.name, "mrr": mrr, "note": note}
        for e, run, mrr, note in reigns
    ]


def campaign_sentence(campaign: Campaign) -> str:
    champion = campaign.champion.name
    if opening := campaign.opening:
        return (
            f"The gain of {champion} over {opening.baseline.name} is {campaign.status}: "
            f"{with_interval(opening.delta, opening.low, opening.high, '+')} on {opening.asked}."
        )
    command = "`casmi confirm` measures it on sealed ones, once."
    if campaign.sealed_set_is_used:
        command = "The sealed set is used up; `casmi confirm test=FILE` measures it on new spectra."
    return (
        f"The gain of {champion} over {campaign.first.name}, {campaign.selected:+.3f}, is not confirmed yet. "
        f"It was selected on these molecules, and so is optimistic. {command}"
    )


def _who_and_when(entry: Entry | Confirmation | Loss) -> dict[str, Any]:
    stamp = {"entry": entry.index, "time": entry.time[:16].replace("T", " "), "user": entry.user}
    if isinstance(entry, Loss):
        return stamp
    return stamp | {"old run": entry.baseline.name, "new run": entry.candidate.name}


def _confirmation_row(entry: Confirmation, urls: dict[str, str]) -> dict[str, object]:
    return _who_and_when(entry) | {
        "measured on": entry.asked,
        "gain (interval)": with_interval(entry.delta, entry.low, entry.high, "+"),
        "result": entry.result.upper(),
        "why": " ".join(_causes_by_name(entry, PROTOCOL)),
        "code": _code(entry.code) + (", with uncommitted changes" if entry.code.get("dirty") else ""),
        "run": Link(entry.run_id[:8], urls.get(entry.run_id, "")),
    }


def _model_row(book: Ledger, model: Registration) -> dict[str, Any]:
    is_champion = frozenset([model.source]) in book.history.titles().values()
    return {
        "entry": model.index,
        "time": model.time,
        "model": f"{model.model} version {model.version}",
        "fitted from": book.names().get(model.source or "", model.source),
        "alias given": model.alias,
        "its run is still champion": model.alias and is_champion,
    }


def _add_verification(page: Page, problems: list[str] | None) -> None:
    if problems is None:
        text = "The chain of hashes is whole. Its verdicts were not checked against a store."
        page.text(text, tone="warning")
    elif problems:
        page.text("The ledger does not verify.", brief=True, tone="bad")
        page.items(problems, brief=True, tone="warning")
    else:
        text = "The chain verifies: it agrees with MLflow, and each verdict follows from its runs."
        page.text(text, tone="good")


def _add_entry(page: Page, entry: Entry, urls: dict[str, str]) -> None:
    pair = f"{entry.candidate.name} against {entry.baseline.name}"
    page.heading(f"Entry {entry.index}: {pair}, {outcome_word(entry)}")
    page.text(f"{entry.time}, by {entry.user}. {entry.note}")
    runs = {
        "old run": entry.baseline.to_json(),
        "new run": entry.candidate.to_json(),
        "comparison": entry.code | {"run_id": entry.run_id},
    }
    page.table(
        {
            "role": role,
            "name": run.get("name"),
            "run": Link(run["run_id"][:8], urls.get(run["run_id"], "")),
            "code": _code(run),
            "uncommitted changes": run.get("dirty"),
        }
        for role, run in runs.items()
    )
    add_differences(page, entry.config_difference, brief=False)


def _code(run: Mapping[str, Any]) -> str:
    if commit := run.get("commit"):
        return f"commit {commit[:12]}"
    known = [f"{name} {run[name][:12]}" for name in ("release", "source") if run.get(name)]
    return ", ".join(["not in git", *known])


def title_sentences(book: Ledger) -> list[str]:
    return [
        f"On split {split[:12]}, under the rule {rule}, {_title_state(book, split, rule)}"
        for split, rule in book.history.titles()
    ]


def _title_state(book: Ledger, split: str, rule: str) -> str:
    holders = sorted(book.history.titles()[split, rule])
    names = " and ".join(book.names()[holder] for holder in holders)
    if not holders:
        return "the champion was lost. The next comparison's old run takes its place."
    if len(holders) == 1:
        return f"the champion is {names}."
    command = f"casmi compare {holders[0][:8]} {holders[1][:8]} rule={rule}"
    return f"{names} are champions of merged branches. Settle that with `{command}`."


def _add_champions(page: Page, entries: Sequence[Entry], urls: dict[str, str], plots: bool) -> None:
    last, holders = entries[-1], _champions(entries)
    rows = [
        {
            "champion": holder["name"],
            "run": Link(holder["run_id"], urls.get(holder["run_id"], "")),
            "since": holder["time"],
            f"MRR in {last.decided_in}": holder["mrr"],
            "note": holder["note"],
        }
        for holder in holders
    ]
    page.table(rows, brief=True)
    if plots:
        caption = "Each new run, with the interval of its paired difference."
        page.figure(f"history_{last.split[:12]}_{last.rule.name}", _history(entries, holders), caption)


def _entry_row(entry: Entry) -> dict[str, Any]:
    superseded = SUPERSEDED.get((entry.rule.name, entry.rule.version))
    was_latest = superseded and entry.format == superseded.latest_in_format
    looser = entry.rule.looser_settings() if was_latest else entry.rule.shortfalls()
    flags = entry.flags.to_json() | {"looser_rule": looser}
    share = None if entry.outcome == NOT_TRUSTED else entry.share_to_count_on
    return _who_and_when(entry) | {
        "rule": f"{entry.rule.name} {entry.rule.version}",
        "gain": f"{entry.decisive.delta:+.3f}" + ("" if share is None else f" (count on {share:.0%})"),
        "outcome": outcome_word(entry),
        "why": " ".join(entry.why or _causes_by_name(entry, entry.protocol)),
        "flags": " ".join(name for name, given in flags.items() if given),
        "note": entry.note,
    }


def _causes_by_name(entry: Entry | Confirmation, protocol: Protocol) -> list[str]:
    """A confirmation, or an entry of an earlier release, has only its causes' names."""
    causes: list[Cause[Any]] = [NO_CHANGE, NOISE, *causes_of(entry.rule.name, protocol)]
    causes += FAULTS + GATES + MISSING_CHECKS
    return [next(cause.sentence for cause in causes if cause.name == name) for name in entry.reasons]


def _history(entries: Sequence[Entry], holders: list[dict[str, Any]]) -> list[bytes]:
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
        axis.figure.legend(loc="outside lower center", ncols=3)
    return drawing.png
