"""`evaluate`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from casmi_mlflow.api.job import Job, Overrides, finish, open_job
from casmi_mlflow.api.result import Result
from casmi_mlflow.comparison.verdict import tuned_on_deciding
from casmi_mlflow.diagnostics.misses import diagnose, with_miss_causes
from casmi_mlflow.evaluation.cautions import cautions
from casmi_mlflow.evaluation.checks import training_check
from casmi_mlflow.evaluation.prepared import PreparedSplit
from casmi_mlflow.evaluation.run import evaluate_on
from casmi_mlflow.evaluation.summary import summarise
from casmi_mlflow.evaluation.value import Evaluation, deciding_digest
from casmi_mlflow.report.evaluation import add_details, add_headline, removed
from casmi_mlflow.report.page import Page, write_csv
from casmi_mlflow.runtime.errors import CasmiError
from casmi_mlflow.runtime.progress import warn
from casmi_mlflow.runtime.trees import with_values
from casmi_mlflow.scorers.blind import Swapped
from casmi_mlflow.scorers.framework.building import build, scorer_sources
from casmi_mlflow.scorers.framework.contract import as_scorer
from casmi_mlflow.stats.rule import DECIDING
from casmi_mlflow.tracking.loading import EVALUATION, find_run, load_run, sweeps_before
from casmi_mlflow.tracking.names import cell_metrics, class_metrics
from casmi_mlflow.tuning.crossfit import SHIPPED, inherited, values_for


def evaluate(*overrides: Overrides, **settings: Any) -> Result:
    """Evaluate a scorer on the three strata, and log the run.

    ``scorer`` may be a config's name, a YAML file, or a class, instance or function::

        evaluate("data=massbank", "data.path=train.parquet", "pool.path=pool.csv", scorer=my_function)
    """
    with open_job(EVALUATION, overrides, settings) as job:
        method = Method.of(job)
        job.log_config(method.tree())
        prepared = job.prepared()
        evaluation = method.evaluated(prepared, method.training(prepared))
        with job.artifacts(method.tree()) as folder:
            return log_evaluation(job, evaluation, folder, f"Evaluation of {job.label}")


@dataclass(frozen=True)
class Method:
    """The configured scorer. ``cross_fitted`` lists the parameters that differ by fold, with their values."""

    job: Job
    cross_fitted: Sequence[Mapping[str, Any]] = ()

    @classmethod
    def of(cls, job: Job) -> "Method":
        """Made before the split, so that a scorer that cannot be created stops the run at once."""
        cls(job).make(SHIPPED)
        if job.config.from_sweep is None:
            return cls(job)
        sweep = load_run(job.recorder.store, find_run(job.recorder.store, job.config.from_sweep))
        earlier = sweep.evaluation.info
        if not earlier["cross_fitted"]:
            raise CasmiError(f"from_sweep names {sweep.name}, which is not a sweep.")
        if not (found := inherited(job.config.scorer, earlier["cross_fitted"])):
            raise CasmiError(
                f"{sweep.name} tuned {earlier['cross_fitted'][0]['owner']}, which this scorer does not "
                "contain."
            )
        typed = {override.partition("=")[0].lstrip("+") for override in job.request.overrides}
        if clash := [entry["path"] for entry in found if entry["path"] in typed]:
            raise CasmiError(f"{clash[0]} is set by from_sweep, per fold. To change it, sweep it again.")
        if (
            len({deciding_digest(each.molecules, ("key", "fold")) for each in (sweep.evaluation, job.split)})
            > 1
        ):
            raise CasmiError(
                f"{sweep.name} swept another split, with other molecules or folds in {DECIDING}. Sweep this "
                "one."
            )
        job.recorder.tags({"casmi.from_sweep": sweep.run_id})
        return cls(job, found)

    def tree(self, fold: int = SHIPPED) -> dict[str, Any]:
        return with_values(self.job.tree(), values_for(self.cross_fitted, fold))

    def make(self, fold: int, changes: Mapping[str, Any] | None = None) -> Any:
        values = values_for(self.cross_fitted, fold) | dict(changes or {})
        return build(
            with_values({"scorer": self.job.config.scorer}, values)["scorer"], self.job.request.scorer
        )

    def training(self, prepared: PreparedSplit) -> dict[str, Any]:
        config, scorers = self.job.config, [maker() for maker in self._makers().values()]
        pretrained = any(as_scorer(s.base if isinstance(s, Swapped) else s).pretrained for s in scorers)
        return training_check(prepared, config.trained_on, config.pretrained or pretrained)

    def run(self, prepared: PreparedSplit, strata: Sequence[str] | None = None) -> Evaluation:
        config = self.job.config
        return evaluate_on(prepared, self._makers(), config.seeds, config.bootstrap, config.checks, strata)

    def evaluated(self, prepared: PreparedSplit, training: dict[str, Any]) -> Evaluation:
        """A full evaluation, with all that a comparison needs to know about it."""
        job, tree = self.job, self.tree()
        evaluation = with_miss_causes(self.run(prepared), prepared, job.config.pool.ppm)
        info = {
            "config": tree,
            "simulated": job.request.simulated,
            "scorer_sources": scorer_sources(tree["scorer"]).digest,
            "cross_fitted": list(self.cross_fitted),
            "training_check": training,
            "unreadable_candidates": prepared.pool.unreadable,
        }
        return replace(evaluation, info=evaluation.info | info)

    def _makers(self) -> dict[int, Callable[[], Any]]:
        return {
            fold: partial(self.make, fold) for fold in ((SHIPPED, 0, 1) if self.cross_fitted else (SHIPPED,))
        }


def log_evaluation(
    job: Job,
    evaluation: Evaluation,
    folder: Path,
    title: str,
    more: Mapping[str, Any] | None = None,
    extend: Callable[[Page], None] | None = None,
) -> Result:
    """``more`` joins the result, and ``extend`` adds to the page below its headline."""
    config, info = job.config, evaluation.info
    summary, diagnosis = summarise(evaluation), diagnose(evaluation, config.diagnostics)
    warnings = cautions(evaluation, summary.strata, config.checks, config.pool.production_median)
    sweeps = sweeps_before(job.recorder.store, evaluation, job.recorder.run.info.start_time)
    if moved := tuned_on_deciding(evaluation, sweeps):
        warnings.append(
            f"{DECIDING}: a sweep searched {', '.join(row['key'] for row in moved)} on these molecules, so "
            f"this score may be inflated. For an honest one, give from_sweep={moved[0]['sweep']} instead."
        )
    for warning in warnings:
        warn(warning)
    strata = {name: numbers | diagnosis.strata[name] for name, numbers in summary.strata.items()}
    whole = summary.cells[summary.cells.level == "stratum"].set_index("stratum").to_dict("index")
    metrics = {DECIDING: {"mrr": strata[DECIDING]["mrr"]}}  # MLflow's comparison opens on the first one
    for name, numbers in strata.items():
        blind = {
            b: {m: whole[name][f"{b}_{m}"] for m in ("mrr", "mrr_low", "mrr_high", "recall")}
            for b in numbers["blind"]
        }
        purge = {row["reason"]: row["structures"] for row in info["purge"][name] if row["structures"]}
        metrics[name] = numbers | {"blind": blind, "purge": purge}
    job.recorder.metrics(metrics | cell_metrics(summary.cells))
    job.recorder.metrics(class_metrics(diagnosis.by_class))
    checks = {"training": info["training_check"]["status"], "batch_check": info["batch_check"]["status"]}
    job.recorder.tags(
        {f"casmi.{name}": value for name, value in (checks | {"warnings": len(warnings)}).items()}
    )

    page = Page(title, job.request.simulated)
    add_headline(page, evaluation, summary, warnings)
    if extend:
        extend(page)
    add_details(page, evaluation, summary, diagnosis)
    evaluation.save(folder)
    summary.replicates.astype(dict.fromkeys(summary.replicates.columns[1:], "float32")).to_parquet(
        folder / "bootstrap.parquet", index=False
    )
    write_csv(diagnosis.risk, folder / "risk_coverage.csv")
    tables = {"cells": summary.cells, "classes": diagnosis.by_class, "mass_bands": diagnosis.by_mass}
    tables |= {what: removed(info, what) for what in ("filters", "purge")} | {
        "molecules": evaluation.molecules
    }
    values = {
        "split": info["split"],
        "pool": info["pool"],
        "strata": strata,
        **checks,
        "warnings": warnings,
        **(more or {}),
    }
    return finish(job.recorder, folder, values, page, tables)
