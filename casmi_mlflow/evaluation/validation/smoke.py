"""Trying a method on a few molecules of a guard. Its fit is one that a full evaluation makes too."""

from dataclasses import dataclass

import pandas as pd

from casmi_mlflow.evaluation.marking import marked_rounds, mean_over
from casmi_mlflow.evaluation.method import Method
from casmi_mlflow.evaluation.validation.prepared import PreparedSplit
from casmi_mlflow.evaluation.value import Cost
from casmi_mlflow.runtime.cost import metered
from casmi_mlflow.runtime.messages import CasmiError
from casmi_mlflow.scorers.blind import Blind
from casmi_mlflow.splits.scenarios import ScenarioSettings, scenario_molecules

_MOLECULES = 40


@dataclass(frozen=True)
class Smoke:
    stratum: str
    molecules: int
    mrr: float
    se: float
    chance: float
    full_seconds: float


def smoke_test(method: Method, prepared: PreparedSplit, scenarios: ScenarioSettings) -> Smoke:
    split = prepared.split
    if not split.protocol.guards:
        raise CasmiError(
            "smoke=true asks about the molecules of a guard, which decide nothing, and this split has no "
            "guard. Keep one, or try the method on the example alone."
        )
    guard = min(split.protocol.guards, key=lambda guard: guard.library_truths)  # the more like what decides
    whole = prepared.questions(guard.name)
    truths = whole.answer_key[:_MOLECULES]  # they are in order of id, which is a hash
    answerer = method.fitted(whole, method.seeds[0])
    # The first call also loads code, so it is not timed, unless every call is costly.
    first = 1 if answerer.traits.queries_per_batch else 0
    reciprocal_ranks: list[float] = []
    for part in filter(len, (truths[:first], truths[first:])):
        with method.watched(), metered() as spent:
            rounds = marked_rounds(answerer, whole.only(part), answerer.own_swaps(whole)[:1])
        reciprocal_ranks += mean_over(rounds).tolist()
        answerer.fit_cost.steps |= spent.steps
    cost = Cost.of([(answerer.fit_cost, spent, len(part))])
    in_scenarios, versions = len(scenario_molecules(split)), 1 + split.swaps
    fits = len(split.strata) + scenarios.known
    scenario_queries = in_scenarios * (scenarios.known + answerer.proposes * versions)
    queries = len(split.molecules) * versions + scenario_queries
    own = pd.Series(reciprocal_ranks)
    return Smoke(
        stratum=guard.name,
        molecules=len(own),
        mrr=float(own.mean()),
        se=float(own.std(ddof=0) / len(own) ** 0.5),
        chance=float(mean_over(marked_rounds(Blind("chance"), whole.only(truths), [0])).mean()),
        full_seconds=len(method.seeds) * (fits * cost.fit_seconds + queries * cost.query_seconds),
    )
