"""Checks on the method itself: silent dependence on its batch, and what it was trained on."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from pydantic import PositiveFloat, PositiveInt

from casmi_mlflow.chem.analogs import KEPT
from casmi_mlflow.evaluation.marking import Round
from casmi_mlflow.evaluation.method import Method
from casmi_mlflow.evaluation.validation.prepared import QuestionSets
from casmi_mlflow.evaluation.value import (
    CLEAN,
    CONTAMINATED,
    FAILED,
    NOT_RUN,
    PASSED,
    UNVERIFIED,
    BatchCheck,
    Leak,
    TrainingCheck,
)
from casmi_mlflow.runtime.settings import Settings
from casmi_mlflow.scorers.framework.answering import IN_PROCESS, Answerer, RankedList
from casmi_mlflow.scorers.framework.building import describe
from casmi_mlflow.scorers.framework.code_digests import is_ours
from casmi_mlflow.scorers.framework.contract import Borrowed, Composite
from casmi_mlflow.scorers.framework.identity import Identity
from casmi_mlflow.scorers.framework.questions import Questions
from casmi_mlflow.splits.purge import analog_status, are_clear, declared_structures
from casmi_mlflow.stats.protocol import KNOWN
from casmi_mlflow.stats.ranks import ZERO

_BATCH, _ORDER = "the other molecules in its batch", "the order of its candidates"
_TRAINED_ON = "list of training structures"
#: Of the distance from chance to 1. The best built-in closes 36 %, and a search of the unpurged library 93 %.
_TOO_GOOD_SHARE = 0.8
TOO_GOOD = (
    "The method ranks molecules that it cannot have seen almost perfectly, and as well as those that have "
    "library spectra. So far only methods that reach the unpurged library have done that. Look for the leak."
)


class CheckSettings(Settings):
    batch_sample: PositiveInt
    batch_tolerance: PositiveFloat
    cell_adduct: str
    cell_energies: str
    cell_mass: tuple[float, float]
    few_molecules: PositiveInt


def batch_check(
    answerer: Answerer, questions: Questions, seed: int, answers: Round, settings: CheckSettings
) -> BatchCheck:
    """Ask about a few molecules again, without the others and with their candidates reversed, and compare."""
    lists = [(answer.ranking.by_adduct or [answer.ranking])[0] for answer in answers]
    with_a_choice = [i for i, ranking in enumerate(lists) if len(ranking.members) > 1]
    if not answerer.computes or not with_a_choice:
        return BatchCheck(status=NOT_RUN)
    queries = questions.queries(answerer.own_swaps(questions)[0])
    stride = -(-len(with_a_choice) // settings.batch_sample)
    sample = with_a_choice[::stride]
    if answerer.traits.queries_per_batch is None:  # each call is costly. Guesses may tie in any order.
        step = 1 if lists[sample[0]].raw is None else -1
        trials = [(sample[: len(queries) // 2 or 1], step, f"{_BATCH} or {_ORDER}")]
    else:
        trials = [([i], step, cause) for i in sample for step, cause in ((1, _BATCH), (-1, _ORDER))]

    def changed(chosen: Sequence[int], step: int, repeat: int) -> list[int]:
        members = {queries[i].molecule_id: lists[i].members[::step] for i in chosen}
        apart = replace(questions, pool=replace(questions.pool, members=members), repeat=repeat)
        again = zip(chosen, answerer.answer(apart, [queries[i] for i in chosen], IN_PROCESS), strict=True)
        return [i for i, ranking in again if not _agree(lists[i], ranking.candidate_scores[::step], settings)]

    with questions.view(seed).recomputing():
        for repeat, (chosen, step, cause) in enumerate(trials, 1):
            # New ids get past a memo. A scorer that draws its noise from the id agrees under the first ones.
            if (differing := changed(chosen, step, repeat)) and changed(chosen, -1, 0):
                name = queries[differing[0]].molecule_id
                detail = f"the scores of {name} change with {cause}, or from call to call"
                return BatchCheck(status=FAILED, detail=detail)
    return BatchCheck(status=PASSED)


def _agree(before: RankedList, scores: np.ndarray, settings: CheckSettings) -> bool:
    tolerance = settings.batch_tolerance * np.abs(before.scores[np.isfinite(before.scores)]).max(initial=0)
    return np.allclose(scores, before.candidate_scores, rtol=0, atol=tolerance)


def worst_batch_check(checks: Sequence[BatchCheck]) -> BatchCheck:
    return min(checks, key=lambda check: (FAILED, PASSED, NOT_RUN).index(check.status))


def training_check(method: Method, sets: QuestionSets) -> TrainingCheck:
    """Say what a method has seen. The structures that it was trained on elsewhere go through the purge."""
    if method.trained_on is None:
        why = _why_unverified(method)
        return TrainingCheck(status=UNVERIFIED if why else CLEAN, why=why)
    declared, unreadable = declared_structures(method.trained_on, _TRAINED_ON, sets.resources)
    held_out = {stratum.name: _readable(stratum.answer_key) for stratum in sets.strata}
    groups = [molecules.smiles.tolist() for molecules in held_out.values()]
    statuses = analog_status(groups, declared.smiles.tolist(), sets.purge, sets.resources)
    leaks = {}
    for (stratum, molecules), status in zip(held_out.items(), statuses, strict=True):
        same = declared.key.isin(molecules.key).to_numpy()
        leaks[stratum] = Leak(held_out=int(same.sum()), analogs=int(((status != KEPT) & ~same).sum()))
    leaked = any(leak.held_out or leak.analogs for leak in leaks.values())
    why = f"{unreadable} declared training structures cannot be read. Correct them." if unreadable else None
    outcome: Any = CONTAMINATED if leaked else UNVERIFIED if unreadable else CLEAN
    return TrainingCheck(status=outcome, declared=len(declared), unreadable=unreadable, why=why, leaks=leaks)


def _why_unverified(method: Method) -> str | None:
    answerer, *others = map(method.make, method.halves)  # the one to ship comes first
    if method.pretrained or any(one.traits.pretrained for one in (answerer, *others)):
        return "The method was trained elsewhere. List its training structures with trained_on=FILE."
    how = method.identity.outside_knowledge
    scorer = getattr(answerer, "scorer", answerer)
    if not how or method.pretrained is False or _declares_no_pretraining(scorer):
        return None
    return (
        f"The method {how}, so we cannot see what it has learnt from. If it learnt from the given training "
        "set alone, add pretrained=false. Otherwise list its training structures with trained_on=FILE."
    )


def _declares_no_pretraining(scorer: Any) -> bool:
    """A scorer that is made of others does so if each part does, or is one of ours that reads no file."""
    if scorer.traits.pretrained is False:
        return True
    if not is_ours(type(scorer).__module__) or isinstance(scorer, Borrowed):
        return False
    if isinstance(scorer, Composite):
        return all(map(_declares_no_pretraining, scorer.members))
    return Identity.of(describe(scorer), scorer).outside_knowledge is None


def is_too_good(novel: pd.DataFrame, scenarios: pd.DataFrame | None) -> bool:
    """Tell whether a method ranks novel molecules nearly perfectly, and as well as it ranks known ones."""
    chance = novel.blind_rr_chance.mean()
    if novel.rr.mean() - chance <= _TOO_GOOD_SHARE * (1 - chance) + ZERO:
        return False
    if scenarios is None or not len(known := scenarios[scenarios.scenario == KNOWN]):
        return True
    lead = (known.set_index("molecule_id").rr - novel.set_index("molecule_id").rr).dropna()
    return not lead.mean() > 2 * lead.sem() + ZERO


def clean_molecules(molecules: pd.DataFrame, method: Method, sets: QuestionSets) -> np.ndarray:
    """Tell which molecules are clear of all that the model was trained on elsewhere."""
    declared, _ = declared_structures(str(method.trained_on), _TRAINED_ON, sets.resources)
    readable = _readable(molecules)
    return molecules.index.isin(readable.index[are_clear(readable, declared, sets.purge, sets.resources)])


def _readable(truths: pd.DataFrame) -> pd.DataFrame:
    """Return the truths that can be read, under the metric's keys."""
    return truths[truths.key != ""].assign(key=lambda table: table.get("metric_key", table.key))
