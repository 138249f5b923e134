"""Logging what was computed: a run's inputs, an evaluation's numbers, and the page that ends a run."""

import json
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from casmi_mlflow.data.spectral_library import Library
from casmi_mlflow.data.writing import write_csv
from casmi_mlflow.diagnostics.assessment import Assessment
from casmi_mlflow.evaluation.value import Evaluation
from casmi_mlflow.report.page import Page
from casmi_mlflow.runtime.digests import digest
from casmi_mlflow.runtime.files import write_json
from casmi_mlflow.runtime.masking import masked_tree, printable
from casmi_mlflow.runtime.settings import flatten
from casmi_mlflow.splits.catalogue import Catalogue
from casmi_mlflow.splits.pool import Pool
from casmi_mlflow.splits.split import Split
from casmi_mlflow.stats.cells import AXES, LEVELS
from casmi_mlflow.tracking import descriptions
from casmi_mlflow.tracking.runs.loading import SCORED, SPLIT, seal
from casmi_mlflow.tracking.runs.recorder import KIND, Recorder
from casmi_mlflow.tracking.views import saved_view

RESULT, _TABLE = "result.json", "molecules.json"
#: MLflow sets runs side by side by the first column, and opens on the second.
_TABLE_COLUMNS = ["molecule_id", "rr", "miss", "rival", "stratum", "name", "smiles", "candidates"]
_CELL_COLUMNS = ("weight", "mrr", "mrr_low", "mrr_high", "recall")
_OF_A_BASELINE = ("mrr", "mrr_low", "mrr_high", "recall")


def log_dataset(recorder: Recorder, name: str, digest: str, files: Iterable, context: str, rows: int) -> None:
    """MLflow takes one source, so that of several files is their folder. The profile lists them."""
    first, *others = paths = list(dict.fromkeys(Path(file).expanduser().absolute() for file in files))
    common = (one for one in (first, *first.parents) if all(path.is_relative_to(one) for path in others))
    profile = {"num_rows": rows, "sources": list(map(str, paths))}
    recorder.dataset(name, digest, str(next(common, first)), context, json.dumps(profile))


def log_library(recorder: Recorder, library: Library, name: str) -> None:
    log_dataset(recorder, name, library.digest, library.paths, "library", len(library.spectra))


def log_split(recorder: Recorder, split: Split) -> None:
    recorder.tags({SPLIT: split.digest, "casmi.leaky": bool(split.info["shortfalls"])})
    for name in split.strata:
        log_dataset(recorder, name, split.digest, split.library.paths, "split", len(split.of(name)))


def log_pool(recorder: Recorder, pool: Pool, catalogue: Catalogue) -> None:
    recorder.tags({"casmi.pool": pool.digest})
    files = [*catalogue.files, catalogue.settings.reference_path]
    log_dataset(recorder, f"pool {pool.digest[:8]}", pool.digest, files, "pool", len(pool.structures))


def log_assessment(recorder: Recorder, evaluation: Evaluation, assessment: Assessment) -> None:
    log_scores(recorder, evaluation, assessment.strata, assessment.summary.cells, assessment.scenario_numbers)
    measures = ("auroc", "calibration_error")
    reliability = {name: {key: own[key] for key in measures} for name, own in assessment.reliability.items()}
    recorder.metrics(_class_metrics(assessment.diagnosis.by_class) | {"confidence": reliability})
    recorder.tags({"casmi.warnings": len(assessment.warnings)})


def log_scores(
    recorder: Recorder, evaluation: Evaluation, strata: Mapping, cells: pd.DataFrame, more: Mapping
) -> None:
    """Log a scored run's metrics, with its description and its place in a ranked table."""
    info, deciding = evaluation.info, evaluation.protocol.deciding
    whole = cells[cells.level == "stratum"].set_index("stratum").to_dict("index")
    metrics = {**more, "cost": info.cost and info.cost.model_dump(exclude={"machine"})}
    for stratum, numbers in strata.items():
        blind = {
            baseline: {name: whole[stratum][f"{baseline}_{name}"] for name in _OF_A_BASELINE}
            for baseline in numbers["blind"]
        }
        purge = {row["reason"]: row["structures"] for row in info.purge.get(stratum, []) if row["structures"]}
        metrics[stratum] = numbers | {"blind": blind, "purge": purge}
    flat = {name: value for name, value in flatten(metrics, "/").items() if value is not None}
    datasets = dict.fromkeys(strata, info.split)
    recorder.metrics(descriptions.headline_metrics(flat, deciding) | flat | _cell_metrics(cells), datasets)
    tags = {
        KIND: recorder.kind,
        SPLIT: info.split,
        "casmi.simulated": str(info.simulated).lower(),
        "casmi.training": info.training_check.status,
        "casmi.batch_check": info.batch_check.status,
    } | ({descriptions.OUT_OF_FOLD: "true"} if info.cross_fitted else {})
    _describe(recorder, flat, tags)
    recorder.experiment_tag(*saved_view(info.split, recorder.kind, deciding))


def publish(recorder: Recorder, folder: Path, values: Mapping, page: Page, tables: Mapping) -> dict[str, Any]:
    """Log the page, the tables as CSV and all else in ``folder``, and only then mark the run complete."""
    about = {"run_id": recorder.run_id, "url": recorder.url, "simulated": page.simulated}
    published = about | masked_tree(values)
    for name, table in tables.items():
        write_csv(table, folder / f"{name}.csv")
    if recorder.kind in SCORED:  # as `mlflow.log_table` would, which cannot wait in an outbox
        molecules = tables["molecules"].filter(_TABLE_COLUMNS)
        molecules.to_json(folder / _TABLE, orient="split", index=False, double_precision=15)
        recorder.tags({"mlflow.loggedArtifacts": [{"path": _TABLE, "type": "table"}]})
    page.save(folder)
    write_json(folder / RESULT, {"values": published, "text": page.brief()})
    recorder.artifacts(folder)
    if recorder.kind not in (*SCORED, "comparison"):  # which are described by their numbers
        tags = {descriptions.ABOUT: page.title, "casmi.simulated": str(page.simulated).lower()}
        _describe(recorder, {}, tags)
    recorder.finish(seal(folder))
    return published


def _describe(recorder: Recorder, metrics: Mapping[str, float], tags: dict[str, str]) -> None:
    known = recorder.given_tags | tags
    recorder.tags(
        tags | descriptions.description_tags(recorder.run_id, recorder.experiment_id, metrics, known)
    )


def table_url(recorder: Recorder, split: str) -> str:
    return recorder.store.link(recorder.experiment_id, view=descriptions.view_key(split))


def links(recorder: Recorder) -> str:
    return f"Run: {printable(recorder.run_name)} ({recorder.run_id})\n{one_link(recorder)}"


def one_link(recorder: Recorder) -> str:
    """Link to the run's report if that is a file here, or else to the run."""
    report = recorder.local_artifact("report.html")
    return f"Report: {report.as_uri()}" if report else f"MLflow: {recorder.url}"


def _cell_metrics(cells: pd.DataFrame) -> dict[str, dict[str, Any]]:
    """Return the margins and the adduct x energies x tercile cells of a cell table."""
    metrics = {}
    for cell in cells[cells.level.isin([*AXES, "core"])].to_dict("records"):
        name = ".".join(level_name(axis, cell[axis]) for axis in LEVELS[cell["level"]])
        group = "cell" if cell["level"] == "core" else cell["level"]
        metrics[f"{cell['stratum']}/{group}/{name}"] = {column: cell[column] for column in _CELL_COLUMNS}
    return metrics


def _class_metrics(classes: pd.DataFrame) -> dict[str, dict[str, float]]:
    return {
        f"{row.stratum}/superclass/{level_name('superclass', row.superclass)}": {
            "isomer_ceiling": row.ceiling,
            "identical_share": row.identical_share,
        }
        for row in classes.itertuples()
    }


def level_name(axis: str, level: str) -> str:
    """Name a level for use in a metric's name, so that no two collide.

    >>> [level_name("adduct", adduct) for adduct in ("[M+H]+", "[M-H]-", "[M-2H2O+H]+")]
    ['M_plus_H_pos', 'M_minus_H_neg', 'M_minus_2H2O_plus_H_pos']
    >>> level_name("superclass", "Fatty esters"), level_name("superclass", "Fatty/esters")[:13]
    ('Fatty_esters', 'Fatty_esters-')
    """
    if axis == "adduct" and (ion := re.fullmatch(r"\[(.+)\](\d*)([+-])", level)):
        body = ion[1].replace("+", "_plus_").replace("-", "_minus_")
        return f"{body}_{ion[2]}{'pos' if ion[3] == '+' else 'neg'}"
    plain = re.sub(r"[^A-Za-z0-9]+", "_", level).strip("_")[:60]
    return plain if plain and plain.replace("_", " ") == level else f"{plain}-{digest(level)[:4]}"
