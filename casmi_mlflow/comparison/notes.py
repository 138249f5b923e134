"""What a reader of a verdict should know besides, and what to do next, as sentences."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from casmi_mlflow.comparison.changes import FEWEST, POWER_80, peers_of
from casmi_mlflow.comparison.differences import code_is_comparable, has_stale_swaps
from casmi_mlflow.comparison.run_faults import Pair
from casmi_mlflow.evaluation.validation.checks import CLEAN, UNVERIFIED
from casmi_mlflow.evaluation.validation.summary import by_scenario
from casmi_mlflow.evaluation.value import Evaluation
from casmi_mlflow.stats.evidence import SWAPPED, Cause
from casmi_mlflow.stats.protocol import KNOWN
from casmi_mlflow.stats.rule import NOISE, STRATA_RULE


def notes_on(pair: Pair) -> list[str]:
    topics = (_on_the_change, _on_checks, _on_selection, _on_known, _on_the_split)
    return [note for topic in topics for note in topic(pair)]


def _on_the_change(pair: Pair) -> Iterator[str]:
    evidence = pair.evidence
    if evidence.seed_alone and not evidence.identical:
        yield (
            "Both runs are of the same method: its settings, source, files and libraries differ in a seed at "
            "most, and such a change is never accepted. If you changed a file that we cannot see it read, "
            "name that file in a setting (for a program, in scorer.files), and evaluate again."
        )
        if not code_is_comparable(pair.baseline, pair.candidate):
            yield (
                "An earlier release made one of the runs, so an edit to the scorer's code would not show. If "
                "there was one, evaluate the baseline again, or give both runs the same seeds."
            )
    gain, swapped = evidence.deciding, evidence.blind.get(SWAPPED)
    if swapped and not evidence.tie_break and swapped.value > gain.value / 2 > gain.se:
        yield (
            "Over half of the gain remains with another molecule's peaks: it owes much to a prior or the "
            "pool."
        )


def _on_checks(pair: Pair) -> Iterator[str]:
    if has_stale_swaps(pair.baseline, pair.candidate):
        yield "The swapped check was not made: the answers changed, but the swapped ones are the baseline's."
    elif SWAPPED not in pair.evidence.blind:
        yield "The swapped check was not made: a run has no answers for test_swapped.parquet."
    if pair.candidate.info.training_check.status == UNVERIFIED:
        why = pair.candidate.info.training_check.why
        yield f"The candidate is unverified. {why or 'It was trained elsewhere, on undeclared structures.'}"
    if (status := pair.baseline.info.training_check.status) != CLEAN:
        yield f"The baseline is {status}, so its score may be inflated."
    for role, evaluation in (("baseline", pair.baseline), ("candidate", pair.candidate)):
        # By the ranks, since more seeds do nothing for a scorer that ignores them.
        varied = any(np.ptp(evaluation.fits(stratum), axis=1).any() for stratum in evaluation.strata)
        if not evaluation.info.deterministic and not varied:
            yield (
                f"Not replicated: the {role} has one fit, or the same one for every seed. If it is random, "
                "make it follow training.seed and give seeds=[0,1,2]. A submission is always one fit."
            )


def _on_selection(pair: Pair) -> Iterator[str]:
    if pair.rule.rule.checks_selection and pair.evidence.peers is None:
        if (peers := peers_of(pair.baseline, pair.candidate)) is None:
            why = "an earlier release made both runs, and did not mark their peers. Evaluate one again"
        else:
            why = (
                f"only {peers.molecule_id.nunique()} molecules have a peer, and it needs {FEWEST}. Hold out "
                "more molecules, or use a library with more of the database's structures"
            )
        yield f"selection_fitting was not checked: {why}."
    if pair.has_unchecked_proposals:
        yield (
            "The proposals' gain in unlisted was not checked: a run has no answers to the swapped queries "
            "there. Evaluate it again; for a submission, answer unlisted/test_swapped.parquet."
        )


def _on_known(pair: Pair) -> Iterator[str]:
    baseline, candidate = pair.baseline, pair.candidate
    if baseline.info.given_test:
        return
    for role, evaluation in (("baseline", baseline), ("candidate", candidate)):
        if why := evaluation.info.no_known:
            yield f"A loss on known molecules would not show. The {role} has no result for them: {why}."
            return
    same_in_known = by_scenario(baseline, "ranking")[KNOWN].equals(by_scenario(candidate, "ranking")[KNOWN])
    if same_in_known and candidate.info.answers_read and not pair.evidence.identical:
        yield "The answers for known are the baseline's. If the method changed, write them again."


def _on_the_split(pair: Pair) -> Iterator[str]:
    baseline, candidate, protocol = pair.baseline, pair.candidate, pair.baseline.protocol
    for guard in protocol.unguarded:
        yield f"Not guarded: {guard.name} was left out, so a loss on {guard.holds} would not show."
    for guard in protocol.guards:
        if _is_far_under_chance(baseline, guard.name) and _is_far_under_chance(candidate, guard.name):
            yield (
                f"{guard.name} guards little: both runs score under half of chance there. A notebook must "
                "guess among that stratum's candidates.parquet."
            )
    if baseline.info.pool != candidate.info.pool:
        before, after = (run.of(protocol.deciding).candidates.median() for run in (baseline, candidate))
        yield f"The pools differ: a median of {before:g} candidates became {after:g}."
    few = baseline.info.config["checks"]["few_molecules"]
    for stratum in protocol.names:
        if (molecules := len(baseline.of(stratum))) < few:
            yield f"{stratum} has only {molecules} molecules, too few for its standard error to be trusted."


def _is_far_under_chance(evaluation: Evaluation, stratum: str) -> bool:
    return evaluation.of(stratum).rr.mean() < evaluation.blind(stratum)["chance"].mean() / 2


def advice_on(pair: Pair, causes: Sequence[Cause[Any]]) -> list[str]:
    if not causes:
        return []
    if NOISE in causes and pair.evidence.seed_alone:
        return ["To average over seeds, give the same several to both runs: seeds=[0,1,2]."]
    particular = [*_too_small(pair)] if NOISE in causes else []
    general = [cause.advice for cause in causes if cause.advice and not (cause is NOISE and particular)]
    is_fitting = any(cause.name in ("pool_fitting", "selection_fitting") for cause in causes)
    if is_fitting and (priors := pair.candidate.info.priors):
        general = [
            *(cause.advice for cause in causes if cause.name != "pool_fitting"),
            "Every truth here is a purchasable standard, so only a real test can show what "
            f"{', '.join(priors)} is worth. To judge another change, give both runs the same priors and "
            "shortlist, and use them alike.",
        ]
    return [*particular, *general, *_other_rule(pair)]


def _too_small(pair: Pair) -> Iterator[str]:
    evidence, rule = pair.evidence, pair.rule
    guards = list(evidence.guards.values())
    if rule.name != STRATA_RULE or not guards or not all(map(rule.is_gain, guards)):
        return
    name, measured = evidence.protocol.deciding, evidence.deciding
    gain = measured.value if measured.value > 0 else min(guard.value for guard in guards)
    molecules = len(pair.baseline.of(name))
    needed = math.ceil(molecules * ((rule.sigmas + POWER_80) * measured.se / gain) ** 2)
    if needed > molecules:
        yield (
            f"Every guard gains clearly, and {name} is too small to tell. It has {molecules:,} molecules, "
            f"and about {needed:,} would find a gain of {gain:.3f} four times in five. Enlarge it, or try "
            "rule=deployment, which pools it with the other natural products."
        )


def _other_rule(pair: Pair) -> Iterator[str]:
    evidence, rule, scenarios = pair.evidence, pair.rule, pair.evidence.scenarios
    if rule.name != STRATA_RULE or scenarios is None or rule.is_gain(evidence.deciding):
        return
    gaining = " and ".join(name for name in scenarios.molecules if rule.is_gain(scenarios.estimate(name)))
    if gaining and rule.is_gain(evidence.mixture):
        yield f"It gains on {gaining} molecules. To judge it on a whole sample, add rule=deployment."
