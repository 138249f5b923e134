"""Split + method -> Evaluation."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from casmi_mlflow.evaluation.checks import CheckSettings, batch_check, training_check, worst_batch_check
from casmi_mlflow.evaluation.info import BatchCheck, RunInfo
from casmi_mlflow.evaluation.marking import Examiner, Round
from casmi_mlflow.evaluation.method import SHIPPED, Method
from casmi_mlflow.evaluation.outcomes import Answers, list_table, molecule_table
from casmi_mlflow.evaluation.prepared import PreparedSplit
from casmi_mlflow.evaluation.value import Evaluation
from casmi_mlflow.runtime.effects import Effect
from casmi_mlflow.runtime.progress import say
from casmi_mlflow.scorers.framework.inputs import scorer_inputs
from casmi_mlflow.scorers.framework.task import Task
from casmi_mlflow.stats.bootstrap import BootstrapSettings


@dataclass(frozen=True)
class RunSettings:
    """``config`` is the whole resolved config, and ``effects`` what its keys affect. The run stores both."""

    bootstrap: BootstrapSettings
    checks: CheckSettings
    ppm: float
    simulated: bool
    config: Mapping[str, Any]
    effects: Mapping[str, Effect]


@dataclass
class _Sitting:
    """Puts tasks to a method, and notes what its fits show about it."""

    method: Method
    checks: CheckSettings
    deterministic: bool = True
    answers_read: dict[str, str] = field(default_factory=dict)
    batch_checks: list[BatchCheck] = field(default_factory=list)

    def answer(self, task: Task, truths: pd.DataFrame) -> Iterator[tuple[Examiner, Answers]]:
        """The answers for each group of molecules that has parameters of its own."""
        folds = truths.fold.where(truths.fold.isin(self.method.folds), SHIPPED)
        for fold, group in truths.groupby(folds):
            examiner = Examiner(task, group)
            by_seed: dict[int, list[Round]] = {}
            swapped: list[Round] = []
            for seed in self.method.seeds:
                by_seed[seed], on_other_peaks = self._one_fit(examiner, fold, seed)
                swapped += on_other_peaks
            yield examiner, Answers(by_seed, swapped)

    def _one_fit(self, examiner: Examiner, fold: int, seed: int) -> tuple[list[Round], list[Round]]:
        """The method's own rounds, and those on swapped peaks."""
        task = examiner.task
        answerer = self.method.fitted(task, seed, fold)
        own_swaps = answerer.own_swaps(task)
        swaps = sorted({*own_swaps, *(task.swaps if answerer.swappable else ())})
        rounds = dict(zip(swaps, examiner.rounds(answerer, swaps, task.resources.compute), strict=True))
        self.deterministic &= answerer.deterministic
        self.answers_read |= answerer.answers_read
        self.batch_checks.append(batch_check(answerer, examiner, seed, rounds[own_swaps[0]], self.checks))
        return [rounds[swap] for swap in own_swaps], [rounds[swap] for swap in swaps if swap]


def evaluate_split(
    prepared: PreparedSplit, method: Method, settings: RunSettings, strata: Sequence[str] | None = None
) -> Evaluation:
    """A whole evaluation, with all that a comparison needs to know about it. No run needs to be open."""
    split = prepared.split
    strata = strata or split.strata
    # Before any fit, so that it is of the code and files that the scores will come from.
    inputs = scorer_inputs(method.config(), method.given, prepared.resources)
    training = training_check(method, prepared)
    sitting = _Sitting(method, settings.checks)
    molecules, lists = [], []
    for stratum in strata:
        truths = split.of(stratum).drop(columns="structure")
        say(f"Evaluating {stratum}: {len(truths):,} molecules")
        groups = []
        for examiner, answers in sitting.answer(prepared.task(stratum), truths):
            groups.append(molecule_table(examiner, answers, settings.ppm))
            lists.append(list_table(examiner.truths, answers))
        molecules.append(pd.concat(groups).sort_index())
    info = RunInfo(
        split=split.digest,
        pool=prepared.pool.digest,
        shortfalls=split.info["shortfalls"],
        target=prepared.target,
        bootstrap=settings.bootstrap,
        seeds=list(method.seeds),
        deterministic=sitting.deterministic,
        answers_read=sitting.answers_read,
        batch_check=worst_batch_check(sitting.batch_checks),
        purge=split.info["purge"],
        filters=split.info["filters"],
        config={**settings.config, "scorer": method.config()},
        simulated=settings.simulated,
        scorer_sources=inputs.digest,
        scorer_inputs=inputs.parts,
        cross_fitted=list(method.cross_fitted),
        training_check=training,
        unreadable_candidates=prepared.pool.unreadable,
        protocol=split.protocol,
        effects=dict(settings.effects),
    )
    shares = split.shares()
    return Evaluation(
        molecules=pd.concat(molecules, ignore_index=True),
        shares=shares[shares.stratum.isin(strata)],
        scores=pd.concat(lists, ignore_index=True),
        info=info,
    )
