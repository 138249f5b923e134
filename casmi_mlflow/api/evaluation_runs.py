"""Scoring a method as a run, on a split or by `benchmark` on a given test set, and logging its report."""

from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

from casmi_mlflow.api.from_run import Overrides
from casmi_mlflow.api.job import Job, open_job
from casmi_mlflow.api.result import BenchmarkResult, EvaluationResult, R, Result
from casmi_mlflow.config.given_tests import open_test
from casmi_mlflow.diagnostics.assessment import assess
from casmi_mlflow.diagnostics.explanation import explain_worst
from casmi_mlflow.evaluation.given import TEST
from casmi_mlflow.evaluation.validation.benchmark import (
    benchmark_cautions,
    leakage_numbers,
    massspecgym_numbers,
)
from casmi_mlflow.evaluation.validation.cautions import run_facts
from casmi_mlflow.evaluation.validation.prepared import PreparedSplit
from casmi_mlflow.evaluation.validation.run import evaluate
from casmi_mlflow.evaluation.validation.summary import summarise
from casmi_mlflow.evaluation.value import Evaluation
from casmi_mlflow.report.benchmark import add_benchmark
from casmi_mlflow.report.evaluation import add_details, add_headline, write_details, write_replicates
from casmi_mlflow.report.molecules import add_molecules, worst_first
from casmi_mlflow.report.page import Page
from casmi_mlflow.report.sweep import add_sweep
from casmi_mlflow.runtime.messages import warn
from casmi_mlflow.tracking.runs.loading import BENCHMARK, times_scored
from casmi_mlflow.tracking.runs.publishing import log_assessment, log_dataset, log_scores, table_url
from casmi_mlflow.tuning.crossfit import Sweep

#: These need the truth among a pool's candidates.
_OF_A_POOL = ("pool_recall", "library_only")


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


def benchmark(
    *overrides: Overrides,
    test: str | Path | None = None,
    scorer: Any = None,
    from_run: str | Result | None = None,
    run_name: str | None = None,
    **settings: Any,
) -> BenchmarkResult:
    """Score a method on a given test set, under its own ids. Nothing is sampled, and no champion changes.

    Args:
        overrides: Settings as for `evaluate`, and ``benchmark=massspecgym`` or ``benchmark.*``.
        test: Spectra with their structures. For a table or a submission, a table of truths will do.
        scorer: As for `evaluate`.
        from_run: A run whose config to use, such as ``"champion"``.
        run_name: What `table` will call it.

    Example::

        benchmark("scorer=table", "scorer.path=sirius.tsv", test="truth.csv", run_name="SIRIUS")["mrr"]
    """
    named = {"test": test, "scorer": scorer, "from_run": from_run, "run_name": run_name}
    with open_job(BENCHMARK, overrides, settings, **named) as job:
        config, recorder, method = job.config, job.recorder, job.method()
        job.log_config(method, "test", "benchmark")
        given_test = open_test(job.inputs)
        earlier = 0 if recorder.outbox else times_scored(recorder.store, given_test.digest)
        evaluation = evaluate(given_test.sets, method, job.inputs.run_settings)
        summary, molecules = summarise(evaluation), evaluation.molecules
        has_pool = given_test.questions.has_pool
        left_out = () if has_pool else _OF_A_POOL
        numbers = {name: value for name, value in summary.strata[TEST].items() if name not in left_out}
        numbers["structures"] = molecules.key[molecules.key != ""].nunique()
        numbers["unusable"] = molecules.problem[molecules.problem != ""].value_counts().to_dict()
        more: dict[str, Any] = {"leakage": leakage_numbers(evaluation), "times_scored": earlier + 1}
        if config.benchmark.name == "massspecgym":
            more["massspecgym"] = massspecgym_numbers(evaluation, is_retrieval=has_pool)
        warnings = [*given_test.notes, *benchmark_cautions(evaluation, numbers, given_test.assumed_adducts)]
        for warning in warnings:
            warn(warning)
        log_dataset(recorder, TEST, evaluation.info.split, [config.test], "test", len(molecules))
        log_scores(recorder, evaluation, {TEST: numbers}, summary.cells, more)
        about = {"table_url": table_url(recorder, given_test.digest), "test_set": given_test.digest}
        values = about | numbers | more | {"training": evaluation.info.training_check.status}
        facts = list(run_facts(evaluation.info))
        values |= {"records": dict(given_test.records), "warnings": warnings, "facts": facts}
        page = Page(f"Benchmark of {job.title_name} on {Path(str(config.test)).name}", job.simulated)
        misses = explain_worst(evaluation, given_test.questions, config.diagnostics)
        add_benchmark(page, evaluation, summary, values)
        add_molecules(page, evaluation, misses, recorder.run_id[:8])
        with job.artifacts(method):
            evaluation.save(job.folder)
            write_replicates(summary, job.folder)
            tables = {"cells": summary.cells, "molecules": worst_first(evaluation)}
            result = job.finish(BenchmarkResult, values, page, tables)
        result.tables |= {"molecules": molecules, "scores": evaluation.scores}
        return result
