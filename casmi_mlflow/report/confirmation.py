"""The view of a confirmation, and the sentence that says whether a champion's gain has one."""

from casmi_mlflow.comparison.confirmation import Campaign
from casmi_mlflow.comparison.records import Confirmation
from casmi_mlflow.comparison.verdict import Verdict
from casmi_mlflow.report.page import Page, with_interval
from casmi_mlflow.report.scenarios import add_peers
from casmi_mlflow.stats.protocol import PROTOCOL


def confirmation_page(entry: Confirmation, verdict: Verdict) -> Page:
    page = Page(f"{entry.candidate.name} against {entry.baseline.name}, on {_where(entry)}", entry.simulated)
    if entry.reused:
        page.text(
            "REUSED: over a quarter of these molecules have been opened before, so this confirms nothing. "
            "For a fresh test, give new spectra with test=FILE.",
            brief=True,
            tone="warning",
        )
    elif entry.confirmed:
        page.text(
            "CONFIRMED: the gain holds on molecules that it was not selected on.", brief=True, tone="good"
        )
    else:
        causes = " ".join(f"{cause.name}: {cause.text}" for cause in verdict.causes)
        page.text(f"NOT CONFIRMED. {causes}", brief=True, tone="bad")
    page.text(_population(entry), brief=True)
    row = {
        "MRR@25": "mixture" if entry.rule.rule.by_mixture else verdict.baseline.protocol.deciding,
        "baseline": entry.baseline_mrr,
        "candidate": entry.candidate_mrr,
        "D (interval)": with_interval(entry.delta, entry.low, entry.high, "+"),
        "s.e.": entry.se,
        "D where it was selected": f"{entry.selected:+.3f}",
    }
    if entry.drawn_like_delta is not None and not entry.rule.rule.by_mixture:
        row[f"D in {entry.drawn_like}"] = f"{entry.drawn_like_delta:+.3f}"
    page.table([row], brief=True)
    if peers := verdict.outcome().peers:
        add_peers(page, peers, brief=False)
    page.heading("The checks")
    page.items(
        (f"{'holds' if c.holds else 'FAILS'} ({c.number}) {c.text}" for c in verdict.conditions), brief=True
    )
    page.items(entry.notes, brief=True, tone="warning")
    return page


def campaign_sentence(campaign: Campaign) -> str:
    champion = campaign.champion.name
    if opening := campaign.opening:
        causes = f" ({', '.join(opening.reasons)})" if opening.reasons else ""
        return (
            f"The gain of {champion} over {opening.baseline.name} is {campaign.status}{causes}: "
            f"{with_interval(opening.delta, opening.low, opening.high, '+')} on {_where(opening)}."
        )
    command = (
        "The sealed set is used up; `casmi confirm test=FILE` measures it on new spectra."
        if campaign.sealed_set_is_used
        else "`casmi confirm` measures it on sealed ones, once."
    )
    return (
        f"The gain of {champion} over {campaign.first.name}, {campaign.selected:+.3f}, is not confirmed yet. "
        f"It was selected on these molecules, and so is optimistic. {command}"
    )


def confirmation_row(entry: Confirmation) -> dict[str, object]:
    return {
        "entry": entry.index,
        "time": entry.time[:16].replace("T", " "),
        "baseline": entry.baseline.name,
        "candidate": entry.candidate.name,
        "opened": _where(entry),
        "D (interval)": with_interval(entry.delta, entry.low, entry.high, "+"),
        "result": "reused" if entry.reused else "confirmed" if entry.confirmed else "not confirmed",
    }


def _population(entry: Confirmation) -> str:
    if entry.test:
        return f"This speaks for molecules like those of {entry.test}."
    holds = next(stratum.holds for stratum in PROTOCOL.strata if stratum.name == entry.drawn_like)
    return f"This speaks for molecules like those of {entry.drawn_like}: {holds}."


def _where(entry: Confirmation) -> str:
    if entry.test:
        return f"{entry.molecules:,} molecules of {entry.test}"
    drawn = f" drawn like {entry.drawn_like}" if entry.drawn_like else ""
    return f"{entry.molecules:,} sealed molecules{drawn}"
