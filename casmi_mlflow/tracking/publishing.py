"""Logging what was computed: a run's inputs, an evaluation's numbers, and the page that ends a run."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from casmi_mlflow.data.spectral_library import Library
from casmi_mlflow.diagnostics.assessment import Assessment
from casmi_mlflow.evaluation.value import Evaluation
from casmi_mlflow.report.page import Page, write_csv
from casmi_mlflow.runtime.files import write_json
from casmi_mlflow.runtime.masking import masked_tree, printable
from casmi_mlflow.splits.pool import Pool
from casmi_mlflow.splits.split import Split
from casmi_mlflow.tracking.loading import SPLIT, load_json, seal
from casmi_mlflow.tracking.names import cell_metrics, class_metrics
from casmi_mlflow.tracking.recorder import Recorder

RESULT = "result.json"
_OF_A_BASELINE = ("mrr", "mrr_low", "mrr_high", "recall")


def log_library(recorder: Recorder, library: Library, name: str) -> None:
    recorder.dataset(name, library.digest, str(library.paths[0]), "library")


def log_split(recorder: Recorder, split: Split) -> None:
    recorder.tags({SPLIT: split.digest, "casmi.leaky": bool(split.info["shortfalls"])})
    recorder.dataset(f"split {split.digest[:8]}", split.digest, str(split.library.paths[0]), "split")


def log_pool(recorder: Recorder, pool: Pool, source: str) -> None:
    recorder.tags({"casmi.pool": pool.digest})
    recorder.dataset(f"pool {pool.digest[:8]}", pool.digest, source, "pool")


def log_assessment(recorder: Recorder, evaluation: Evaluation, assessment: Assessment) -> None:
    info, cells = evaluation.info, assessment.summary.cells
    whole = cells[cells.level == "stratum"].set_index("stratum").to_dict("index")
    deciding = info.protocol.deciding
    metrics = {
        deciding: {"mrr": assessment.strata[deciding]["mrr"]}
    }  # MLflow's comparison opens on the first
    for stratum, numbers in assessment.strata.items():
        blind = {
            baseline: {name: whole[stratum][f"{baseline}_{name}"] for name in _OF_A_BASELINE}
            for baseline in numbers["blind"]
        }
        purge = {row["reason"]: row["structures"] for row in info.purge[stratum] if row["structures"]}
        metrics[stratum] = numbers | {"blind": blind, "purge": purge}
    recorder.metrics(metrics | cell_metrics(cells))
    recorder.metrics(assessment.scenario_numbers)
    recorder.metrics(class_metrics(assessment.diagnosis.by_class))
    recorder.tags(
        {
            "casmi.training": info.training_check.status,
            "casmi.batch_check": info.batch_check.status,
            "casmi.warnings": len(assessment.warnings),
        }
    )


def publish(
    recorder: Recorder,
    folder: Path,
    values: Mapping[str, Any],
    page: Page,
    tables: Mapping[str, pd.DataFrame],
) -> dict[str, Any]:
    """Log the page, the tables as CSV and all else in ``folder``, and only then mark the run complete."""
    published = {
        "run_id": recorder.run_id,
        "url": recorder.url,
        "simulated": page.simulated,
        **masked_tree(values),
    }
    for name, table in tables.items():
        write_csv(table, folder / f"{name}.csv")
    page.save(folder)
    write_json(folder / RESULT, {"values": published, "text": page.brief()})
    recorder.artifacts(folder)
    if page.simulated:
        recorder.tags(
            {"mlflow.note.content": "Simulated data: these numbers say nothing about real spectra."}
        )
    recorder.finish(seal(folder))
    return published


def published_result(recorder: Recorder) -> tuple[dict[str, Any], str]:
    """The values and the text that `publish` stored."""
    stored = load_json(recorder.store, recorder.run, RESULT)
    return stored["values"], stored["text"]


def links(recorder: Recorder) -> str:
    lines = [f"Run: {printable(recorder.run_name)} ({recorder.run_id})"]
    if report := recorder.local_artifact("report.html"):
        lines.append(f"Report: {report.as_uri()}")
    hint = "" if recorder.store.remote else " (start `casmi ui`)"
    return "\n".join([*lines, f"MLflow{hint}: {recorder.url}"])
