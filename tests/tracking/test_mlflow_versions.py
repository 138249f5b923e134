"""Earlier MLflows, which `make test-slow` unpacks. All other tests run on the newest."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from casmi_mlflow import compare, verify_ledger
from tests.scorers.test_command import command
from tests.support import ROOT, all_runs, client

OLDEST = Path(sys.prefix, "mlflows", "3.1.0")
pytestmark = [pytest.mark.slow, pytest.mark.skipif(not OLDEST.is_dir(), reason="run `make test-slow`")]


def python(*arguments, code=0):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, [OLDEST, ROOT]))}
    done = subprocess.run([sys.executable, *arguments], env=environment, capture_output=True, text=True)
    assert done.returncode == code, done.stderr
    return done.stderr


def test_the_oldest_runs_the_project_and_its_store_is_upgraded_whole(small_demo, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(ROOT / "MLproject", ".")
    settings = [part for setting in [*small_demo.settings, "run_name=old"] for part in ("-P", setting)]
    python("-m", "mlflow", "run", ".", *settings)
    script = "import casmi_mlflow as c; c.compare('old', 'latest'); assert c.verify_ledger()['ok']"
    python("-c", script)
    assert verify_ledger() == {"ok": True, "entries": 1, "problems": []}
    assert client().get_run(all_runs()[-1].info.run_id).data.tags["casmi.version.mlflow"] == OLDEST.name
    assert len(list(tmp_path.glob("mlflow.db.before-*"))) == 1


def test_the_newest_opens_our_store_and_then_an_earlier_one_asks_for_an_upgrade(demo, runs):
    assert compare(demo.run(scorer="chance"), "best").verdict == "accept" and verify_ledger().ok
    error = python("-m", "casmi_mlflow", "compare", "weak", "good", code=2)
    assert re.search(r"made by a later MLflow.*pip install --upgrade mlflow", error)
    assert verify_ledger() == {"ok": True, "entries": 1, "problems": []}


#: Another project, whose folder was moved and has a `runs` of its own. It only reads.
THEIR_READING = """
import sys, mlflow
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository
mlflow.set_tracking_uri("sqlite:///mlflow.db")
kept, moved = (mlflow.search_runs([str(number)]).run_id[0] for number in (1, 2))
print(open(mlflow.artifacts.download_artifacts(f"runs:/{kept}/note.txt")).read())
print(get_artifact_repository(f"runs:/{moved}").repo.artifact_uri)
print(mlflow.tracking.fluent._get_experiment_id(), sorted(mlflow.tracking.context.registry.resolve_tags()))
print("casmi_mlflow.tracking.plugin" in sys.modules, file=sys.stderr)
"""
THEIR_WRITING = """
client = mlflow.MlflowClient("sqlite:///mlflow.db")
here, gone = pathlib.Path("files").resolve().as_uri(), "file:///once/runs/artifacts"
kept, moved = (client.create_run(client.create_experiment(place, place)) for place in (here, gone))
client.log_text(kept.info.run_id, "theirs", "note.txt")
"""
WITHOUT_US = """
import importlib.metadata as metadata, pathlib
every = metadata.entry_points
ours = lambda point: point.value.startswith("casmi_mlflow")
metadata.entry_points = lambda **which: [point for point in every(**which) if not ours(point)]
import mlflow
"""


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    site = tmp_path_factory.mktemp("site")
    options = ["-q", "--no-deps", "--no-index", "--no-compile", "--no-build-isolation", "--target", site]
    subprocess.run([sys.executable, "-m", "pip", "install", *options, ROOT], check=True)
    return site


@pytest.mark.parametrize("version", ["3.1.0", "3.1.4", "newest"])
def test_another_project_behaves_as_without_us_and_keeps_every_byte(installed, tmp_path, version):
    unpacked = [] if version == "newest" else [OLDEST.with_name(version)]
    assert all(folder.is_dir() for folder in unpacked)
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, [*unpacked, installed]))}

    def run(script):
        command = [sys.executable, "-c", script]
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        files = {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}
        return done.stdout, files, done.stderr.split()[-1]

    (tmp_path / "runs" / "artifacts").mkdir(parents=True)
    *alone, was_loaded = run(WITHOUT_US + THEIR_WRITING + THEIR_READING)
    *beside_us, is_loaded = run(THEIR_READING)
    assert (was_loaded, is_loaded) == ("False", "True") and alone[0].startswith("theirs\nfile:///once/")
    assert beside_us == alone


LOGS_A_CURVE = """
import mlflow
for step in range(3):
    mlflow.log_metric("loss", 3 - step, step)
mlflow.log_param("mlflow", mlflow.__version__)
mlflow.log_text("learnt", "notes.txt")
"""


def test_a_program_with_an_older_mlflow_gets_its_curve_into_its_run(small_demo, project):
    Path("fit.py").write_text(LOGS_A_CURVE, encoding="utf-8")
    fit = shlex.join([f"PYTHONPATH={OLDEST}", sys.executable, "fit.py"])
    result = small_demo.run(*command(), scorer={"fit": fit})
    (run,) = (client().get_run(fit["run_id"]) for fit in result.fits)
    curve = [(point.step, point.value) for point in client().get_metric_history(run.info.run_id, "loss")]
    assert sorted(curve) == [(0, 3), (1, 2), (2, 1)] and run.data.params == {"mlflow": OLDEST.name}
    assert (run.info.status, run.data.tags["mlflow.parentRunId"]) == ("FINISHED", result.run_id)
    assert [file.path for file in client().list_artifacts(run.info.run_id)] == ["notes.txt"]
