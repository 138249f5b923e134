"""The scenarios and their mixture, in the views of an evaluation and of a comparison."""

from collections.abc import Iterator, Mapping
from typing import Any

from casmi_mlflow.comparison.records import Entry, MeanDifference, PeerDifferences, ProposalDifference
from casmi_mlflow.report.page import Page, with_interval
from casmi_mlflow.stats.protocol import KNOWN, SCENARIOS, UNLISTED
from casmi_mlflow.stats.rule import RuleSettings

_UNLISTED_CAVEAT = "That is a belief: no set of standards can test unlisted."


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
    if "proposals" in (unlisted := scenarios[UNLISTED]):
        swapped = "" if unlisted["swapped"] is None else f", and {unlisted['swapped']:.3f} with swapped peaks"
        seen = f" {unlisted['seen']:,} truths are in structures_seen, and earn nothing." * bool(
            unlisted["seen"]
        )
        page.text(
            f"In unlisted, proposals earn {unlisted['proposals']:.3f}{swapped}.{seen} The mixture multiplies "
            f"their score by {unlisted['discount']:g}. {_UNLISTED_CAVEAT}",
            brief=True,
            tone="quiet",
        )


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
    if proposals := entry.proposals:
        yield _on_proposals(proposals, entry.rule)


def _on_proposals(proposals: ProposalDifference, rule: RuleSettings) -> str:
    text = f"In unlisted, proposals make a difference of {proposals.delta:+.3f}"
    if proposals.swapped and (beyond := proposals.beyond_swapped):
        text += (
            f": {proposals.swapped.delta:+.3f} with swapped peaks, and {beyond.delta:+.3f} (s.e. "
            f"{beyond.se:.3f}) beyond that"
        )
    if proposals.credit or not rule.unlisted_discount:
        return f"{text}. The mixture multiplies it by {proposals.credit:g}. {_UNLISTED_CAVEAT}"
    return (
        f"{text}. It counts as 0: the swapped part must be under {rule.swapped_share:.0%}, and the rest over "
        f"{rule.sigmas:g} s.e."
    )


def add_peers(page: Page, peers: PeerDifferences, brief: bool) -> None:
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
    rows = (
        {"question": text, "D (interval)": with_interval(d.delta, d.low, d.high, "+"), "s.e.": d.se}
        for text, d in questions.items()
    )
    page.table(rows, brief)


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
