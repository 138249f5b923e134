"""Holding an evaluation against one that was made again from its record."""

from collections.abc import Iterator

from casmi_mlflow.comparison.differences import config_difference
from casmi_mlflow.evaluation.value import Evaluation


def differing_rankings(before: Evaluation, after: Evaluation) -> tuple[int, int]:
    """How many of the rankings that ``before`` stored are not the same in ``after``, and out of how many."""
    then, now = _rankings(before), _rankings(after)
    return sum(now.get(asked) != ranking for asked, ranking in then.items()), len(then)


def changed_inputs(before: Evaluation, after: Evaluation) -> Iterator[str]:
    if before.info.pool != after.info.pool:
        yield "The pool is another."
    for difference in config_difference(before, after):
        yield f"{difference.key} was {difference.baseline}, and is {difference.candidate}."


def _rankings(evaluation: Evaluation) -> dict[tuple[str, str], str]:
    in_strata = {(row.stratum, row.molecule_id): row.ranking for row in evaluation.molecules.itertuples()}
    return in_strata | {
        (row.scenario, row.molecule_id): row.ranking for row in evaluation.scenarios.itertuples()
    }
