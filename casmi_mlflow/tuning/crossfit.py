"""Cross-fitting: a study per fold, each scoring the other fold, and a third on all molecules to ship."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from casmi_mlflow.evaluation.prepared import PreparedSplit
from casmi_mlflow.evaluation.run import mean_rr
from casmi_mlflow.evaluation.scoring import Fitted
from casmi_mlflow.runtime.errors import CasmiError
from casmi_mlflow.runtime.progress import progress, say
from casmi_mlflow.scorers.framework.parameters import parameters
from casmi_mlflow.stats.rule import DECIDING
from casmi_mlflow.tuning.space import Dimension, SweepSettings

SHIPPED = -1
#: Each study, and the fold that its winner is for: the one it never sees.
WINNER_FOR = {"fold_0": 1, "fold_1": 0, "all": SHIPPED}

#: Makes a scorer for the molecules of a fold, with these config keys changed.
Maker = Callable[[int, Mapping[str, Any]], Any]


@dataclass(frozen=True)
class Objective:
    """MRR@25 on some molecules of the deciding stratum. Nothing else can be scored through it."""

    prepared: PreparedSplit
    rows: np.ndarray
    make: Callable[[Mapping[str, Any]], Any]
    seeds: Sequence[int]

    def __call__(self, params: Mapping[str, Any]) -> float:
        return float(np.mean([mean_rr(fit.answers(self.rows, fit.own_swaps)) for fit in self._fits(params)]))

    def swapped(self, params: Mapping[str, Any]) -> float | None:
        swaps = range(1, self.prepared.split.swaps + 1)
        found = [mean_rr(fit.answers(self.rows, swaps)) for fit in self._fits(params) if fit.scorer.swappable]
        return float(np.mean(found)) if found else None

    def _fits(self, params: Mapping[str, Any]) -> Any:
        return (Fitted.fit(self.prepared, DECIDING, seed, self.make(params)) for seed in self.seeds)


def objectives(prepared: PreparedSplit, make: Maker, seeds: Sequence[int]) -> dict[str, Objective]:
    fold = prepared.split.of(DECIDING).fold.to_numpy()
    if len(set(fold)) < 2:
        raise CasmiError(
            f"{DECIDING} cannot be cut into two folds: its molecules are all analogs of one another. "
            "Enlarge it."
        )
    return {
        part: Objective(prepared, np.flatnonzero(fold != unseen), partial(make, unseen), seeds)
        for part, unseen in WINNER_FOR.items()
    }


def run_studies(
    name: str,
    goals: Mapping[str, Objective],
    space: Mapping[str, Dimension],
    settings: SweepSettings,
    report: Callable[[Any, Any], object],
) -> dict[str, Any]:
    """Work on each study until all are finished, by whichever worker. ``report`` gets each trial run here."""
    from casmi_mlflow.tuning.studies import Study, open_storage

    storage = open_storage(name, settings.storage)
    studies = {part: Study(name, part, storage, space, settings) for part in goals}
    total, shown = len(studies) * settings.trials, 0
    if done := sum(study.done() for study in studies.values()):
        say(f"{done} of {total} trials are already finished")
    with progress("Trials", total) as advance:
        while shown < total:
            for part, study in studies.items():
                if trial := study.step(goals[part]):
                    report(study, trial)
                    break
                if study.done() == settings.trials:
                    study.best()  # if every trial failed, those of the next study would too
            else:
                time.sleep(0.2 * (done < total))  # other workers hold the last trials
            done = sum(study.done() for study in studies.values())
            advance(done - shown)
            shown = done
    return studies


def swept(scorer: Mapping[str, Any], space: Mapping[str, Dimension]) -> list[dict[str, Any]]:
    """What is being searched, with each parameter's value before the sweep."""
    return [
        {"owner": p.owner, "name": p.name, "path": p.path, "before": p.value}
        for p in parameters(scorer)
        if p.path in space
    ]


def inherited(scorer: Mapping[str, Any], cross_fitted: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    """An earlier sweep's values per fold, placed in a scorer that may since have been nested in another."""
    found = []
    for own in parameters(scorer):
        alike = [entry for entry in cross_fitted if (entry["owner"], entry["name"]) == own[:2]]
        if alike:
            entry = next((entry for entry in alike if entry["path"] == own.path), alike[0])
            found.append({**entry, "path": own.path})
    return found


def values_for(cross_fitted: Sequence[Mapping[str, Any]], fold: int) -> dict[str, Any]:
    return {entry["path"]: entry["values"][str(fold)] for entry in cross_fitted}
