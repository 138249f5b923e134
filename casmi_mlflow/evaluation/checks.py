"""Checks on the method itself: silent dependence on its batch, and what it was trained on."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Final

import numpy as np
import pandas as pd
from pydantic import PositiveFloat, PositiveInt

from casmi_mlflow.chem.analogs import KEPT
from casmi_mlflow.evaluation.info import BatchCheck, Leak, TrainingCheck
from casmi_mlflow.evaluation.marking import Round
from casmi_mlflow.evaluation.method import Method
from casmi_mlflow.evaluation.prepared import QuestionSets
from casmi_mlflow.runtime.settings import Settings
from casmi_mlflow.scorers.framework.answering import Answerer
from casmi_mlflow.scorers.framework.questions import Questions
from casmi_mlflow.splits.declared import are_clear, declared_structures
from casmi_mlflow.splits.purge import analog_status

PASSED: Final = "passed"
FAILED: Final = "failed"
NOT_RUN: Final = "not run"
CLEAN: Final = "clean"
CONTAMINATED: Final = "contaminated"
UNVERIFIED: Final = "unverified"
_BATCH, _ORDER = "the other molecules in its batch", "the order of its candidates"
_TRAINED_ON = "list of training structures"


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
    with questions.view(seed).recomputing():
        for chosen, step, cause in trials:
            members = {queries[i].molecule_id: lists[i].members[::step] for i in chosen}
            apart = replace(questions, pool=replace(questions.pool, members=members))
            for i, again in zip(chosen, answerer.answer(apart, [queries[i] for i in chosen]), strict=True):
                before = lists[i]
                tolerance = settings.batch_tolerance * np.abs(before.scores[np.isfinite(before.scores)]).max(
                    initial=0
                )
                if not np.allclose(
                    again.candidate_scores[::step], before.candidate_scores, rtol=0, atol=tolerance
                ):
                    detail = (
                        f"the scores of {queries[i].molecule_id} change with {cause}, or from call to call"
                    )
                    return BatchCheck(status=FAILED, detail=detail)
    return BatchCheck(status=PASSED)


def worst_batch_check(checks: Sequence[BatchCheck]) -> BatchCheck:
    return min(checks, key=lambda check: (FAILED, PASSED, NOT_RUN).index(check.status))


def training_check(method: Method, sets: QuestionSets) -> TrainingCheck:
    """Put the structures that a model was trained on elsewhere through the purge."""
    if method.trained_on is None:
        pretrained = method.pretrained or any(method.make(half).traits.pretrained for half in method.halves)
        return TrainingCheck(status=UNVERIFIED if pretrained else CLEAN)
    declared, unreadable = declared_structures(method.trained_on, _TRAINED_ON, sets.resources)
    held_out = {stratum.name: _readable(stratum.answer_key) for stratum in sets.strata}
    groups = [molecules.smiles.tolist() for molecules in held_out.values()]
    statuses = analog_status(groups, declared.smiles.tolist(), sets.purge, sets.resources)
    leaks = {}
    for (stratum, molecules), status in zip(held_out.items(), statuses, strict=True):
        same = declared.key.isin(molecules.key).to_numpy()
        leaks[stratum] = Leak(held_out=int(same.sum()), analogs=int(((status != KEPT) & ~same).sum()))
    leaked = any(leak.held_out or leak.analogs for leak in leaks.values())
    return TrainingCheck(
        status=CONTAMINATED if leaked else UNVERIFIED if unreadable else CLEAN,
        declared=len(declared),
        unreadable=unreadable,
        leaks=leaks,
    )


def clean_molecules(molecules: pd.DataFrame, method: Method, sets: QuestionSets) -> np.ndarray:
    """Which molecules are clear of all that the model was trained on elsewhere."""
    declared, _ = declared_structures(str(method.trained_on), _TRAINED_ON, sets.resources)
    readable = _readable(molecules)
    return molecules.index.isin(readable.index[are_clear(readable, declared, sets.purge, sets.resources)])


def _readable(truths: pd.DataFrame) -> pd.DataFrame:
    """Under the metric's keys."""
    return truths[truths.key != ""].assign(key=lambda table: table.get("metric_key", table.key))
