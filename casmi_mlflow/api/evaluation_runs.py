"""Making an evaluation as a run, and ending that run or a sweep's with its metrics and its report."""

from typing import Any

from threadpoolctl import threadpool_limits

from casmi_mlflow.api.job import Job, open_job
from casmi_mlflow.api.result import EvaluationResult, R
from casmi_mlflow.diagnostics.assessment import assess
from casmi_mlflow.diagnostics.explanation import explain_worst
from casmi_mlflow.evaluation.validation.prepared import PreparedSplit
from casmi_mlflow.evaluation.value import Evaluation
from casmi_mlflow.report.evaluation import add_details, add_headline, write_details
from casmi_mlflow.report.page import Page
from casmi_mlflow.report.sweep import add_sweep
from casmi_mlflow.runtime.messages import warn
from casmi_mlflow.tracking.runs.publishing import log_assessment, table_url
from casmi_mlflow.tuning.crossfit import Sweep


def logged_evaluation(overrides: list[str], settings: dict[str, Any]) -> EvaluationResult:
    with open_job("evaluate", overrides, settings) as job:
        method = job.method()
        job.log_config(method)
        prepared = job.open_pool()
        evaluation = job.inputs.evaluate(method, prepared)
        with job.artifacts(method):
            return log_evaluation(EvaluationResult, job, prepared, evaluation)


def log_evaluation(
    kind: type[R], job: Job, prepared: PreparedSplit, evaluation: Evaluation, sweep: Sweep | None = None
) -> R:
    """Assess an evaluation, and end the run with its metrics and its report."""
    config, info = job.config, evaluation.info
    with threadpool_limits(1):  # on the bootstrap's small products, BLAS threads only wait for each other
        assessment = assess(evaluation, job.sweeps, config.diagnostics)
    for warning in assessment.warnings:
        warn(warning)
    log_assessment(job.recorder, evaluation, assessment)

    page = Page(f"{'Sweep' if sweep else 'Evaluation'} of {job.title_name}", job.simulated)
    add_headline(page, evaluation, assessment)
    if sweep:
        job.recorder.metrics({"sweep": sweep.headline})  # late, as MLflow's charts open on the first metric
        add_sweep(page, sweep.numbers, sweep.trials)
    misses = explain_worst(evaluation, prepared.questions(info.protocol.deciding), config.diagnostics)
    add_details(page, evaluation, assessment, misses, job.recorder.run_id[:8])
    if job.fits.runs:
        page.aside("This run's description in MLflow links to what its fits logged, such as loss curves.")
    evaluation.save(job.folder)
    tables = write_details(job.folder, evaluation, assessment)
    values = {
        "table_url": table_url(job.recorder, info.split),
        "split": info.split,
        "pool": info.pool,
        "strata": assessment.strata,
        **assessment.scenario_numbers,
        "training": info.training_check.status,
        "batch_check": info.batch_check.status,
        "warnings": assessment.warnings,
        "facts": assessment.facts,
        "cost": info.cost and info.cost.to_json(),
        "confidence": info.confidence and info.confidence.to_json() | {"reliability": assessment.reliability},
        "fits": job.fits.runs,
        **(sweep.numbers if sweep else {}),
    }
    cells = assessment.summary.cells
    result = job.finish(kind, values, page, tables)
    result.tables |= {"molecules": evaluation.molecules, "cells": cells, "scores": evaluation.scores}
    return result
