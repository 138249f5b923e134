"""The view of a verdict."""

from collections.abc import Iterator, Sequence

import pandas as pd

from casmi_mlflow.comparison import Verdict
from casmi_mlflow.comparison.records import Comparison, ConfigDifference, Entry
from casmi_mlflow.report import figures
from casmi_mlflow.report.molecules import structure_svg
from casmi_mlflow.report.page import Page, with_interval
from casmi_mlflow.report.scenarios import add_peers, add_scenario_changes, scenario_remarks
from casmi_mlflow.scorers.framework.identity import TARGET
from casmi_mlflow.stats.casemix import NOT_ESTIMABLE
from casmi_mlflow.stats.cells import Bias
from casmi_mlflow.stats.ranks import ZERO
from casmi_mlflow.stats.rule import SELECTION_FITTING

_MOVERS = 4


def comparison_page(verdict: Verdict, entry: Entry, cells: pd.DataFrame | None) -> Page:
    """``entry`` is the comparison's ledger entry. Without ``cells``, the page has its brief parts only."""
    page = Page(f"{entry.candidate.name} against {entry.baseline.name}", entry.simulated)
    _add_headline(page, verdict)
    page.items(verdict.advice, brief=True)
    _add_strata(page, entry)
    add_scenario_changes(page, entry, decides=entry.rule.rule.by_mixture)
    if cells is not None:
        _add_forest(page, entry)
    if entry.peers:
        add_peers(page, entry.peers, brief=SELECTION_FITTING in verdict.causes)

    page.heading("The rule")
    page.text(f"Rule: {entry.rule.name}, version {entry.rule.version}.", brief=True)
    page.items(
        (f"{'holds' if c.holds else 'FAILS'} ({c.number}) {c.text}" for c in verdict.conditions), brief=True
    )
    page.items(
        [_bias(verdict.bias), *_detectable(entry), *scenario_remarks(entry), *_standing(entry)], brief=True
    )
    page.items([*verdict.notes, *_overrides(entry)], brief=True, tone="warning")
    page.heading("What differs")
    add_differences(page, entry.config_difference, brief=True)
    if entry.note:
        page.text(f"Note: {entry.note}", brief=True)
    if cells is not None:
        page.heading("Cells")
        caption = "The difference in MRR@25 per cell, with molecules in brackets. * marks a small cell."
        page.figure(
            "cells",
            figures.heat_map(cells, verdict.baseline.molecules, "delta", page.simulated, signed=True),
            caption,
        )
        _add_movers(page, verdict.molecules(), entry.protocol.deciding)
    return page


def in_short(verdict: Verdict, entry: Entry) -> str:
    """The deciding difference, and what each cause means."""
    change = entry.decisive
    causes = "".join(f" {cause.text[0].upper()}{cause.text[1:]}" for cause in verdict.causes)
    return f"The difference in {entry.decided_in} is {change.delta:+.3f}, s.e. {change.se:.3f}.{causes}"


def ranking_page(comparisons: Sequence[Comparison]) -> Page:
    first = comparisons[0]
    page = Page(
        f"Candidates against {first.baseline.name}, by their gain in {first.decided_in}",
        first.simulated,
    )
    rows = [
        {
            "rank": rank,
            "candidate": comparison.candidate.name,
            **{f"D {name}": f"{d.delta:+.3f} ({d.se:.3f})" for name, d in comparison.strata.items()},
            "D mixture": comparison.mixture
            and f"{comparison.mixture.delta:+.3f} ({comparison.mixture.se:.3f})",
            "verdict": comparison.verdict,
            "causes": ", ".join(comparison.reasons),
        }
        for rank, comparison in enumerate(comparisons, 1)
    ]
    page.table(rows, brief=True)
    return page


def _add_headline(page: Page, verdict: Verdict) -> None:
    if not verdict.accepted:
        causes = " ".join(f"{cause.name}: {cause.text}" for cause in verdict.causes)
        page.text(f"REJECT. {causes}", brief=True, tone="bad")
    elif looser := verdict.rule.shortfalls():
        page.text(
            f"ACCEPT, by a rule looser than the protocol's: {'; '.join(looser)}.", brief=True, tone="warning"
        )
    else:
        page.text("ACCEPT: every condition of the rule holds.", brief=True, tone="good")


def _add_strata(page: Page, entry: Entry) -> None:
    rows = [
        {
            "stratum": f"{name} (decides)" if name == entry.decided_in else name,
            "baseline": change.baseline_mrr,
            "candidate": change.candidate_mrr,
            "D (interval)": with_interval(change.delta, change.low, change.high, "+"),
            "s.e.": change.se,
            "standardised D": f"{change.standardised.delta:+.3f}" if change.standardised else NOT_ESTIMABLE,
            "wins/ties/losses": f"{change.wins}/{change.ties}/{change.losses}",
        }
        for name, change in entry.strata.items()
    ]
    page.table(rows, brief=True)


def _add_forest(page: Page, entry: Entry) -> None:
    panels = {}
    for name, change in entry.strata.items():
        shown = {"scorer": change, "standardised": change.standardised, **change.blind}
        panels[name] = [
            (label, d.delta, d.low, d.high) if d else (label, None, None, None) for label, d in shown.items()
        ]
    names = entry.candidate.name, entry.baseline.name
    caption = (
        f"{names[0]} minus {names[1]}. A blind baseline that moves with the scorer points to the pool or a "
        "prior."
    )
    label = f"MRR@25 of {names[0][:28]}\nminus {names[1][:28]}"
    page.figure("forest", figures.forest(panels, label, page.simulated, zero=True), caption)


def _detectable(entry: Entry) -> Iterator[str]:
    if entry.deciding.se > 0:
        yield (
            f"The smallest gain that {entry.protocol.deciding} could have detected is "
            f"{entry.deciding.detectable:.3f}; a true gain of {entry.deciding.detectable_80:.3f} is found "
            "four times in five."
        )


def add_differences(page: Page, differences: list[ConfigDifference], brief: bool) -> None:
    rows = [
        {name: "" if value is None else str(value) for name, value in difference.to_json().items()}
        for difference in differences
    ]
    # Where a scorer was replaced, that says it all; its own parameters go behind a fold.
    replaced = tuple(row["key"].removesuffix(TARGET) for row in rows if row["key"].endswith(TARGET))
    main = [
        row
        for row in rows
        if not any(row["key"].startswith(p) and row["key"] != p + TARGET for p in replaced)
    ]
    page.table(main, brief)
    if len(main) < len(rows):
        page.table(rows, folded="Every key")
    if not rows:
        page.text("The two configs are the same.", brief)


def _bias(bias: Bias) -> str:
    if bias.verdict == "no_gain":
        return "Spectrum bias: there is no gain to check."
    spread = (
        f"Of {bias.cells} cells, those that moved hold {bias.moved_share:.0%} of the target weight, and "
        f"{bias.positive_share:.0%} of that gained"
    )
    test = "" if bias.p_value is None else f" (permutation p = {bias.p_value:.3f})"
    return f"Spectrum bias: {bias.verdict}{f' in {bias.cell}' if bias.cell else ''}. {spread}{test}."


def _standing(entry: Entry) -> Iterator[str]:
    looks = "1 look" if entry.looks == 1 else f"{entry.looks} looks"
    yield (
        f"This split has had {looks}. A gain that was selected on its molecules is optimistic. When you are "
        "done, `casmi confirm` measures it on sealed ones."
    )
    if entry.contenders:
        yield "The title is contested between merged branches. `casmi ledger` shows how to settle it."
    elif entry.promoted:
        winner = entry.candidate if entry.champion == entry.candidate.run_id else entry.baseline
        yield f"{winner.name} is the new champion of this split under this rule."
    elif entry.verdict == "accept" and entry.champion != entry.candidate.run_id:
        yield (
            "The title does not move, as the baseline is not the champion. Compare against `champion` for "
            "that."
        )


def _overrides(entry: Entry) -> Iterator[str]:
    if moved := ", ".join(parameter.key for parameter in entry.tuned_on_deciding):
        yield f"--allow-swept: {moved} may have been tuned on the deciding molecules."
    if entry.flags.allow_unverified:
        yield "--allow-unverified was given, and is in the ledger."


def _add_movers(page: Page, molecules: pd.DataFrame, stratum: str) -> None:
    ordered = molecules[molecules.stratum == stratum].sort_values("delta", kind="stable")
    gained, lost = ordered[ordered.delta > ZERO][::-1], ordered[ordered.delta < -ZERO]
    for title, rows, role in (("gained", gained, "baseline"), ("lost", lost, "candidate")):
        cards = []
        for row in rows.head(_MOVERS).to_dict("records"):
            drawn = (("the truth", row["smiles"]), (f"the {role}'s best wrong answer", row[f"rival_{role}"]))
            text = (
                f"{row['molecule_id']} ({row['key']}): reciprocal rank {row['rr_baseline']:.2f} to "
                f"{row['rr_candidate']:.2f}"
            )
            cards.append(
                {
                    "text": text,
                    "pictures": [
                        (caption, svg.encode()) for caption, smiles in drawn if (svg := structure_svg(smiles))
                    ],
                }
            )
        if cards:
            page.heading(f"Molecules of {stratum} that {title} most")
            page.gallery(cards)
