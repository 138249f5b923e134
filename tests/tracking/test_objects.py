"""The datasets and tables that MLflow's own functions look for."""

import json
from types import SimpleNamespace

import mlflow
import pandas as pd
import pytest

from casmi_mlflow.tracking.runs.publishing import log_library
from casmi_mlflow.tracking.runs.recorder import Recorder
from casmi_mlflow.tracking.store import open_store
from tests.support import DECIDING, client


def test_a_run_has_a_table_that_loads_and_a_dataset_for_each_stratum(small_demo, project, monkeypatch):
    sent, log_batch = [], mlflow.MlflowClient.log_batch

    def watched(self, run_id, metrics=(), *more, **named):
        sent.extend(metrics)  # since an SQL store keeps a metric's dataset only along with a model
        return log_batch(self, run_id, metrics, *more, **named)

    monkeypatch.setattr(mlflow.MlflowClient, "log_batch", watched)
    result = small_demo.run(scorer="np_likeness")
    run, molecules = client().get_run(result.run_id), result.tables["molecules"].set_index("molecule_id")
    table = client().load_table(run.info.experiment_id, "molecules.json").set_index("molecule_id")
    pd.testing.assert_frame_equal(table.loc[molecules.index, ["smiles", "rr"]], molecules[["smiles", "rr"]])
    (dataset,) = (one.dataset for one in run.inputs.dataset_inputs if one.dataset.name == DECIDING)
    assert json.loads(dataset.profile)["num_rows"] == len(table) == 60
    assert mlflow.data.get_source(dataset).uri == str(small_demo.folder / "train.parquet")
    (score,) = (metric for metric in sent if metric.key == f"{DECIDING}/mrr")
    assert (score.dataset_name, score.dataset_digest) == (DECIDING, dataset.digest)
    assert score.value == pytest.approx(table.rr.mean())


def test_a_library_of_two_files_names_both(project):
    recorder, paths = Recorder.start(open_store(), "split"), (project / "lab_a.mgf", project / "lab_b.mgf")
    log_library(recorder, SimpleNamespace(digest="0" * 32, paths=paths, spectra=range(7)), "ours")
    (dataset,) = (one.dataset for one in recorder.run.inputs.dataset_inputs)
    assert mlflow.data.get_source(dataset).uri == str(project)
    assert json.loads(dataset.profile) == {"num_rows": 7, "sources": list(map(str, paths))}
