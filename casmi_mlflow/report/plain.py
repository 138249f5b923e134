"""A verdict or a confirmation in plain words, for a reader who knows only what a spectrum and a rank are."""

import re
import textwrap
from collections.abc import Iterator

from casmi_mlflow.comparison.records import Comparison, Confirmation, Entry, MeanDifference, Ruling
from casmi_mlflow.comparison.verdict import Verdict
from casmi_mlflow.evaluation.value import CLEAN, Evaluation
from casmi_mlflow.runtime.masking import printable
from casmi_mlflow.stats.outcome import BETTER, NO_GAIN, NO_WORSE, NOT_TRUSTED, UNDECIDED, WORSE
from casmi_mlflow.stats.protocol import KNOWN, SCENARIO_LABELS
from casmi_mlflow.stats.ranks import ZERO
from casmi_mlflow.stats.rule import NO_WORSE_RULE, SWAPPED

SIMULATED = "SIMULATED DATA: this shows how the tool works, and says nothing about real spectra."
_NEW_SPECTRA = "get spectra of other known structures, and run `casmi confirm test=FILE`."
_MOST_LINES = 14  # a command adds one, with its link
_NOTABLE = 1.3  # a smaller ratio of costs may be the machine's own noise
_COSTS = {
    "query_seconds": "Answering takes {} times as long.",
    "fit_seconds": "Training takes {} times as long.",
    "peak_megabytes": "It needs {} times the memory.",
}
_MEANINGS = {
    BETTER: "{new} beats {old}",
    NO_WORSE: "{new} loses less than {margin:g} against {old}, if anything",
    UNDECIDED: "these molecules cannot tell whether {new} is better or worse than {old}",
    NO_GAIN: "{new} does not improve on {old}",
    WORSE: "{new} does worse than {old}",
    NOT_TRUSTED: "the score of {new} cannot be taken as a gain over {old}",
}


def outcome_word(entry: Comparison) -> str:
    """Give the outcome in capitals. An entry of an earlier release has only its verdict."""
    return (entry.outcome or entry.verdict).replace("_", " ").upper()


def plain_lines(verdict: Verdict, entry: Ruling) -> list[str]:
    """Say what happened and what to do next. The first line has the outcome, and empty ones part the rest.

    The lines hold users' text, such as the runs' names, as it is.
    """
    head = [_headline(verdict, entry), *([f"Why: {' '.join(entry.why)}"] if entry.why else [])]
    if entry.simulated:
        head.append(SIMULATED)
    scores = _score_lines(verdict, verdict.baseline.info.deciding_molecules)
    body = [*head, "", *scores, *_harm(verdict), *_controls(verdict, entry), *_cost(entry)]
    end = ["", f"Next: {' '.join(entry.advice) or _after_acceptance(verdict, entry)}"]
    notes = [*_allowances(entry), *([] if verdict.evidence.identical else entry.notes)]
    if len(notes) > (room := _MOST_LINES - len(body) - len(end)):
        end, room = end[1:], room + 1
    if len(notes) > room:
        notes = [*notes[: room - 1], f"{notes[room - 1]} ({len(notes) - room} more with --details)"]
    lines = [*body, *(f"Note: {note}" for note in notes), *end]
    return [printable(" ".join(line.splitlines())) for line in lines]


def as_markdown(heading: str, text: str) -> str:
    """Put the text in a code block, where no name can become a link, a mention or markup."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    wrapped = (textwrap.fill(line, 110, subsequent_indent="    ") for line in text.splitlines())
    return "\n".join([f"### {heading}", "", f"{fence}text", *wrapped, fence])


def _headline(verdict: Verdict, entry: Ruling) -> str:
    old, new, rule = entry.baseline.name, entry.candidate.name, entry.rule
    text = _MEANINGS[verdict.meaning].format(old=old, new=new, margin=rule.margin)
    if verdict.evidence.identical:
        text = f"{new} ranks every molecule exactly as {old} does"
    elif verdict.meaning == WORSE and entry.decisive.delta >= 0:
        text = f"{new} does worse than {old} on some kinds of molecule, whatever it gains on others"
    if rule.name == NO_WORSE_RULE:
        text += f". It {'passes' if verdict.accepted else 'fails'} rule=no_worse"
    elif entry.promoted:
        text += ", and is the new champion" if verdict.accepted else f". {old} is now the one champion"
    elif verdict.meaning == NO_WORSE and not verdict.evidence.identical:
        text += ", but is not shown to be better"
    return f"{outcome_word(entry)}: {text}."


def _score_lines(verdict: Verdict, molecules: str) -> Iterator[str]:
    """Give both runs' scores. ``molecules`` says in words what was asked."""
    runs, info, outcome = (verdict.baseline, verdict.candidate), verdict.baseline.info, verdict.outcome()
    stratum = info.protocol.deciding
    change = outcome.strata[stratum]

    def moved(change: MeanDifference) -> str:
        interval = f"{info.bootstrap.confidence:.0%} interval {change.low:+.3f} to {change.high:+.3f}"
        return f"{change.baseline_mrr:.3f} -> {change.candidate_mrr:.3f}, {change.delta:+.3f} ({interval})"

    are_unseen = not info.given_test and all(run.info.training_check.status == CLEAN for run in runs)
    unseen = " that neither method has seen the like of" if are_unseen else ""
    yield f"On {change.molecules:,} {molecules}{unseen}:"
    guessing = dict.fromkeys(f"{run.blind(stratum)['chance'].mean():.3f}" for run in runs)
    yield f"  mean 1/rank (MRR)      {moved(change)}; guessing {' -> '.join(guessing)}"
    first = " -> ".join(f"{run.of(stratum).hit_1.mean():.0%}" for run in runs)
    risen = "1 molecule" if change.wins == 1 else f"{change.wins:,} molecules"
    yield f"  right structure first  {first}; {risen} rose, {change.losses:,} fell"
    if verdict.rule.rule.by_mixture and outcome.mixture:
        weights = verdict.scenarios.delta.weights(verdict.shares)
        sample = ", ".join(f"{share:.0%} {SCENARIO_LABELS[name]}" for name, share in weights.items())
        yield f"What decides is the MRR of an assumed sample ({sample}): {moved(outcome.mixture)}."


def _harm(verdict: Verdict) -> Iterator[str]:
    evidence, scenarios = verdict.evidence, verdict.scenarios.delta
    changes = {guard.label: evidence.strata[guard.name] for guard in evidence.protocol.guards}
    if scenarios.has_known:
        changes[SCENARIO_LABELS[KNOWN]] = scenarios.estimate(KNOWN)
    groups: dict[str, list[str]] = {"Worse": [], "Down within noise": [], "No harm": []}
    for label, change in changes.items():
        down = "Worse" if verdict.rule.is_loss(change) else "Down within noise"
        groups[down if change.value < -ZERO else "No harm"].append(f"{label} ({change.value:+.3f})")
    if changes and not evidence.identical:
        yield " ".join(f"{words} on {', '.join(named)}." for words, named in groups.items() if named)


def _controls(verdict: Verdict, entry: Comparison) -> Iterator[str]:
    evidence, rule = verdict.evidence, verdict.rule
    if failed := [text for check, holds, text in verdict.findings if check.name == "margin" and not holds]:
        yield f"The change may be {', and '.join(failed)}. The limit is {-rule.margin:g}."
    is_selection = "selection_fitting" in entry.reasons
    if rule.name == NO_WORSE_RULE or not (is_selection or rule.is_gain(rule.decisive(evidence))):
        return
    blind = {name: change.value for name, change in evidence.blind.items()}
    blind = dict(evidence.blind_in_novel) if rule.rule.by_mixture else blind
    if any(check.name == "blind" and not holds for check, holds, _ in verdict.findings):
        control = max(blind, key=blind.__getitem__)
        how = "A ranking that uses no spectrum"
        how = "With another molecule's spectrum it" if control == SWAPPED else how
        yield f"{how} gains too ({blind[control]:+.3f}), and should not."
    elif evidence.tie_break and not rule.rule.by_mixture:
        yield "It only breaks the old run's ties, which it may do without the spectrum."
    elif SWAPPED in blind and not (is_selection or "swapped_not_checked" in entry.reasons):
        yield "Most or all of the gain vanishes with another molecule's spectrum, as it should."
    is_clean = verdict.candidate.info.training_check.status == CLEAN
    if verdict.meaning == NOT_TRUSTED and not (is_selection and is_clean):
        return
    if (share := entry.share_to_count_on) is not None:
        part = f"about {share:.0%} of the gain: the rest" if share > 0 else "none of the gain: it"
        yield f"Count on {part} comes from how the test molecules were chosen."
    elif entry.peers and rule.is_gain(evidence.deciding):
        yield "No clear part of the gain comes from how the test molecules were chosen."


def _cost(entry: Comparison) -> Iterator[str]:
    if not ((cost := entry.cost) and cost.ratio and cost.baseline and cost.candidate):
        return
    ratios = {name: ratio for name, ratio in cost.ratio.items() if not 1 / _NOTABLE < ratio < _NOTABLE}
    if max(cost.baseline.fit_seconds, cost.candidate.fit_seconds) < 1:  # too short to time, or to matter
        ratios.pop("fit_seconds", None)
    changes = (_COSTS[name].format(f"{ratio:,.{1 if ratio > 1 else 2}f}") for name, ratio in ratios.items())
    yield " ".join(changes) or "It takes about the same time and memory."


def _allowances(entry: Ruling) -> Iterator[str]:
    if entry.verdict == "accept" and (looser := "; ".join(entry.rule.shortfalls())):
        yield f"It passed by a rule looser than the protocol's: {looser}."
    if moved := ", ".join(parameter.key for parameter in entry.tuned_on_deciding):
        yield f"--allow-swept: {moved} may have been tuned on these very molecules."
    if entry.flags.allow_unverified:
        yield "--allow-unverified was given, so a missing check does not count against it."
    if entry.contenders:
        yield "Merged branches have different champions. `casmi ledger` shows how to settle that."


def _after_acceptance(verdict: Verdict, entry: Ruling) -> str:
    if entry.holders and not entry.holders & {entry.baseline.run_id, entry.candidate.run_id}:
        why = "so that small losses cannot add up" if verdict.meaning == NO_WORSE else "to take its place"
        return f"The old run is not the champion. Compare against `champion` too, {why}."
    if verdict.meaning == NO_WORSE and verdict.rule.is_gain(verdict.evidence.deciding):
        return "Keep the change. To check its gain and make it champion, compare without rule=no_worse."
    if verdict.meaning == NO_WORSE:
        return "Keep the change. The champion stays."
    if not isinstance(entry, Entry):
        return "Keep the change, and compare without --dry-run to record it."
    command = f"casmi confirm rule={entry.rule.name}" if entry.rule.rule.by_mixture else "casmi confirm"
    return f"Keep the change. When you have finished choosing, `{command}` measures it on fresh molecules."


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
        *_score_lines(verdict, molecules),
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
