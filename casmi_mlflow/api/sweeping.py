"""`sweep`."""

import uuid
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import cloudpickle
import pandas as pd

from casmi_mlflow.api.evaluating import Method, log_evaluation
from casmi_mlflow.api.job import RESULT, Job, Overrides, links, open_job
from casmi_mlflow.api.result import Result
from casmi_mlflow.config import as_yaml
from casmi_mlflow.evaluation.checks import CONTAMINATED
from casmi_mlflow.evaluation.prepared import PreparedSplit
from casmi_mlflow.evaluation.value import deciding_digest
from casmi_mlflow.report.page import write_csv
from casmi_mlflow.report.sweep import add_sweep
from casmi_mlflow.runtime.digests import digest
from casmi_mlflow.runtime.errors import CasmiError
from casmi_mlflow.runtime.files import RUNS, locked
from casmi_mlflow.runtime.progress import say, warn
from casmi_mlflow.scorers.framework.building import scorer_sources
from casmi_mlflow.stats.rule import DECIDING
from casmi_mlflow.tracking.loading import EVALUATION, SWEEP, SWEPT, SWEPT_ON, load_json
from casmi_mlflow.tracking.recorder import COMPLETE, ERROR, PARENT, Recorder
from casmi_mlflow.tuning.crossfit import WINNER_FOR, Objective, objectives, run_studies, swept
from casmi_mlflow.tuning.space import read_space

_TRIAL = "casmi.trial"
_PROCESS = uuid.uuid4().hex  # stands for code that exists only in this process


def sweep(*overrides: Overrides, **settings: Any) -> Result:
    """Tune the scorer on ``s_np_tims`` by cross-fitting. The same call resumes a sweep, or joins one."""
    with open_job(EVALUATION, overrides, settings) as job:
        config, recorder = job.config, job.recorder
        recorder.name(config.run_name, "simulated-" * job.request.simulated + f"sweep-{job.label}")
        if shortfalls := config.purge.shortfalls():
            raise CasmiError(
                f"A sweep needs the protocol's purge, or it would tune on a leak: {'; '.join(shortfalls)}."
            )
        space = read_space(config.sweep.space, config.scorer)
        method, prepared = Method.of(job), job.prepared()
        if method.training(prepared)["status"] == CONTAMINATED:
            raise CasmiError(
                f"A contaminated model cannot be swept: {config.trained_on} holds held-out structures or "
                "their analogs."
            )
        goals, name = objectives(prepared, method.make, config.seeds), _study_name(method, prepared)
        searched = swept(config.scorer, space)
        _join(job, name, searched)
        studies = run_studies(name, goals, space, config.sweep, partial(_log_trial, recorder))
        with locked(RUNS / "studies" / name / "result"):
            if COMPLETE in (run := recorder.run).data.tags:
                say("This sweep is already finished")
                stored = load_json(recorder.store, run, RESULT)
                return Result(stored["values"], f"{stored['text']}\n\n{links(recorder)}")
            winners = {str(WINNER_FOR[part]): study.best().params for part, study in studies.items()}
            fitted = [
                entry | {"values": {fold: own[entry["path"]] for fold, own in winners.items()}}
                for entry in searched
            ]
            kept = [entry for entry in method.cross_fitted if entry["path"] not in space]
            return _conclude(replace(method, cross_fitted=[*kept, *fitted]), prepared, studies, goals)


def _study_name(method: Method, prepared: PreparedSplit) -> str:
    """A digest of all that a trial's value depends on, so that only the same sweep is resumed."""
    config, given = method.job.config, method.job.request.scorer
    try:
        state = cloudpickle.dumps(given)  # two closures can share a name and a source file
    except (TypeError, ValueError, AttributeError):
        state = uuid.uuid4().bytes
    code = scorer_sources(config.scorer)
    scorer = (config.scorer, code.digest, code.settled or _PROCESS, state, method.cross_fitted, config.seeds)
    data = (
        prepared.split.digest,
        prepared.pool.digest,
        prepared.target.adducts,
        prepared.target.energies,
        config.training.model_dump(),
    )
    return digest(*scorer, *data, config.pool.seed, config.sweep.space, config.sweep.seed)[:16]


def _join(job: Job, name: str, searched: list[dict[str, Any]]) -> None:
    """Every worker and every resumption of a sweep writes to one parent run."""
    tree, recorder = job.tree(), job.recorder
    shown = {
        key: tree[key]
        for key in ("run_name", "trained_on", "pretrained", "bootstrap", "casemix", "checks", "diagnostics")
    }
    key = f"{name}-{digest(shown, job.config.sweep.trials)[:8]}"
    with locked(RUNS / "studies" / name / "parent"):
        if earlier := list(recorder.store.search(f"tags.`{SWEEP}` = '{key}'")):
            recorder.continue_in(earlier[-1])
        else:
            # Before any trial, as a killed sweep has looked too.
            recorder.tags({SWEPT: searched, SWEPT_ON: deciding_digest(job.split.molecules), SWEEP: key})


def _log_trial(recorder: Recorder, study: Any, trial: Any) -> str:
    if error := study.error(trial):
        warn(f"Trial {trial.number} of {study.part} failed: {error}")
    name = f"{study.part}-{trial.number}"
    tags = {_TRIAL: name, "casmi.study": study.part, ERROR: error}
    return recorder.child(
        "trial", name, tags, trial.params, {"objective": trial.value}, failed=error is not None
    )


def _children(recorder: Recorder, studies: Mapping[str, Any]) -> dict[str, str]:
    """Exactly one child run per trial, whatever was killed when."""
    children: dict[str, str] = {}
    for run in list(recorder.store.search(f"tags.`{PARENT}` = '{recorder.run_id}'")):
        if (
            run.info.status == "RUNNING"
            or children.setdefault(run.data.tags[_TRIAL], run.info.run_id) != run.info.run_id
        ):
            recorder.store.client.delete_run(run.info.run_id)
    for part, study in studies.items():
        for trial in study.trials():
            if (name := f"{part}-{trial.number}") not in children:
                children[name] = _log_trial(recorder, study, trial)
    return children


def _conclude(
    method: Method, prepared: PreparedSplit, studies: Mapping[str, Any], goals: Mapping[str, Objective]
) -> Result:
    job, tree, found, rows = method.job, method.tree(), {}, []
    swapped = {part: goals[part].swapped(study.best().params) for part, study in studies.items()}
    evaluation = method.evaluated(prepared, method.training(prepared))
    children = _children(job.recorder, studies)
    for part, study in studies.items():
        best, trials = study.best(), study.trials()
        failed = sum(trial.value is None for trial in trials)
        found[part] = {
            "molecules": len(goals[part].rows),
            "trials": len(trials),
            "failed": failed,
            "mrr": best.value,
            "swapped": swapped[part],
            "params": best.params,
        }
        rows += [
            {"study": part, "trial": t.number, "mrr": t.value, **t.params, "error": study.error(t)}
            for t in trials
        ]
        winner = replace(job.recorder, run_id=children[f"{part}-{best.number}"])
        winner.tags({"casmi.winner": True})
        winner.metrics({"swapped": swapped[part]})
    out_of_fold, shipped = float(evaluation.of(DECIDING).rr.mean()), found["all"]
    headline = {
        "mrr_best_trial": shipped["mrr"],
        "mrr_out_of_fold": out_of_fold,
        "optimism": shipped["mrr"] - out_of_fold,
    }
    numbers = {
        "best_params": shipped["params"],
        **headline,
        "studies": found,
        "importance": studies["all"].importance(),
    }
    job.log_config(tree, "sweep")
    job.recorder.metrics({"sweep": headline})
    table = pd.DataFrame(rows).astype({"mrr": float})
    with job.artifacts(tree) as folder:
        (folder / "best.yaml").write_text(as_yaml(tree["scorer"]), encoding="utf-8")
        write_csv(table, folder / "trials.csv")
        result = log_evaluation(
            job,
            evaluation,
            folder,
            f"Sweep of {job.label}",
            numbers,
            partial(add_sweep, numbers=numbers, trials=table),
        )
    result.tables["trials"] = table
    return result
