"""The view of a verdict, whether on the strata or on sealed molecules."""

from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd

from casmi_mlflow.comparison import records
from casmi_mlflow.comparison.verdict import Verdict
from casmi_mlflow.report import figures
from casmi_mlflow.report.molecules import molecule_label, structure_svg
from casmi_mlflow.report.page import Page, with_interval
from casmi_mlflow.report.plain import SIMULATED, outcome_word, plain_lines
from casmi_mlflow.scorers.framework.identity import TARGET
from casmi_mlflow.stats.casemix import NOT_ESTIMABLE
from casmi_mlflow.stats.cells import Bias
from casmi_mlflow.stats.mixture import UNLISTED_CAVEAT
from casmi_mlflow.stats.outcome import NOT_TRUSTED, WORSE
from casmi_mlflow.stats.protocol import KNOWN, SCENARIOS
from casmi_mlflow.stats.ranks import ZERO
from casmi_mlflow.stats.rule import RuleSettings

_MOVERS = 4


def comparison_page(verdict: Verdict, entry: records.Ruling, cells: pd.DataFrame | None) -> Page:
    """Show a verdict with its ledger entry. Without ``cells``, the page has only its brief parts."""
    page = Page(f"{entry.candidate.name} against {entry.baseline.name}", entry.simulated)
    tone = "good" if verdict.accepted else "bad" if verdict.meaning in (WORSE, NOT_TRUSTED) else "warning"
    _add_plain_lines(page, plain_lines(verdict, entry), tone)
    page.heading("Every number")
    _add_strata(page, entry)
    _add_scenarios(page, entry)
    if cells is not None:
        _add_forest(page, entry)
    _add_peers(page, entry, brief=True)

    page.heading("The rule")
    causes = f" ({', '.join(entry.reasons)})" if entry.reasons else ""
    page.text(f"Rule {entry.rule.name}, version {entry.rule.version}: {entry.verdict}{causes}.", brief=True)
    _add_checks(page, verdict)
    if verdict.accepted or verdict.bias.verdict == "concentrated":  # a refused gain is not "believable"
        page.text(_bias(verdict.bias), brief=True)
    page.items(_remarks(entry), brief=True)
    page.items(verdict.notes, brief=True, tone="warning")
    runs = {entry.baseline.name: verdict.baseline, entry.candidate.name: verdict.candidate}
    costs = [{"run": name, **run.info.cost.to_json()} for name, run in runs.items() if run.info.cost]
    page.table(costs, brief=True)
    page.heading("What differs")
    add_differences(page, entry.config_difference, brief=True)
    if entry.note:
        page.text(f"Note: {entry.note}", brief=True)
    if cells is not None:
        page.heading("Cells")
        caption = "The difference in MRR@25 per cell, with molecules in brackets. * marks a small cell."
        panels = figures.heat_map(cells, verdict.baseline.molecules, "delta", page.simulated, signed=True)
        page.figure("cells", panels, caption)
        _add_movers(page, verdict.molecules(), entry.protocol.deciding)
    return page


def confirmation_page(entry: records.Confirmation, verdict: Verdict, lines: list[str]) -> Page:
    page = Page(f"Confirmation of {entry.candidate.name} against {entry.baseline.name}", entry.simulated)
    _add_plain_lines(page, lines, "warning" if entry.reused else "good" if entry.confirmed else "bad")
    _add_peers(page, verdict.outcome(), brief=False)
    page.heading("The checks")
    page.aside(f"The rule {entry.rule.name}, on {entry.asked}.")
    _add_checks(page, verdict)
    return page


def ranking_page(comparisons: Sequence[records.Comparison]) -> Page:
    first = comparisons[0]
    page = Page(f"The runs against {first.baseline.name}, best first", first.simulated)
    rows = [
        {
            "run": one.candidate.name,
            "gain in MRR (interval)": _difference_cells(one.decisive)["difference (interval)"],
            "outcome": outcome_word(one),
        }
        for one in comparisons
    ]
    page.table(rows, brief=True)
    return page


def _add_plain_lines(page: Page, lines: list[str], tone: str) -> None:
    page.text(lines[0], brief=True, tone=tone)
    page.items((line for line in lines[1:] if line not in ("", SIMULATED)), brief=True)


def _add_checks(page: Page, verdict: Verdict) -> None:
    lines = (
        f"{'holds' if holds else 'FAILS'} ({check.name}) {text}" for check, holds, text in verdict.conditions
    )
    page.items(lines, brief=True)


def _add_strata(page: Page, entry: records.Ruling) -> None:
    rows = [
        {
            "stratum": f"{name} (decides)" if name == entry.decided_in else name,
            **_change_cells(change),
            "standardised": f"{change.standardised.delta:+.3f}" if change.standardised else NOT_ESTIMABLE,
            "wins/ties/losses": f"{change.wins}/{change.ties}/{change.losses}",
        }
        for name, change in ({entry.protocol.deciding: entry.deciding} | entry.strata).items()
    ]
    page.table(rows, brief=True)


def _add_scenarios(page: Page, entry: records.Ruling) -> None:
    if entry.mixture is None or entry.rule.shares is None:
        return
    shares = entry.rule.shares.fractions()
    rows = [
        {"scenario": name, "share": f"{shares[name]:.0%}", **_change_cells(entry.scenarios.get(name))}
        for name in SCENARIOS
    ]
    name = "mixture" if KNOWN in entry.scenarios else "mixture, without known"
    label = f"{name} (decides)" if entry.rule.rule.by_mixture else name
    rows.append({"scenario": label, **_change_cells(entry.mixture)})
    page.table(rows, brief=True)


def _change_cells(change: records.MeanDifference | None) -> dict[str, Any]:
    if change is None:
        return {"old run": None, "new run": None, "difference (interval)": "not available"}
    return {"old run": change.baseline_mrr, "new run": change.candidate_mrr, **_difference_cells(change)}


def _difference_cells(change: records.Difference) -> dict[str, Any]:
    interval = with_interval(change.delta, change.low, change.high, "+")
    return {"difference (interval)": interval, "standard error": change.se}


def _add_peers(page: Page, outcome: records.Outcome, brief: bool) -> None:
    if not (peers := outcome.peers):
        return
    page.heading("Peers")
    page.text(
        f"{peers.molecules:,} novel molecules have a peer: a wrong candidate that could have been held out "
        "as the truth was. A real gain also lifts the truth above its peers. One that comes from how the "
        "truths were chosen lifts the peers with it.",
        brief,
    )
    questions = {
        "Does the truth rise among all its candidates?": peers.whole,
        "Does it rise against its peers alone?": peers.among_peers,
        "Do the peers rise against the other wrong candidates?": peers.stand_in,
    }
    page.table(({"question": text, **_difference_cells(change)} for text, change in questions.items()), brief)


def _add_forest(page: Page, entry: records.Ruling) -> None:
    panels = {}
    for name, change in ({entry.protocol.deciding: entry.deciding} | entry.strata).items():
        shown = {"scorer": change, "standardised": change.standardised, **change.blind}
        panels[name] = [
            (label, d.delta, d.low, d.high) if d else (label, None, None, None) for label, d in shown.items()
        ]
    after, before = entry.candidate.name, entry.baseline.name
    caption = f"{after} minus {before}. A blind control that moves too points to the pool or a prior."
    label = f"MRR@25 of {after[:28]}\nminus {before[:28]}"
    page.figure("forest", figures.forest(panels, label, page.simulated, zero=True), caption)


def _remarks(entry: records.Ruling) -> Iterator[str]:
    if entry.deciding.se > 0:
        yield (
            f"The smallest gain that {entry.protocol.deciding} could have detected is "
            f"{entry.deciding.detectable:.3f}; a true gain of {entry.deciding.detectable_80:.3f} is found "
            "four times in five."
        )
    if entry.known_range:
        low, high = entry.known_range
        yield f"The shares are a belief. This verdict stands for a known share from {low:.0%} to {high:.0%}."
    yield f"Comparisons on this split so far: {entry.looks}. A gain that was selected on it is optimistic."
    if beyond := entry.gain_beyond_selection:
        yield f"The gain beyond selection is {beyond.delta:+.3f} (standard error {beyond.se:.3f})."
    if proposals := entry.proposals:
        yield _on_proposals(proposals, entry.rule)


def _on_proposals(proposals: records.ProposalDifference, rule: RuleSettings) -> str:
    text = f"In unlisted, proposals make a difference of {proposals.delta:+.3f}"
    if proposals.swapped and (beyond := proposals.beyond_swapped):
        text += (
            f": {proposals.swapped.delta:+.3f} with swapped peaks, and {beyond.delta:+.3f} "
            f"(standard error {beyond.se:.3f}) beyond that"
        )
    if proposals.credit or not rule.unlisted_discount:
        return f"{text}. The mixture multiplies it by {proposals.credit:g}. {UNLISTED_CAVEAT}"
    return (
        f"{text}. It counts as 0: the swapped part must be under {rule.swapped_share:.0%}, and the rest over "
        f"{rule.sigmas:g} standard errors."
    )


def add_differences(page: Page, differences: list[records.ConfigDifference], brief: bool) -> None:
    rows = [
        {"key": one.key, "old run": _as_written(one.baseline), "new run": _as_written(one.candidate)}
        for one in differences
    ]
    # Where a scorer was replaced, that says it all; its own parameters go behind a fold.
    replaced = [row["key"].removesuffix(TARGET) for row in rows if row["key"].endswith(TARGET)]

    def is_folded(key: str) -> bool:
        return any(key.startswith(scorer) and key != scorer + TARGET for scorer in replaced)

    main = [row for row in rows if not is_folded(row["key"])]
    page.table(main, brief)
    if len(main) < len(rows):
        page.table(rows, folded="Every key")
    if not rows:
        page.text("The two configs are the same.", brief)


def _as_written(value: Any) -> str:
    return "" if value is None else str(value)


def _bias(bias: Bias) -> str:
    if bias.verdict == "no_gain":
        return "Spectrum bias: there is no gain to check."
    spread = (
        f"Of {bias.cells} cells, those that moved hold {bias.moved_share:.0%} of the target weight, and "
        f"{bias.positive_share:.0%} of that gained"
    )
    test = "" if bias.p_value is None else f" (permutation p = {bias.p_value:.3f})"
    return f"Spectrum bias: {bias.verdict}{f' in {bias.cell}' if bias.cell else ''}. {spread}{test}."


def _add_movers(page: Page, molecules: pd.DataFrame, stratum: str) -> None:
    ordered = molecules[molecules.stratum == stratum].sort_values("delta", kind="stable")
    gained, lost = ordered[ordered.delta > ZERO][::-1], ordered[ordered.delta < -ZERO]
    for title, rows, role, age in (("gained", gained, "baseline", "old"), ("lost", lost, "candidate", "new")):
        if len(rows):
            page.heading(f"Molecules of {stratum} that {title} most")
        for row in rows.head(_MOVERS).to_dict("records"):
            drawn = (("the truth", row["smiles"]), (f"the {age} run's best wrong one", row[f"rival_{role}"]))
            pictures = [{"text": label, "svg": structure_svg(smiles)} for label, smiles in drawn if smiles]
            moved = f"reciprocal rank {row['rr_baseline']:.2f} to {row['rr_candidate']:.2f}"
            page.case(f"{molecule_label(row)}: {moved}", [], pictures)
