"""The oldest and the newest MLflow that we allow. `make test` unpacks each in a folder of its own."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from packaging.version import Version

from casmi_mlflow import CasmiError, compare, verify_ledger
from tests.support import ROOT, all_runs, client

UNPACKED = sorted(Path(sys.prefix, "mlflows").glob("3.*"), key=lambda folder: Version(folder.name))
pytestmark = pytest.mark.skipif(not UNPACKED, reason="run `make test`, which unpacks the other MLflows")


def python(mlflow, *arguments):
    environment = os.environ | {"PYTHONPATH": str(mlflow)}
    done = subprocess.run([sys.executable, *arguments], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_oldest_runs_the_project_and_its_store_is_upgraded_whole(demo, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(ROOT / "MLproject", ".")
    settings = [part for setting in [*demo.settings, "run_name=old"] for part in ("-P", setting)]
    python(UNPACKED[0], "-m", "mlflow", "run", ".", *settings)
    script = "import casmi_mlflow as c; c.compare('old', 'latest'); assert c.verify_ledger()['ok']"
    python(UNPACKED[0], "-c", script)
    assert verify_ledger() == {"ok": True, "entries": 1, "problems": []}
    assert client().get_run(all_runs()[-1].info.run_id).data.tags["casmi.version.mlflow"] == UNPACKED[0].name
    assert len(list(tmp_path.glob("mlflow.db.before-*"))) == 1


def test_the_newest_opens_our_store_and_then_an_earlier_one_asks_for_an_upgrade(demo, runs):
    import mlflow

    script = (
        "import casmi_mlflow as c, json, sys; new = c.evaluate(sys.argv[1:], 'scorer=chance');"
        "print(json.dumps([c.compare(new, 'best')['verdict'], c.verify_ledger()['ok']]))"
    )
    assert json.loads(python(UNPACKED[-1], "-c", script, *demo.settings)) == ["accept", True]
    if Version(mlflow.__version__) < Version(UNPACKED[-1].name):
        with pytest.raises(CasmiError, match=r"made by a later MLflow.*pip install --upgrade mlflow"):
            compare("weak", "good")
