"""A registered model away from where it was made."""

import json
import shutil
import subprocess
import sys
from contextlib import chdir
from pathlib import Path

import mlflow
import pandas as pd
import pytest
from mlflow.pyfunc import scoring_server
from packaging.requirements import Requirement

from casmi_mlflow import compare, register, sync, verify_ledger
from casmi_mlflow.api.job import open_job
from casmi_mlflow.tracking import model as saved
from tests.forking import python
from tests.support import DECIDING, client, model_folder, output_of, write, write_scorer

LAZY = """
def score(query, candidates):
    import pulp

    return -abs(candidates.masses - query.neutral_mass)
"""
LOAD = """
import sys, mlflow, casmi_mlflow.config.composition
assert casmi_mlflow.config.composition.CONF.is_relative_to(sys.argv[1])
model = mlflow.pyfunc.load_model("models:/casmi/1")
print(model.predict(model.input_example).molecule_id[0])
"""


@pytest.mark.slow
def test_it_carries_this_package_and_loads_with_it_after_its_folder_moved(
    small_demo, project, tmp_path_factory
):
    model = model_folder(register(small_demo.settings, write_scorer(LAZY)).run_id)
    pins = dict(pin.split("==") for pin in (model / "requirements.txt").read_text(encoding="utf-8").split())
    assert {"pulp", "rdkit", "mlflow"} <= pins.keys() and not {"torch", "casmi-mlflow"} & pins.keys()
    moved = tmp_path_factory.mktemp("moved") / "folder"
    site = moved / model / "code"
    shutil.copytree(project, moved)
    shutil.rmtree(project / "runs" / "artifacts")
    with chdir(moved):
        sync()
    script = f"import sys; sys.path.insert(0, sys.argv[1]){LOAD}"
    done = subprocess.run([sys.executable, "-c", script, site], cwd=moved, capture_output=True, text=True)
    assert done.stdout.strip() == "example", done.stderr


@pytest.mark.slow
def test_a_champions_version_is_a_logged_model_that_docker_can_build(small_demo, project, capsys):
    weak, good = (
        small_demo.run(*small_demo.files(), scorer=name, run_name=name) for name in ("chance", "fragments")
    )
    best = small_demo.run(*small_demo.files(), scorer=small_demo.planted(9))
    entry = compare(weak, good)
    registered = register(f"cache_dir={small_demo.cache}", from_run="champion")
    run, version = client().get_run(good.run_id), client().get_model_version("casmi", "1")
    (model,) = client().search_logged_models([run.info.experiment_id])
    assert (version.source, model.source_run_id) == (f"models:/{model.model_id}", registered.run_id)
    (score,) = (metric for metric in model.metrics if metric.key == f"{DECIDING}/mrr")
    (dataset,) = (one.dataset for one in run.inputs.dataset_inputs if one.dataset.name == DECIDING)
    assert (score.value, score.run_id) == (good.strata[DECIDING]["mrr"], good.run_id)
    assert (score.dataset_name, score.dataset_digest) == (DECIDING, dataset.digest)
    assert len(client().get_metric_history(good.run_id, score.key)) == 1 and verify_ledger().ok
    tags = {"casmi.verdict": "accept", "casmi.split": good.split, "casmi.ledger.hash": entry["hash"]}
    assert tags.items() <= version.tags.items() and tags.items() <= model.tags.items()
    assert (
        "Entry 1 of the ledger said: BETTER" in version.description and good.split[:12] in version.description
    )

    folder = mlflow.artifacts.download_artifacts(
        f"runs:/{registered.run_id}/model",
        dst_path="by_run",
        tracking_uri=f"sqlite:///{project.as_posix()}/mlflow.db",
    )
    output_of(python("-m", "mlflow", "models", "generate-dockerfile", "-m", folder, "-d", "image"))
    (copy,) = Path("image").rglob("MLmodel")
    assert (copy.parent / "code" / "casmi_mlflow" / "__init__.py").is_file() and Path(
        "image/Dockerfile"
    ).is_file()
    for line in (copy.parent / "requirements.txt").read_text(encoding="utf-8").splitlines():
        assert Requirement(line).specifier  # a path would be looked for in the image's working folder

    assert "is still version" not in capsys.readouterr().err
    assert compare(good, best, allow_unverified=True)["promoted"]
    assert "models:/casmi@champion is still version 1" in capsys.readouterr().err


def test_a_pin_names_no_local_build(monkeypatch):
    monkeypatch.setattr(saved.metadata, "version", lambda name: "2.13.0+cpu")
    assert "numpy==2.13.0" in saved.requirements([])


def test_the_server_takes_whole_numbers_and_answers_in_strict_json(small_demo, project):
    model = mlflow.pyfunc.load_model(str(model_folder(register(small_demo.settings).run_id)))
    real = json.loads(pd.read_parquet(small_demo.folder / "test.parquet")[:1].to_json(orient="records"))[0]
    hopeless = {"precursor_mz": 3000, "ms2_mzs": [91, 105], "ms2_normalized_intensities": [1, 1]}
    rows = [
        real | {"molecule_id": 7, "collision_energy_ev": [20]},
        real | {"molecule_id": 8, "collision_energy_ev": 20},
        hopeless | {"molecule_id": 9},
    ]
    request = json.dumps({"dataframe_records": rows})
    reply = scoring_server.invocations(request, "application/json", model, model.metadata.get_input_schema())
    assert "NaN" not in reply.response and "Infinity" not in reply.response
    first, second, third = json.loads(reply.response)["predictions"]
    assert (first["molecule_id"], first["problem"], first["smiles"]) == ("7", "", second["smiles"])
    assert (third["problem"], third["margin"], third["chance_right"]) == ("no_candidate", None, None)


OPENS_A_FILE = """
import numpy as np
class score:
    pretrained = False
    def fit(self, training):
        self.sign = float(open("-".join(["sign", "file"])).read())
    def score(self, query, candidates):
        return self.sign * candidates.columns["np_likeness"]
"""


@pytest.mark.parametrize("change", ["overwritten", "removed from the record"])
def test_a_method_whose_file_is_not_the_runs_is_not_taken_for_that_run(small_demo, project, change):
    write("sign-file", 1)
    run = small_demo.run(write_scorer(OPENS_A_FILE))
    with open_job("register", [], {"from_run": run, "trust": True}) as job:
        method = job.method()
        assert not job.departures
        if change == "overwritten":
            write("sign-file", -1)
        else:
            del job.source.evaluation.info.scorer_inputs["file sign-file"]
            method.fitted(small_demo.prepared.questions(DECIDING), 0)
        assert job.note_departures(method) == ["file sign-file"]
