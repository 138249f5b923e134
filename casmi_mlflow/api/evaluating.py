"""`evaluate`."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from casmi_mlflow.api.job import Job, Overrides, R, finish, given, open_job
from casmi_mlflow.api.result import EvaluationResult
from casmi_mlflow.diagnostics.assessment import assess
from casmi_mlflow.diagnostics.explanation import explain_worst
from casmi_mlflow.evaluation.validation.prepared import PreparedSplit
from casmi_mlflow.evaluation.value import Evaluation
from casmi_mlflow.report.evaluation import (
    add_details,
    add_fit_runs,
    add_headline,
    evaluation_tables,
    write_details,
)
from casmi_mlflow.report.page import Page
from casmi_mlflow.runtime.progress import warn
from casmi_mlflow.tracking.runs.publishing import log_assessment, table_url


def evaluate(
    *overrides: Overrides,
    scorer: Any = None,
    data: str | Mapping[str, Any] | None = None,
    run_name: str | None = None,
    seeds: Sequence[int] | None = None,
    **settings: Any,
) -> EvaluationResult:
    """Score a method on the held-out molecules, beside the blind baselines, and log the run.

    Args:
        overrides: Settings as on the command line, such as ``"scorer.power=4"``, or lists of them.
        scorer: A built-in's name, a YAML file, a class, an instance, or a function ``(query, candidates)``
            that returns one number for each candidate. The default is ``analog``.
        data: ``"example"`` (real spectra, no download), ``"casmi"``, ``"massbank"`` or ``"library"``; or
            values of ``data.*`` as a dict. The default is the example of real spectra.
        run_name: What `compare` and MLflow will know the run by.
        seeds: One fit is made for each.
        settings: Any other config key. A section is a dict, as in ``pool={"ppm": 5}``.

    Raises:
        CasmiError: For bad input. The run is then marked FAILED.

    Example::

        def mass_error(query, candidates):
            return -abs(candidates.masses - query.neutral_mass)

        result = evaluate(data="example", scorer=mass_error, run_name="mass-error")
        result["strata"]["s_np_tims"]["mrr"]
    """
    settings = given(settings, data=data, scorer=scorer, run_name=run_name, seeds=seeds)
    with open_job("evaluate", overrides, settings) as job:
        method = job.method()
        job.log_config(job.tree(method))
        prepared = job.open_pool()
        evaluation = job.inputs.evaluate(method, prepared)
        with job.artifacts(job.tree(method)) as folder:
            job.save_recipe(folder, "evaluate")
            return log_evaluation(
                EvaluationResult, job, prepared, evaluation, folder, f"Evaluation of {job.title_name}"
            )


def log_evaluation(
    kind: type[R],
    job: Job,
    prepared: PreparedSplit,
    evaluation: Evaluation,
    folder: Path,
    title: str,
    more: Mapping[str, Any] | None = None,
    extend: Callable[[Page], None] | None = None,
) -> R:
    """``more`` joins the result, and ``extend`` adds to the page below its headline."""
    config, info = job.config, evaluation.info
    assessment = assess(
        evaluation, job.sweeps, config.checks, config.diagnostics, config.pool.production_median
    )
    for warning in assessment.warnings:
        warn(warning)
    log_assessment(job.recorder, evaluation, assessment)

    page = Page(title, job.simulated)
    add_headline(page, evaluation, assessment)
    if extend:
        extend(page)
    misses = explain_worst(evaluation, prepared.questions(info.protocol.deciding), config.diagnostics)
    add_details(page, evaluation, assessment, misses, job.recorder.run_id[:8])
    add_fit_runs(page, job.fits.runs)
    evaluation.save(folder)
    write_details(folder, assessment)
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
        "confidence": info.confidence and info.confidence.to_json() | {"reliability": assessment.reliability},
        "fits": job.fits.runs,
        **(more or {}),
    }
    result = finish(kind, job.recorder, folder, values, page, evaluation_tables(evaluation, assessment))
    result.tables |= {
        "molecules": evaluation.molecules,
        "cells": assessment.summary.cells,
        "scores": evaluation.scores,
    }
    return result
