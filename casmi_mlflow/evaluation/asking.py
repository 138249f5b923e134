"""Putting a set of questions to a method: a fit for each half and seed, and all that each fit answers."""

from dataclasses import dataclass, field

import pandas as pd

from casmi_mlflow.evaluation.checks import CheckSettings, batch_check
from casmi_mlflow.evaluation.info import BatchCheck
from casmi_mlflow.evaluation.marking import Round, marked_rounds
from casmi_mlflow.evaluation.method import SHIPPED, Method
from casmi_mlflow.evaluation.outcomes import Answers
from casmi_mlflow.scorers.framework.answering import Answerer
from casmi_mlflow.scorers.framework.questions import Questions
from casmi_mlflow.scorers.framework.traits import Traits
from casmi_mlflow.stats.protocol import KNOWN, NOVEL, UNLISTED


@dataclass
class Answered:
    """The answers to the questions of one half, and what the fits showed about the method."""

    questions: Questions
    answers: Answers = field(default_factory=Answers)
    #: The same fits' answers without the truths, about those molecules that the method could still find.
    unlisted: "Answered | None" = None
    proposes: bool = False
    traits: list[Traits] = field(default_factory=list)
    batch_checks: list[BatchCheck] = field(default_factory=list)


def answer(
    method: Method, questions: Questions, checks: CheckSettings | None, unlisted: Questions | None = None
) -> list[Answered]:
    """One for each group of molecules that has parameters of its own. Without ``checks``, none is made."""
    halves = questions.answer_key.fold.where(questions.answer_key.fold.isin(method.halves), SHIPPED)
    groups = []
    for half, truths in questions.answer_key.groupby(halves):
        groups.append(done := Answered(questions.only(truths)))
        for seed in method.seeds:
            answerer = method.fitted(questions, seed, half)
            with method.watched():
                own = _add_answers(done, answerer, seed)
                if checks:
                    done.batch_checks.append(batch_check(answerer, done.questions, seed, own, checks))
                if unlisted and len(findable := _findable(truths, unlisted, answerer)):
                    done.unlisted = done.unlisted or Answered(unlisted.only(findable))
                    _add_answers(done.unlisted, answerer, seed)
            del answerer  # its index may be large
    questions.forget_fits()
    return groups


def _add_answers(done: Answered, answerer: Answerer, seed: int) -> Round:
    """Ask the real queries and every swap at once. Return the method's first round."""
    questions, answers = done.questions, done.answers
    own = answerer.own_swaps(questions)
    is_checked = questions.scenario == NOVEL or (questions.scenario == UNLISTED and answerer.proposes)
    swaps = sorted({*own, *(questions.swaps if is_checked and answerer.can_swap(questions) else ())})
    rounds = dict(
        zip(swaps, marked_rounds(answerer, questions, swaps, questions.resources.compute), strict=True)
    )
    answers.by_seed[seed] = [rounds[swap] for swap in own]
    answers.swapped += [rounds[swap] for swap in swaps if swap]
    answers.open_ended = questions.scenario != KNOWN and (
        answerer.proposes or answers.first[0].ranking.raw is None
    )
    done.traits.append(answerer.traits)
    done.proposes = answerer.proposes
    return rounds[own[0]]


def _findable(truths: pd.DataFrame, unlisted: Questions, answerer: Answerer) -> pd.DataFrame:
    """A method that only ranks cannot find a hidden truth, so it is not asked."""
    truths = truths[truths.index.isin(unlisted.answer_key.index)]
    return truths if answerer.proposes else truths[~truths.molecule_id.isin(unlisted.hidden)]
