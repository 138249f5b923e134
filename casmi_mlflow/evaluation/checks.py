"""Checks on the method itself: silent dependence on its batch, and what it was trained on."""

from collections.abc import Mapping, Sequence
from typing import Final

import numpy as np
import pandas as pd
from pydantic import PositiveFloat, PositiveInt

from casmi_mlflow.chem.analogs import KEPT
from casmi_mlflow.evaluation.info import BatchCheck, Leak, TrainingCheck
from casmi_mlflow.evaluation.marking import Examiner, Round
from casmi_mlflow.evaluation.method import Method
from casmi_mlflow.evaluation.prepared import PreparedSplit
from casmi_mlflow.runtime.resources import Resources
from casmi_mlflow.runtime.settings import Settings
from casmi_mlflow.scorers.framework.answering import Answerer
from casmi_mlflow.splits.declared import are_clear, declared_structures
from casmi_mlflow.splits.purge import PurgeSettings, analog_status

PASSED: Final = "passed"
FAILED: Final = "failed"
NOT_RUN: Final = "not run"
CLEAN: Final = "clean"
CONTAMINATED: Final = "contaminated"
UNVERIFIED: Final = "unverified"
_TRAINED_ON = "list of training structures"


class CheckSettings(Settings):
    batch_sample: PositiveInt
    batch_tolerance: PositiveFloat
    cell_adduct: str
    cell_energies: str
    cell_mass: tuple[float, float]
    few_molecules: PositiveInt


def batch_check(
    answerer: Answerer, examiner: Examiner, seed: int, answers: Round, settings: CheckSettings
) -> BatchCheck:
    """Ask about a few molecules again, alone and then with their candidates reversed, and compare."""
    task = examiner.task
    with_a_choice = [i for i, answer in enumerate(answers) if len(answer.ranking.members) > 1]
    if not answerer.computes or not with_a_choice:
        return BatchCheck(status=NOT_RUN)
    queries = task.queries(answerer.own_swaps(task)[0])
    stride = -(-len(with_a_choice) // settings.batch_sample)
    with task.view(seed).recomputing():
        for i in with_a_choice[::stride]:
            query, before = queries[examiner.truths.index[i]], answers[i].ranking
            scale = np.abs(before.scores[np.isfinite(before.scores)]).max(initial=0)
            for step, cause in ((1, "the other molecules in its batch"), (-1, "the order of its candidates")):
                alone = task.with_candidates({query.molecule_id: before.members[::step]})
                again = answerer.answer(alone, [query])[0].candidate_scores[::step]
                if not np.allclose(
                    again, before.candidate_scores, rtol=0, atol=settings.batch_tolerance * scale
                ):
                    detail = f"the scores of {query.molecule_id} change with {cause}, or from call to call"
                    return BatchCheck(status=FAILED, detail=detail)
    return BatchCheck(status=PASSED)


def worst_batch_check(checks: Sequence[BatchCheck]) -> BatchCheck:
    return min(checks, key=lambda check: (FAILED, PASSED, NOT_RUN).index(check.status))


def training_check(method: Method, prepared: PreparedSplit) -> TrainingCheck:
    split = prepared.split
    held_out = {stratum: split.of(stratum) for stratum in split.strata}
    return check_declared(method, held_out, split.purge_settings, prepared.resources)


def check_declared(
    method: Method, held_out: Mapping[str, pd.DataFrame], purge: PurgeSettings, resources: Resources
) -> TrainingCheck:
    """Put the structures that a model was trained on elsewhere through the purge."""
    if method.trained_on is None:
        pretrained = method.pretrained or any(method.make(fold).pretrained for fold in method.folds)
        return TrainingCheck(status=UNVERIFIED if pretrained else CLEAN)
    declared, unreadable = declared_structures(method.trained_on, _TRAINED_ON, resources)
    groups = [molecules.smiles.tolist() for molecules in held_out.values()]
    statuses = analog_status(groups, declared.smiles.tolist(), purge, resources)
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


def clean_molecules(molecules: pd.DataFrame, method: Method, prepared: PreparedSplit) -> np.ndarray:
    """Which molecules are clear of all that the model was trained on elsewhere."""
    declared, _ = declared_structures(str(method.trained_on), _TRAINED_ON, prepared.resources)
    return are_clear(molecules, declared, prepared.split.purge_settings, prepared.resources)
