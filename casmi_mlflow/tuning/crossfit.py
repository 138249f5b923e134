"""Cross-fitting: a study per half, each scoring the other half, and a third on all molecules to ship."""

import time
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from casmi_mlflow.evaluation.marking import marked_rounds, mean_over
from casmi_mlflow.evaluation.method import SHIPPED, Method
from casmi_mlflow.evaluation.validation.prepared import PreparedSplit
from casmi_mlflow.evaluation.value import CrossFitted, Evaluation, SweepRecord, Swept, halves_digest
from casmi_mlflow.runtime.digests import digest
from casmi_mlflow.runtime.messages import CasmiError, progress, say
from casmi_mlflow.runtime.settings import flatten
from casmi_mlflow.scorers.framework.answering import Answerer
from casmi_mlflow.scorers.framework.fit_cache import THIS_PROCESS
from casmi_mlflow.scorers.framework.identity import Parameter, named_paths, parameters
from casmi_mlflow.scorers.framework.questions import Questions
from casmi_mlflow.splits.split import Split
from casmi_mlflow.tuning.space import Dimension, SweepSettings

if TYPE_CHECKING:  # Optuna is slow to import
    from casmi_mlflow.tuning.studies import Study

ALL_MOLECULES = "all"
#: Each study, and the half that its winner is for: the one it never sees.
WINNER_FOR = {"fold_0": 1, "fold_1": 0, ALL_MOLECULES: SHIPPED}


@dataclass
class Trials:
    """What the three studies have in common. A ``shared`` point is fitted once, and scored for them all."""

    questions: Questions
    shared: Sequence[Mapping[str, Any]]
    #: By config, each molecule's reciprocal rank.
    ranks: dict[str, pd.Series] = field(default_factory=dict)
    #: For each half that a winner is for, the best MRR so far and its fits, by name.
    best: dict[int, tuple[float, dict[str, Answerer]]] = field(default_factory=dict)

    def keep_if_best(self, ranks: pd.Series, fits: dict[str, Answerer], halves: Iterable[int]) -> None:
        for half in halves:
            mrr = ranks[self.questions.answer_key.fold.loc[ranks.index] != half].mean()
            if half not in self.best or mrr > self.best[half][0]:
                self.best[half] = mrr, fits


@dataclass(frozen=True)
class Objective:
    """MRR@25 on some molecules of the deciding stratum. Nothing else can be scored through it."""

    questions: Questions
    method: Method
    half: int
    trials: Trials

    def __call__(self, params: Mapping[str, Any]) -> float:
        trials = self.trials
        name, own = digest(self.method.config(self.half, params)), self.questions.answer_key.index
        if name not in trials.ranks or not own.isin(trials.ranks[name].index).all():
            is_shared = params in trials.shared and not self.method.cross_fitted
            questions, fits = trials.questions if is_shared else self.questions, self._fits(params)
            rounds = (marked_rounds(fit, questions, fit.own_swaps(questions)) for fit in fits.values())
            ranks = list(map(mean_over, rounds))
            trials.ranks[name] = pd.Series(np.mean(ranks, axis=0), questions.answer_key.index)
            trials.keep_if_best(trials.ranks[name], fits, WINNER_FOR.values() if is_shared else [self.half])
        return float(trials.ranks[name][own].mean())

    def swapped(self, params: Mapping[str, Any]) -> float | None:
        fits = [fit for fit in self._fits(params).values() if fit.traits.swappable]
        scores = [mean_over(marked_rounds(fit, self.questions, self.questions.swaps)).mean() for fit in fits]
        return float(np.mean(scores)) if scores else None

    def with_kept_fits(self, method: Method) -> Method:
        kept = {name: fit for _, fits in self.trials.best.values() for name, fit in fits.items()}
        return replace(method, kept_fits=kept)

    def _fits(self, params: Mapping[str, Any]) -> dict[str, Answerer]:
        method = self.with_kept_fits(self.method)
        fits = [(self.questions, seed, self.half, params) for seed in method.seeds]
        return {method.fit_name(*fit): method.fitted(*fit) for fit in fits}


def objectives(
    prepared: PreparedSplit, method: Method, shared: Sequence[Mapping[str, Any]] = ()
) -> dict[str, Objective]:
    deciding = prepared.split.protocol.deciding
    truths, questions = prepared.split.of(deciding), prepared.questions(deciding)
    if truths.fold.nunique() < 2:
        raise CasmiError(
            f"{deciding} cannot be cut in half: its molecules are all analogs of one another. Enlarge it."
        )
    trials = Trials(questions, shared)
    return {
        study: Objective(questions.only(truths[truths.fold != unseen]), method, unseen, trials)
        for study, unseen in WINNER_FOR.items()
    }


def study_name(method: Method, prepared: PreparedSplit, pool_seed: int, settings: SweepSettings) -> str:
    """Digest all that a trial's value depends on, so that only the same sweep is resumed."""
    identity, space = method.identity, flatten({"space": settings.space})
    # A categorical choice can name a file, too.
    choices = [method.content_digest(path) for _, path in named_paths(space)]
    code = (identity.parts, choices, identity.is_known or THIS_PROCESS)
    scorer = (method.scorer, [parameter.to_json() for parameter in method.cross_fitted], list(method.seeds))
    data = (prepared.split.digest, prepared.pool.digest, pool_seed, prepared.training.model_dump())
    target = prepared.target.model_dump(exclude={"classes"})
    return digest(*code, *scorer, *data, target, settings.space, settings.seed, settings.grid)[:16]


def run_studies(
    name: str,
    goals: Mapping[str, Objective],
    space: Mapping[str, Dimension],
    settings: SweepSettings,
    report: Callable[[Any, Any], object],
) -> dict[str, "Study"]:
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
                if done < total:
                    time.sleep(0.2)  # other workers hold the last trials
            done = sum(study.done() for study in studies.values())
            advance(done - shown)
            shown = done
    return studies


def swept(scorer: Mapping[str, Any], space: Mapping[str, Dimension]) -> list[Swept]:
    """List what is being searched, with each parameter's value before the sweep."""
    searched = (parameter for parameter in parameters(scorer) if parameter.path in space)
    return [Swept(owner=p.owner, name=p.name, path=p.path, before=p.value) for p in searched]


def with_winners(method: Method, searched: list[Swept], studies: Mapping[str, "Study"]) -> Method:
    """Make the method score each half with the winner of the study that never saw it."""
    winners = {str(WINNER_FOR[part]): study.best().params for part, study in studies.items()}
    tuned = []
    for parameter in searched:
        values = {half: best[parameter.path] for half, best in winners.items()}
        tuned.append(CrossFitted(**parameter.to_json(), values=values))
    paths = {parameter.path for parameter in searched}
    inherited = [parameter for parameter in method.cross_fitted if parameter.path not in paths]
    return replace(method, cross_fitted=[*inherited, *tuned])


def building_on(method: Method, sweep: Evaluation, name: str, typed_keys: Collection[str]) -> Method:
    """Give the method an earlier sweep's values per half. Its scorer may since have been nested."""
    earlier = sweep.info.cross_fitted
    if not earlier:
        raise CasmiError(f"from_sweep names {name}, which is not a sweep.")
    inherited = [tuned for parameter in parameters(method.scorer) if (tuned := _as_tuned(parameter, earlier))]
    if typed := [tuned.path for tuned in inherited if tuned.path in typed_keys]:
        raise CasmiError(f"{typed[0]} is set by from_sweep, per half. To change it, sweep it again.")
    if not inherited:
        raise CasmiError(f"{name} tuned {earlier[0].owner}, which this scorer does not contain.")
    return replace(method, cross_fitted=inherited)


def scored_out_of_fold(method: Method, record: SweepRecord, split: Split) -> Method:
    """On the swept molecules, give each half its own values in place of the winners that best.yaml ships.

    A parameter that was changed since keeps its new value, and so is left to the sweep guard.
    """
    if record.halves != halves_digest(split.molecules):
        return method
    if record != SweepRecord.of(record.halves, record.parameters):
        raise CasmiError(f"The scorer's section {record.KEY} was edited. Copy it from the sweep's best.yaml.")
    fitted = {tuned.path: tuned for tuned in method.cross_fitted}
    for parameter in parameters(method.scorer):
        unchanged = [tuned for tuned in record.parameters if tuned.values[str(SHIPPED)] == parameter.value]
        if source := _as_tuned(parameter, unchanged):
            fitted.setdefault(source.path, source)
    say("The scorer was tuned on these molecules, so each half is scored with values chosen on the other")
    return replace(method, cross_fitted=list(fitted.values()))


def _as_tuned(parameter: Parameter, earlier: Sequence[CrossFitted]) -> CrossFitted | None:
    alike = [tuned for tuned in earlier if (tuned.owner, tuned.name) == (parameter.owner, parameter.name)]
    source = max(alike, key=lambda tuned: tuned.path == parameter.path, default=None)
    return source and source.model_copy(update={"path": parameter.path})


def require_same_halves(sweep: Evaluation, name: str, split: Split) -> None:
    if halves_digest(sweep.molecules) != halves_digest(split.molecules):
        raise CasmiError(
            f"{name} swept another split, with other molecules or halves in {split.protocol.deciding}. Sweep "
            "this one."
        )


class Sweep(NamedTuple):
    """A finished sweep. ``numbers`` are its own keys of the result, of which ``headline`` are metrics too."""

    numbers: dict[str, Any]
    headline: dict[str, float]
    trials: pd.DataFrame


def study_result(study: "Study", goal: Objective) -> dict[str, Any]:
    best, trials = study.best(), study.trials()
    return {
        "molecules": len(goal.questions.answer_key),
        "trials": len(trials),
        "failed": sum(trial.value is None for trial in trials),
        "mrr": best.value,
        "swapped": goal.swapped(best.params),
        "params": best.params,
    }


def summed_up(studies: Mapping[str, "Study"], results: dict[str, Any], evaluation: Evaluation) -> Sweep:
    """``evaluation`` is that of the winners, each on the half that it never saw."""
    best, params = results[ALL_MOLECULES]["mrr"], results[ALL_MOLECULES]["params"]
    out_of_fold = float(evaluation.of(evaluation.protocol.deciding).rr.mean())
    headline = {"mrr_best_trial": best, "mrr_out_of_fold": out_of_fold, "optimism": best - out_of_fold}
    importance = studies[ALL_MOLECULES].importance()
    numbers = {"best_params": params, **headline, "studies": results, "importance": importance}
    rows = [
        {"study": part, "trial": trial.number, "mrr": trial.value, **trial.params, "error": own.error(trial)}
        for part, own in studies.items()
        for trial in own.trials()
    ]
    return Sweep(numbers, headline, pd.DataFrame(rows).astype({"mrr": float}))
