"""What a reader of a verdict should know besides, and what to do next, as sentences."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from casmi_mlflow.comparison.changes import FEWEST, POWER_80, peers_of
from casmi_mlflow.comparison.differences import code_is_comparable, has_stale_swaps
from casmi_mlflow.comparison.run_faults import LEAK, Pair
from casmi_mlflow.evaluation.validation.summary import by_scenario
from casmi_mlflow.evaluation.value import CLEAN, UNVERIFIED, Evaluation
from casmi_mlflow.stats.outcome import (
    NO_GAIN,
    NO_WORSE,
    NOISE,
    NOT_TRUSTED,
    REGRESSION,
    SELECTION_FITTING,
    UNDECIDED,
    WORSE,
    Cause,
    undoes_selection,
)
from casmi_mlflow.stats.protocol import KNOWN, SCENARIO_LABELS
from casmi_mlflow.stats.rule import NO_WORSE_RULE, STRATA_RULE, SWAPPED


def notes_on(pair: Pair) -> list[str]:
    topics = (_on_the_change, _on_checks, _on_selection, _on_known, _on_the_split)
    return [note for topic in topics for note in topic(pair)]


def _on_the_change(pair: Pair) -> Iterator[str]:
    evidence = pair.evidence
    if evidence.seed_alone and not evidence.identical and pair.rule.name != NO_WORSE_RULE:
        yield (
            "Both runs are of the same method: its settings, source, files and libraries differ in a seed at "
            "most, and such a change is never accepted. If you changed a file that we cannot see it read, "
            "name that file in a setting (for a program, in scorer.files), and evaluate again."
        )
        if not code_is_comparable(pair.baseline, pair.candidate):
            yield (
                "An earlier release made one of the runs, so an edit to the scorer's code would not show. If "
                "there was one, evaluate the old run again, or give both runs the same seeds."
            )
    gain, swapped = evidence.deciding, evidence.blind.get(SWAPPED)
    if swapped and pair.rule.name != STRATA_RULE and swapped.value > gain.value / 2 > gain.se:
        yield "Over half of the gain remains with another molecule's spectrum."


def _on_checks(pair: Pair) -> Iterator[str]:
    if has_stale_swaps(pair.baseline, pair.candidate):
        yield (
            "The swapped check was not made: the answers changed, but those for test_swapped.parquet "
            "are the old run's."
        )
    elif SWAPPED not in pair.evidence.blind:
        yield "The swapped check was not made: a run has no answers for test_swapped.parquet."
    if pair.candidate.info.training_check.status == UNVERIFIED:
        why = pair.candidate.info.training_check.why
        yield f"The new run is unverified. {why or 'It was trained elsewhere, on undeclared structures.'}"
    if (status := pair.baseline.info.training_check.status) != CLEAN:
        yield f"The old run is {status}, so its score may be inflated."
    for role, evaluation in (("old run", pair.baseline), ("new run", pair.candidate)):
        # By the ranks, since more seeds do nothing for a scorer that ignores them.
        varied = any(np.ptp(evaluation.fits(stratum), axis=1).any() for stratum in evaluation.strata)
        if not evaluation.info.deterministic and not varied:
            yield (
                f"Not replicated: the {role} was fitted only once. If its method is random, give both runs "
                "seeds=[0,1,2] and have it follow training.seed. If not, declare it deterministic."
            )


def _on_selection(pair: Pair) -> Iterator[str]:
    if outside := pair.evidence.outside_database:
        inside = pair.evidence.in_database
        yield f"The database lacks {outside:,} of these molecules, which flatters both scores. " + (
            f"On the others the change is {inside.value:+.3f}."
            if inside
            else "Too few others are left to check the gain on: give a pool.path that holds your chemistry."
        )
    if pair.rule.rule.checks_selection and pair.evidence.peers is None:
        if (peers := peers_of(pair.baseline, pair.candidate)) is None:
            why = "an earlier release made both runs. Evaluate one again"
        else:
            count = peers.molecule_id.nunique()
            why = f"only {count} have another standard as a candidate, and it needs {FEWEST}"
        yield f"A gain from how the test molecules were chosen (selection_fitting) was not checked: {why}."
    if pair.has_unchecked_proposals:
        yield (
            "The gain of proposed structures was not checked with another molecule's spectrum. "
            "Evaluate it again; for a submission, answer unlisted/test_swapped.parquet."
        )


def _on_known(pair: Pair) -> Iterator[str]:
    baseline, candidate = pair.baseline, pair.candidate
    if baseline.info.given_test:
        return
    for role, evaluation in (("old run", baseline), ("new run", candidate)):
        if why := evaluation.info.no_known:
            label = SCENARIO_LABELS[KNOWN]
            yield f"A loss on {label} would not show. The {role} has no result for them: {why}."
            return
    same_in_known = by_scenario(baseline, "ranking")[KNOWN].equals(by_scenario(candidate, "ranking")[KNOWN])
    if same_in_known and candidate.info.answers_read and not pair.evidence.identical:
        yield "The answers for known are the old run's. If the method changed, write them again."


def _on_the_split(pair: Pair) -> Iterator[str]:
    baseline, candidate, protocol = pair.baseline, pair.candidate, pair.baseline.protocol
    for guard in protocol.unguarded:
        why = baseline.info.no_guard.get(guard.name, "those molecules were left out")
        yield f"A loss on {guard.label} would not show, as {why}."
    for guard in protocol.guards:
        if _is_far_under_chance(baseline, guard.name) and _is_far_under_chance(candidate, guard.name):
            yield (
                f"The check on {guard.label} says little: both runs score under half of guessing there. A "
                "notebook must guess among that folder's candidates.parquet."
            )
    if baseline.info.pool != candidate.info.pool:
        before, after = (run.of(protocol.deciding).candidates.median() for run in (baseline, candidate))
        yield f"The candidate lists differ: a median of {before:g} candidates became {after:g}."
    few = baseline.info.config["checks"]["few_molecules"]
    for stratum in protocol.strata:
        if (molecules := len(baseline.of(stratum.name))) < few:
            group = "The test" if stratum.name == protocol.deciding else f"The check on {stratum.label}"
            yield f"{group} has only {molecules} molecules, too few for its interval to be trusted."


def _is_far_under_chance(evaluation: Evaluation, stratum: str) -> bool:
    return evaluation.of(stratum).rr.mean() < evaluation.blind(stratum)["chance"].mean() / 2


def reasons_in_words(pair: Pair, causes: Sequence[Cause[Any]], meaning: str) -> list[str]:
    if meaning == UNDECIDED and undoes_selection(pair.evidence, pair.rule):
        return [
            "It scores lower, perhaps only as the old run favours structures that resemble the test "
            "molecules. Every test molecule is a purchasable standard, and real unknowns are not."
        ]
    if NOISE in causes and pair.evidence.seed_alone:
        return ["Both runs are of the same method, so the difference is luck."]
    return [cause.sentence for cause in _as_told(pair, causes, meaning)]


def _as_told(pair: Pair, causes: Sequence[Cause[Any]], meaning: str) -> list[Cause[Any]]:
    """The default rule calls a loss on molecules with library spectra `noise`. A reader would not."""
    if meaning == NOT_TRUSTED and LEAK.applies(pair):
        return [LEAK, *(cause for cause in causes if cause.name != LEAK.name)]
    return [REGRESSION if cause is NOISE and meaning == WORSE else cause for cause in causes]


def advice_on(pair: Pair, causes: Sequence[Cause[Any]], meaning: str) -> list[str]:
    if NOISE in causes and pair.evidence.seed_alone:
        return ["To average over seeds, give the same several to both runs: seeds=[0,1,2]."]
    if meaning == UNDECIDED and undoes_selection(pair.evidence, pair.rule):
        return [
            "To settle it, score both runs on identified unknowns of your own: `casmi benchmark test=FILE`."
        ]
    advice = [cause.advice for cause in _as_told(pair, causes, meaning)]
    is_fitting = any(cause.name in ("pool_fitting", "selection_fitting") for cause in causes)
    if is_fitting and (priors := pair.candidate.info.priors):
        advice = [
            *(cause.advice for cause in causes if cause.name != "pool_fitting"),
            "Every test molecule is a purchasable standard, so only a real test can show what "
            f"{', '.join(priors)} is worth. To judge another change, give both runs the same priors and "
            "shortlist, and use them alike.",
        ]
    if not causes or pair.evidence.identical or meaning == NOT_TRUSTED or SELECTION_FITTING in causes:
        return advice
    if meaning == NO_WORSE:
        advice = [
            "You may keep it: rule=no_worse accepts it. To show a gain, judge it with your next change."
        ]
    elif meaning == NO_GAIN and NOISE in causes:
        advice = [f"Keep the old run, and try another idea: any gain here is under {pair.rule.margin:g}."]
    elif meaning == UNDECIDED:
        advice += _molecules_needed(pair)
    return [*dict.fromkeys(advice), *_other_rule(pair)]


def _molecules_needed(pair: Pair) -> Iterator[str]:
    rule, measured = pair.rule, pair.evidence.deciding
    if rule.name == STRATA_RULE and not rule.is_gain(measured):
        gain = max(measured.value, rule.margin)
        molecules = len(pair.baseline.of(pair.evidence.protocol.deciding))
        needed = math.ceil(molecules * ((rule.sigmas + POWER_80) * measured.se / gain) ** 2)
        if (roughly := round(needed, 2 - len(str(needed)))) > molecules:
            yield f"Alone, a gain of {gain:.3f} takes about {roughly:,} test molecules to show."


def _other_rule(pair: Pair) -> Iterator[str]:
    evidence, rule = pair.evidence, pair.rule
    if rule.name == STRATA_RULE and evidence.scenarios and rule.is_gain(evidence.mixture):
        yield (
            "It does gain on a whole sample, with all kinds of molecule: to judge it so, add rule=deployment."
        )
