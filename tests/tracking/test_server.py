"""Teams on a real tracking server and a real PostgreSQL, both on loopback."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

import pytest

from casmi_mlflow import CasmiError, compare, ledger, reproduce, sync, verify_ledger
from casmi_mlflow.tracking import store as stores
from tests.support import DECIDING, ROOT, casmi, client, free_port, git, kill_tree, mlflow_server

SCORER = """from casmi_mlflow import make_scorer

def score():
    return make_scorer("analog", power={power})
"""


@pytest.fixture
def server_folder(tmp_path, monkeypatch, empty_store):
    (tmp_path / "server").mkdir()
    shutil.copyfile(empty_store, tmp_path / "server" / "mlflow.db")
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    monkeypatch.setattr(sys, "path", list(sys.path))
    return tmp_path / "server"


def test_two_users_branch_compare_merge_verify_and_reproduce_each_other(
    small_demo, tmp_path, server_folder, monkeypatch
):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{(port := free_port())}")
    monkeypatch.chdir(tmp_path)
    git("init", "--bare", "-b", "main", "origin")
    with mlflow_server(server_folder, port):
        git("clone", "origin", "first")
        with chdir("first"):
            for name in (".gitignore", ".gitattributes"):
                shutil.copy(ROOT / name, name)
            Path("runs").mkdir()
            Path("runs/ledger.jsonl").touch()
            for user in ("first", "second"):
                Path(f"{user}_model.py").write_text(SCORER.format(power=0), encoding="utf-8")
                Path(f"{user}.yaml").write_text(f"_target_: {user}_model.score", encoding="utf-8")
            git("add", ".")
            git("commit", "-m", "start")
            git("push", "origin", "HEAD:main")
            base = small_demo.run(scorer="chance", run_name="base")
            assert base["url"].startswith(f"http://127.0.0.1:{port}/#/experiments/")
        git("clone", "origin", "second")
        for user, power in (("first", 3), ("second", 5)):
            with chdir(user):
                monkeypatch.setenv("LOGNAME", user)
                git("checkout", "-b", user)
                Path(f"{user}_model.py").write_text(SCORER.format(power=power), encoding="utf-8")
                small_demo.run(f"scorer={user}.yaml", run_name=user)  # from a dirty tree
                assert compare("base", user, rule="deployment")["promoted"]
                git("commit", "-m", "compare", "runs/ledger.jsonl")
                git("pull", "--no-rebase", "--no-edit", "origin", "main")
                git("push", "origin", "HEAD:main")
        with chdir("second"):
            assert "champions of merged branches" in str(ledger())
            assert compare("first", "second", rule="deployment")["looks"] == 3
            git("commit", "-m", "settle", "runs/ledger.jsonl")
            git("push", "origin", "HEAD:main")
        for user, other in (("first", "second"), ("second", "first")):
            with chdir(user):
                git("pull", "--no-rebase", "origin", "main")
                assert verify_ledger() == {"ok": True, "entries": 3, "problems": []}
                ledger("ledger.html")
                page = Path("ledger.html").read_text(encoding="utf-8")
                assert set(re.findall(r'href="([^#]*)#', page)) == {f"http://127.0.0.1:{port}/"}
                assert "by first." in page and "by second." in page and "not in git" not in page
                assert f"commit {git('rev-list', '--max-parents=0', 'HEAD').decode()[:12]}" in page
                assert "--trust" in reproduce(other, f"cache_dir={small_demo.cache}")["missing"][0]
                assert reproduce(other, f"cache_dir={small_demo.cache}", trust=True)["reproduced"]
                assert "power=0" in Path(f"{other}_model.py").read_text(encoding="utf-8")
                assert not Path("mlflow.db").exists()


def test_a_result_outlasts_an_outage_and_no_password_shows(
    small_demo, tmp_path, server_folder, monkeypatch, capsys
):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://me:hunter2@127.0.0.1:{(port := free_port())}")
    monkeypatch.chdir(tmp_path)
    with mlflow_server(server_folder, port) as server:
        running = [server]

        def stops_the_server(query, candidates):
            while running:
                kill_tree(running.pop())
            return candidates.columns["np_likeness"]

        result = small_demo.run(scorer=stops_the_server, run_name="kept")
    assert "runs/pending" in str(result) and result["strata"][DECIDING]["mrr"] > 0
    _, error = casmi("compare", "kept", "kept", code=2)
    assert "Check MLFLOW_TRACKING_URI" in error
    kept = b"".join(
        path.read_bytes() for path in Path("runs").rglob("*") if path.is_file() and path.suffix != ".py"
    )
    assert (
        "hunter2" not in error + capsys.readouterr().err + str(result) + json.dumps(result)
        and b"hunter2" not in kept
    )
    with mlflow_server(server_folder, port):
        assert (sync()["logged"], sync()["logged"]) == ([result.run_id], [])
        run = client().get_run(result.run_id)
        assert (run.info.status, run.data.metrics[f"{DECIDING}/mrr"]) == (
            "FINISHED",
            result["strata"][DECIDING]["mrr"],
        )
        assert compare("kept", "kept")["reasons"] == ["no_change"]


@pytest.fixture
def postgresql():
    pytest.importorskip("psycopg2")
    places = [shutil.which("initdb"), *sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))]
    if not any(places):
        pytest.skip("PostgreSQL is not installed")
    programs, port = Path(next(filter(None, places))).parent, free_port()
    as_user = {"user": "nobody"} if hasattr(os, "geteuid") and os.geteuid() == 0 else {}  # it refuses root
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o777)

        def run(program, *arguments):
            command = [programs / program, "-D", f"{folder}/data", *arguments]
            subprocess.run(command, check=True, cwd=folder, stdout=subprocess.DEVNULL, **as_user)

        run("initdb", "--username=team", "--auth=trust", "--no-sync", "--encoding=UTF8")
        run("pg_ctl", "start", "-o", f"-p {port} -h 127.0.0.1 -k {folder} -F")
        yield f"postgresql://team:hunter2@127.0.0.1:{port}/postgres"
        run("pg_ctl", "stop", "-m", "immediate")


def test_teammates_who_share_only_a_postgresql_can_compare(small_demo, tmp_path, postgresql, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", postgresql)
    monkeypatch.setattr("casmi_mlflow.tracking.database_artifacts._PART_BYTES", 50_000)
    for user, skill in (("first", 1), ("second", 2.5)):
        (tmp_path / user).mkdir()
        with chdir(tmp_path / user):
            small_demo.run(scorer=small_demo.planted(skill), run_name=user)
        shutil.rmtree(tmp_path / user)
    monkeypatch.chdir(tmp_path)
    result = compare("first", "second")
    assert result["verdict"] == "accept" and verify_ledger()["ok"] and "hunter2" not in str(result)
    assert "report.html" in [file.path for file in client().list_artifacts(result.run_id)]


def test_a_missing_driver_is_named(project, monkeypatch):
    monkeypatch.setitem(sys.modules, "psycopg2", None)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"postgresql://me:hunter2@127.0.0.1:{free_port()}/runs")
    with pytest.raises(CasmiError, match=r"me:\*\*\*@.*pip install psycopg2-binary$"):
        compare("a", "b")


def test_databricks_gets_an_absolute_name_and_chooses_where_artifacts_go(monkeypatch):
    class Client:
        get_experiment_by_name = staticmethod(lambda name: None)
        create_experiment = staticmethod(lambda name, location, tags: (name, location))

    assert stores._experiment(stores.TrackingStore(Client, "databricks", "")) == ("/Shared/casmi", None)
