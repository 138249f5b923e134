"""The view of a confirmation: its plain lines, and the page that they head."""

from collections.abc import Iterator

from casmi_mlflow.comparison import Verdict
from casmi_mlflow.comparison.records import Confirmation
from casmi_mlflow.evaluation.value import Evaluation
from casmi_mlflow.report.comparison import add_checks, add_peers, add_plain_lines
from casmi_mlflow.report.page import Page
from casmi_mlflow.report.plain import SIMULATED, score_lines
from casmi_mlflow.runtime.masking import printable
from casmi_mlflow.stats.evidence import SWAPPED

_NEW_SPECTRA = "get spectra of other known structures, and run `casmi confirm test=FILE`."


def confirmation_lines(entry: Confirmation, verdict: Verdict, selected_on: Evaluation) -> list[str]:
    """Say what an opening showed and what to do next. ``selected_on`` is one of the two compared runs."""
    gain = f"the gain of {entry.candidate.name} over {entry.baseline.name}"
    if entry.reused:
        head = [
            f"REUSED: this cannot confirm {gain}.",
            "Why: over a quarter of these molecules were used in an earlier confirmation.",
        ]
        advice = f"The first result stands: see `casmi ledger`. For a fresh test, {_NEW_SPECTRA}"
    elif entry.confirmed:
        head = [f"CONFIRMED: {gain} holds on fresh molecules, which played no part in choosing it."]
        advice = f"Quote {entry.delta:+.3f} with its interval, and not the gain by which you chose."
    else:
        head = [f"NOT CONFIRMED: fresh molecules do not bear out {gain}.", f"Why: {' '.join(verdict.why)}"]
        advice = f"Do not claim the gain. These molecules are now used up: to try again, {_NEW_SPECTRA}"
    molecules = f"molecules from {entry.test}" if entry.test else selected_on.info.deciding_molecules
    lines = [
        *head,
        *([SIMULATED] if entry.simulated else []),
        "",
        *score_lines(verdict, molecules),
        *_in_context(entry, verdict, selected_on),
        *(f"Note: {note}" for note in entry.notes),
        "",
        f"Next: {advice}",
    ]
    return [printable(" ".join(line.splitlines())) for line in lines]


def _in_context(entry: Confirmation, verdict: Verdict, selected_on: Evaluation) -> Iterator[str]:
    guard = next((guard for guard in selected_on.protocol.guards if guard.name == entry.drawn_like), None)
    chosen = f"Where the method was chosen, the gain was {entry.selected:+.3f}"
    if entry.test:
        yield "This speaks for molecules like those in that file."
    elif guard:
        yield f"This speaks for such molecules on {guard.label} than your target's."
        chosen += "" if entry.rule.rule.by_mixture else f" ({entry.drawn_like_delta:+.3f} on {guard.label})"
    else:
        yield "This speaks for molecules like those that the method was chosen on."
    yield f"{chosen}."
    if swapped := entry.blind.get(SWAPPED):
        yield f"With another molecule's spectrum, which should bring no gain, it is {swapped.delta:+.3f}."
    if entry.confirmed and (peers := verdict.evidence.peers) and entry.rule.is_gain(peers.stand_in):
        share = max(peers.share_beyond_selection, 0)
        yield f"Count on about {share:.0%} of the gain: the rest comes from how test molecules are chosen."


def confirmation_page(entry: Confirmation, verdict: Verdict, lines: list[str]) -> Page:
    page = Page(f"Confirmation of {entry.candidate.name} against {entry.baseline.name}", entry.simulated)
    add_plain_lines(page, lines, "warning" if entry.reused else "good" if entry.confirmed else "bad")
    if peers := verdict.outcome().peers:
        add_peers(page, peers, brief=False)
    page.heading("The checks")
    page.aside(f"The rule {entry.rule.name}, on {entry.asked}.")
    add_checks(page, verdict)
    return page
