"""Putting tasks to a method: a fit for each fold and seed, and every round of answers that a fit gives."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import pandas as pd

from casmi_mlflow.evaluation.checks import CheckSettings, batch_check
from casmi_mlflow.evaluation.info import BatchCheck
from casmi_mlflow.evaluation.marking import Examiner, Round
from casmi_mlflow.evaluation.method import SHIPPED, Method
from casmi_mlflow.evaluation.outcomes import Answers, scenario_table
from casmi_mlflow.runtime.errors import CasmiError
from casmi_mlflow.scorers.framework.answering import Answerer
from casmi_mlflow.scorers.framework.task import Task


class NoKnownFit(CasmiError):
    """The method cannot be fitted for `known`, as when it loads a file for each stratum."""


@dataclass
class Sitting:
    """It notes what the fits show about the method, and collects the tables of the other scenarios."""

    method: Method
    checks: CheckSettings
    deterministic: bool = True
    answers_read: dict[str, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    batch_checks: list[BatchCheck] = field(default_factory=list)
    scenario_tables: list[pd.DataFrame] = field(default_factory=list)

    def answer(
        self, task: Task, truths: pd.DataFrame, unlisted: Task | None
    ) -> Iterator[tuple[Examiner, Answers]]:
        """The answers for each group of molecules that has parameters of its own."""
        for fold, group in self._by_fold(truths):
            examiner = Examiner(task, group)
            by_seed: dict[int, list[Round]] = {}
            without_truths: dict[int, list[Round]] = {}
            swapped: list[Round] = []
            for seed in self.method.seeds:
                answerer = self.method.fitted(task, seed, fold)
                by_seed[seed], on_other_peaks = self._rounds(answerer, examiner, seed)
                swapped += on_other_peaks
                open_ended = answerer.proposes or by_seed[seed][0][0].ranking.raw is None
                if unlisted and len(findable := _findable(group, unlisted, answerer)):
                    without_truths[seed] = _own_rounds(answerer, Examiner(unlisted, findable))
                del answerer  # its index may be large
            if unlisted and without_truths:
                self.scenario_tables.append(
                    scenario_table(
                        Examiner(unlisted, findable), Answers(without_truths, open_ended=open_ended)
                    )
                )
            yield examiner, Answers(by_seed, swapped, open_ended)

    def answer_known(self, task: Task, truths: pd.DataFrame) -> None:
        tables = []
        for fold, group in self._by_fold(truths):
            examiner = Examiner(task, group)
            by_seed = {
                seed: _own_rounds(self._known_fit(task, seed, fold), examiner) for seed in self.method.seeds
            }
            tables.append(scenario_table(examiner, Answers(by_seed)))
        self.scenario_tables += tables

    def _known_fit(self, task: Task, seed: int, fold: int) -> Answerer:
        try:
            return self.method.fitted(task, seed, fold)
        except CasmiError as error:
            if isinstance(error.__cause__, LookupError | AttributeError | FileNotFoundError):
                raise NoKnownFit(f"the scorer has no fit for training.stratum == 'known'. {error}") from error
            raise

    def _by_fold(self, truths: pd.DataFrame) -> Iterator[tuple[int, pd.DataFrame]]:
        return iter(truths.groupby(truths.fold.where(truths.fold.isin(self.method.folds), SHIPPED)))

    def _rounds(self, answerer: Answerer, examiner: Examiner, seed: int) -> tuple[list[Round], list[Round]]:
        """The method's own rounds, and those on swapped peaks."""
        task = examiner.task
        own_swaps = answerer.own_swaps(task)
        swaps = sorted({*own_swaps, *(task.swaps if answerer.swappable else ())})
        rounds = dict(zip(swaps, examiner.rounds(answerer, swaps, task.resources.compute), strict=True))
        self.deterministic &= answerer.deterministic
        self.answers_read |= answerer.answers_read
        self.warnings += [warning for warning in answerer.warnings if warning not in self.warnings]
        self.batch_checks.append(batch_check(answerer, examiner, seed, rounds[own_swaps[0]], self.checks))
        return [rounds[swap] for swap in own_swaps], [rounds[swap] for swap in swaps if swap]


def _own_rounds(answerer: Answerer, examiner: Examiner) -> list[Round]:
    return examiner.rounds(answerer, answerer.own_swaps(examiner.task), examiner.task.resources.compute)


def _findable(truths: pd.DataFrame, unlisted: Task, answerer: Answerer) -> pd.DataFrame:
    """A method that only ranks cannot find a hidden truth, so it is not asked."""
    return truths if answerer.proposes else truths[~truths.molecule_id.isin(unlisted.hidden)]
