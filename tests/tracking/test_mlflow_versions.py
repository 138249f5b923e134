"""The oldest MLflow that we allow, which `make test-slow` unpacks. All other tests run on the newest."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from casmi_mlflow import compare, verify_ledger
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
