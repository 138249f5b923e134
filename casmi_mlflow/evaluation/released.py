"""Functions of earlier releases, in today's terms. Only `runtime.moved` leads here."""

from dataclasses import replace
from typing import Any, NamedTuple

from casmi_mlflow.evaluation.marking import Round, marked_rounds
from casmi_mlflow.evaluation.run import evaluate


class Examiner(NamedTuple):
    task: Any
    truths: Any

    def rounds(self, answerer: Any, *arguments: Any, **options: Any) -> list[Round]:
        return marked_rounds(answerer, self.task.only(self.truths), *arguments, **options)


def evaluate_split(prepared: Any, method: Any, settings: Any, strata: Any = None) -> Any:
    return evaluate(prepared.question_sets(strata), method, settings)


def evaluate_test(given: Any, method: Any, settings: Any, with_mces: bool) -> Any:
    return evaluate(replace(given.sets, distances=[1] if with_mces else []), method, settings)
