"""`sweep`."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from casmi_mlflow.api.evaluation_runs import log_evaluation
from casmi_mlflow.api.from_run import Overrides
from casmi_mlflow.api.job import Job, open_job
from casmi_mlflow.api.result import SweepResult
from casmi_mlflow.config.composition import as_yaml
from casmi_mlflow.config.schema import sections_with, warn_of_idle
from casmi_mlflow.data.writing import write_csv
from casmi_mlflow.evaluation.method import Method
from casmi_mlflow.evaluation.validation.checks import training_check
from casmi_mlflow.evaluation.validation.prepared import PreparedSplit
from casmi_mlflow.evaluation.value import CONTAMINATED, SweepRecord, deciding_digest, halves_digest
from casmi_mlflow.runtime.digests import digest
from casmi_mlflow.runtime.files import RUNS, locked
from casmi_mlflow.runtime.messages import CasmiError, say
from casmi_mlflow.runtime.settings import Effect
from casmi_mlflow.tracking.runs.loading import load_json
from casmi_mlflow.tracking.runs.publishing import RESULT, links, table_url
from casmi_mlflow.tracking.runs.recorder import Recorder
from casmi_mlflow.tracking.runs.sweeps import join_sweep, log_trial, logged_trials, sweeps_on, trial_name
from casmi_mlflow.tuning import crossfit
from casmi_mlflow.tuning.space import read_space, shared_points


def sweep(
    *overrides: Overrides,
    scorer: Any = None,
    data: str | Mapping[str, Any] | None = None,
    run_name: str | None = None,
    **settings: Any,
) -> SweepResult:
    """Tune the scorer on the deciding stratum by cross-fitting. The same call resumes a sweep, or joins one.

    The arguments are those of `evaluate`. So is the result, with ``best_params`` and ``mrr_out_of_fold``.

    Example::

        sweep("sweep.trials=20", data="example", scorer="analog")["best_params"]
    """
    with open_job("sweep", overrides, settings, data=data, scorer=scorer, run_name=run_name) as job:
        config, recorder = job.config, job.recorder
        recorder.keeps_results = False  # during the trials, which the studies keep
        job.name_run(f"sweep-{job.scorer_name}")
        if shortfalls := config.purge.shortfalls():
            raise CasmiError(
                f"A sweep needs the protocol's purge, or it would tune on a leak: {'; '.join(shortfalls)}."
            )
        space = read_space(config.sweep.space, config.scorer)
        shared, settings_of_sweep = shared_points(space, config.sweep), config.sweep
        if config.sweep.grid:
            settings_of_sweep = config.sweep.model_copy(update={"trials": len(shared)})
            warn_of_idle("sweep sweep.grid=true", list({"sweep.trials"} & job.inputs.request.typed_keys))
        method = job.method()
        prepared = job.open_pool()
        if training_check(method, prepared.question_sets()).status == CONTAMINATED:
            raise CasmiError(
                f"A contaminated model cannot be swept: {config.trained_on} holds held-out structures or "
                "their analogs."
            )
        goals = crossfit.objectives(prepared, method, shared)
        name = crossfit.study_name(method, prepared, config.pool.seed, config.sweep)
        searched = crossfit.swept(config.scorer, space)
        with locked(RUNS / "studies" / name / "parent"):
            join_sweep(recorder, _run_key(job, name), searched, deciding_digest(prepared.split.molecules))
        job.sweeps = sweeps_on(recorder.store, prepared.split.molecules, recorder.started)  # of a resumed run
        log = partial(log_trial, recorder, prepared.split.protocol.deciding)
        studies = crossfit.run_studies(name, goals, space, settings_of_sweep, log)
        with locked(RUNS / "studies" / name / "result"):
            if recorder.is_complete:
                say("This sweep is already finished")
                stored = load_json(recorder.store, recorder.run, RESULT)
                values, text = stored["values"], stored["text"]
                values |= {"url": recorder.url, "table_url": table_url(recorder, values["split"])}
                return SweepResult(values, f"{text}\n\n{links(recorder)}")
            return _conclude(job, crossfit.with_winners(method, searched, studies), prepared, studies, goals)


def _run_key(job: Job, study: str) -> str:
    """The same studies give another run if it is named or reported in another way, or has more trials."""
    tree = job.tree()
    reported = {name: tree[name] for name in ("run_name", "casemix", *sections_with(Effect.REPORT))}
    return f"{study}-{digest(reported, job.config.sweep.trials)[:8]}"


def _conclude(
    job: Job, method: Method, prepared: PreparedSplit, studies: Mapping, goals: Mapping
) -> SweepResult:
    recorder = job.recorder
    results = {part: crossfit.study_result(study, goals[part]) for part, study in studies.items()}
    children = logged_trials(recorder)
    for study in studies.values():  # each trial gets exactly one child run, whatever was killed when
        for trial in study.trials():
            if trial_name(study, trial) not in children:
                log_trial(recorder, prepared.split.protocol.deciding, study, trial)
    children = logged_trials(recorder)
    for part, study in studies.items():
        winner = Recorder(recorder.store, children[trial_name(study, study.best())], recorder.experiment_id)
        winner.tags({"casmi.winner": True})
        winner.metrics({"swapped": results[part]["swapped"]})
    recorder.keeps_results = True
    evaluation = job.inputs.evaluate(goals[crossfit.ALL_MOLECULES].with_kept_fits(method), prepared)
    summary = crossfit.summed_up(studies, results, evaluation)
    with job.artifacts(method):
        job.log_config(method, "sweep")
        record = SweepRecord.of(halves_digest(prepared.split.molecules), method.cross_fitted)
        best = method.config() | {record.KEY: record.to_json()}
        (job.folder / "best.yaml").write_text(as_yaml(best), encoding="utf-8")
        write_csv(summary.trials, job.folder / "trials.csv")
        result = log_evaluation(SweepResult, job, prepared, evaluation, summary)
    result.tables["trials"] = summary.trials
    return result
