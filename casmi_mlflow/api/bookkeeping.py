"""Reading, verifying and mending the ledger, and logging what an outage held back."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from casmi_mlflow.api.comparing import checked_note
from casmi_mlflow.api.result import LedgerResult, LossResult, MergeResult, R, SyncResult, VerificationResult
from casmi_mlflow.comparison.ledger import PATH, Ledger, lines_of, merge_lines, parse_line
from casmi_mlflow.report.ledger import champions_by_rule, ledger_page, title_sentences
from casmi_mlflow.report.page import Page
from casmi_mlflow.runtime.files import existing_file, locked, require_output
from casmi_mlflow.runtime.messages import CasmiError, warn
from casmi_mlflow.stats.rule import STRATA_RULE
from casmi_mlflow.tracking.ledger.mirror import Mirror, current_ledger
from casmi_mlflow.tracking.ledger.verdicts import acknowledge
from casmi_mlflow.tracking.ledger.verification import examine
from casmi_mlflow.tracking.runs.recorder import waiting_for
from casmi_mlflow.tracking.runs.recovery import recover, recovered_store
from casmi_mlflow.tracking.store import StoreUnreachable, TrackingStore, open_store, store_exists
from casmi_mlflow.tracking.views import refresh_views


def ledger(html: str | Path | None = None) -> LedgerResult:
    """Show the champion's history and every comparison, per split. ``html`` names a file to write it to."""
    if html is not None:
        require_output(Path(html))
    book = Ledger.read().require_whole()
    if store := _store_if_any():
        refresh_views(store, current_ledger(store, book))
    urls, problems = {}, None
    if store and html is not None:
        named = {*book.names(), *(link.run_id for link in book.links)}
        urls = {run_id: store.link(store.experiment_id, run_id) for run_id in named}
        problems = examine(store, book).problems
    page = ledger_page(book, html is not None, urls, problems)
    text = page.brief() if html is None else page.write(Path(html))
    by_rule = {split: champions_by_rule(entries) for split, entries in book.by_split().items()}
    values = {
        "entries": [entry.to_json() for entry in book.entries],
        "champions": {split: own[STRATA_RULE] for split, own in by_rule.items() if STRATA_RULE in own},
        "champions_by_rule": by_rule,
        "titles": _titles(book),
        "confirmations": [entry.to_json() for entry in book.confirmations],
        "losses": [loss.to_json() for loss in book.losses],
        "models": [model.to_json() for model in book.registrations],
        "checked": store is not None,
    }
    return LedgerResult(values, text, page=page)


def verify_ledger(full: bool = False) -> VerificationResult:
    """Check the chain and its mirror in MLflow, and recompute the verdicts from the runs' artifacts.

    A verdict that held before is recomputed only if one of its runs has been touched, or with ``full``.
    The result has ``ok``, and lists the ``problems``.
    """
    book = Ledger.read()
    findings = examine(recovered_store(), book, full)
    problems, notes, count = findings.problems, findings.notes, len(book.links)
    holds = f"The ledger holds. Entries checked: {count}. Verdicts recomputed: {findings.recomputed}."
    title = "The ledger does not hold." if problems else holds
    values = {"ok": not problems, "entries": count, "problems": problems}
    return _brief(VerificationResult, values | {"notes": notes} if notes else values, title, problems + notes)


def merge_ledger(file: str | Path | None = None) -> MergeResult:
    """Join another ledger's entries to this one. With no file, fetch those that it lacks from the store.

    It also settles a git conflict in the ledger. If each side has its own champion, compare the two.

    Example::

        merge_ledger("theirs.jsonl")["entries"]
    """
    more = lines_of(existing_file(file, "ledger")) if file is not None else []
    if any(map(bytes.strip, more)) and not any(parse_line(line, f"A line of {file}") for line in more):
        raise CasmiError(f"{file} holds no ledger entry. Give a copy of runs/ledger.jsonl.")
    store = _store_if_any()
    with locked(PATH):
        if store and file is None:
            more = Mirror.of(store, Ledger.read()).lacking_lines()
        book, added = merge_lines(PATH, more)
    if store:
        refresh_views(store, book)
    title = f"Entries added: {added}. The ledger now has {len(book.links)}."
    values = {"entries": len(book.links), "added": added, "titles": _titles(book)}
    return _brief(MergeResult, values, title, title_sentences(book))


def acknowledge_loss(*runs: str, note: str = "") -> LossResult:
    """Record in the ledger that compared runs are gone, so that it verifies again.

    Their comparisons stay, and count. If one is champion, the next comparison's old run takes its place.

    Args:
        runs: Each one's id, id prefix or name, as the ledger has it.
        note: What happened.
    """
    store = recovered_store()
    book = current_ledger(store)
    lost, names = sorted(examine(store, book).lost), book.names()
    chosen: set[str] = set()
    for text in runs or [""]:
        matching = [one for one in lost if text and (one.startswith(text) or names.get(one) == text)]
        if not matching:
            listed = ", ".join(f"{names.get(one, 'a comparison')} ({one[:8]})" for one in lost) or "none"
            raise CasmiError(f"{text!r} names no run that the ledger has lost. Lost runs: {listed}.")
        chosen.update(matching)
    loss = acknowledge(store, sorted(chosen), checked_note(note))
    title = f"Entry {loss.index} records the loss of {', '.join(name[:8] for name in loss.lost)}."
    return _brief(LossResult, loss.to_json(), title, title_sentences(Ledger.read()))


def sync() -> SyncResult:
    """Log the results that were kept because the tracking store was down, or refused them."""
    store = open_store()
    sent = recover(store, refused_too=True)
    if left := [box for box in waiting_for(store.uri) if store.get(box.run_id)]:
        raise CasmiError(f"Runs logged: {len(sent)}. Still to be logged: {len(left)}, for the causes above.")
    return SyncResult({"logged": sent}, f"Runs logged: {len(sent)}.")


def _brief(kind: type[R], values: dict[str, Any], title: str, sentences: Iterable[str]) -> R:
    page = Page(title, simulated=False)
    page.items(sentences, brief=True)
    return kind(values, page.brief(), page=page)


def _store_if_any() -> TrackingStore | None:
    try:
        if store_exists():
            return recovered_store()
        cause = "There is no MLflow store here."
    except StoreUnreachable as error:
        cause = str(error)
    if PATH.exists():
        warn(f"The ledger was not checked against the store, so it may be stale. {cause}")
    return None


def _titles(book: Ledger) -> list[dict[str, object]]:
    gains = {title: campaign.status for title, campaign in book.campaigns().items()}
    return [
        {
            "split": split,
            "rule": rule,
            "champion": book.champion(split, rule),
            "holders": sorted(holders),
            "gain": gains.get((split, rule)),
        }
        for (split, rule), holders in book.history.titles().items()
    ]
