import shutil
import subprocess
import sys
from contextlib import chdir

import pytest

from casmi_mlflow import CasmiError, compare, verify_ledger
from tests.support import free_port, kill_tree, listening, wait_for


def test_comparing_needs_only_the_tracking_server(demo, tmp_path, monkeypatch, empty_store):
    port = free_port()
    for name in ("server", "with_data", "without"):
        (tmp_path / name).mkdir()
    shutil.copyfile(empty_store, tmp_path / "server" / "mlflow.db")
    monkeypatch.setenv("MLFLOW_SERVER_ENABLE_JOB_EXECUTION", "false")
    command = [
        sys.executable,
        "-m",
        "mlflow",
        "server",
        "--host",
        "127.0.0.1",
        "--port",
        str(port),
        "--workers",
        "1",
    ]
    server = subprocess.Popen(
        command, cwd=tmp_path / "server", stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{port}")
    try:
        wait_for(lambda: listening(port), server)
        with chdir(tmp_path / "with_data"):
            first, _ = (demo.run(scorer=demo.planted(skill), run_name=f"skill {skill}") for skill in (1, 3))
        assert first["url"].startswith(f"http://127.0.0.1:{port}/#/experiments/")
        shutil.rmtree(tmp_path / "with_data")
        with chdir(tmp_path / "without"):
            assert compare(first.run_id[:7], "skill 3")["verdict"] == "accept"
            assert verify_ledger()["ok"]
        assert not (tmp_path / "without" / "mlflow.db").exists()
    finally:
        kill_tree(server)
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    with chdir(tmp_path), pytest.raises(CasmiError, match="Check MLFLOW_TRACKING_URI"):
        compare("a", "b")
