"""Stores that refuse, stall or lack a package. The refusals come from a real HTTP server, on loopback."""

import shutil
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import mlflow
import pytest
from mlflow.exceptions import MlflowException
from mlflow.store.entities import PagedList

from casmi_mlflow import CasmiError, compare, ledger, register, sweep, sync, verify_ledger
from casmi_mlflow.tracking import store as stores
from casmi_mlflow.tracking.runs.recorder import PENDING as FOLDER, Recorder
from casmi_mlflow.tracking.store import is_outage
from tests.support import DECIDING, all_runs, casmi, client, write


@pytest.fixture
def gate(project, monkeypatch):
    """An artifact server. It answers with ``status`` to the upload of a path that holds ``refuses``."""
    state = SimpleNamespace(refuses=None, status=413, files={}, refusals=0)

    class Handler(BaseHTTPRequestHandler):
        def do_PUT(self):
            content = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            if is_refused := state.refuses is not None and state.refuses in self.path:
                state.refusals += 1
            else:
                state.files[self.path] = content
            self.answer(state.status if is_refused else 200)

        def do_DELETE(self):
            state.files = {path: data for path, data in state.files.items() if not path.startswith(self.path)}
            self.answer(200)

        def do_GET(self):
            self.answer(404)

        def answer(self, status):
            self.send_response(status)
            self.send_header("Content-Length", "0")
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        place = f"http://127.0.0.1:{server.server_port}/api/2.0/mlflow-artifacts/artifacts"
        client().create_experiment("gated", place)
        monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "gated")
        monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
        yield state
        server.shutdown()


@pytest.mark.parametrize("status", [400, 401, 403, 404, 408, 413, 422, 429, 500, 503])
@pytest.mark.slow
def test_only_what_can_pass_later_is_an_outage(gate, status):
    gate.refuses, gate.status = "", status
    run = client().create_run(stores.open_store().experiment_id)
    with pytest.raises((MlflowException, OSError)) as caught:
        client().log_text(run.info.run_id, "text", "a.txt")
    server = stores.TrackingStore(None, "http://127.0.0.1", "")
    from_a_proxy = MlflowException(f"API request to endpoint /x failed with error code {status} != 200.")
    assert (
        is_outage(server, caught.value) == is_outage(server, from_a_proxy) == (status in (408, 429, 500, 503))
    )


@pytest.mark.parametrize("command", ["evaluate", "sweep"])
@pytest.mark.slow
def test_a_refused_result_is_kept_blocks_nothing_and_is_sent_on_request(small_demo, gate, command):
    gate.refuses = "scores.parquet"
    more = ["sweep.trials=1"] if command == "sweep" else []
    _, error = casmi(command, *small_demo.settings, *more, "run_name=kept", code=2)
    assert "refused the run's files: 413" in error and "casmi sync" in error
    (report,) = FOLDER.glob("*/artifacts/report.html")
    run_id = report.parents[1].name
    assert client().get_run(run_id).info.status == "FAILED"
    assert "Warning" not in casmi("ledger")[1] and gate.refusals == 1
    assert "413" in casmi("sync", code=2)[1] and report.exists()
    gate.refuses = None
    assert sync()["logged"] == [run_id] and not report.exists()
    run = client().get_run(run_id)
    assert run.info.status == "FINISHED" and "casmi.error" not in run.data.tags
    assert run.data.metrics[f"{DECIDING}/mrr"] > 0 and any("scores.parquet" in path for path in gate.files)


def test_a_sweeps_result_outlasts_an_outage(small_demo, gate, monkeypatch):
    monkeypatch.setattr(stores.TrackingStore, "file", None)  # as for a server
    gate.refuses, gate.status = "scores.parquet", 503
    result = sweep(small_demo.settings, "sweep.trials=1")
    gate.refuses = None
    assert "runs/pending" in str(result) and sync()["logged"] == [result.run_id]
    assert "out of fold" in client().get_run(result.run_id).data.tags["mlflow.note.content"]


@pytest.mark.slow
def test_a_refused_model_leaves_no_version_no_file_and_no_entry(small_demo, gate):
    gate.refuses = "predictor.pickle"
    with pytest.raises(CasmiError, match="refused the model casmi: 413"):
        register(small_demo.settings, scorer="chance")
    assert not client().search_model_versions() and not ledger()["models"] and not list(FOLDER.glob("*/*"))
    assert not any("/models/" in path for path in gate.files)
    assert not client().search_logged_models([stores.open_store().experiment_id])
    gate.refuses = "entry.json"
    with pytest.raises(CasmiError, match="refused"):
        register(small_demo.settings, scorer="chance")
    assert not client().search_model_versions() and not ledger()["models"]


def test_a_comparison_that_the_store_would_refuse_is_not_entered(runs, gate):
    gate.refuses, gate.status = "", 403
    with pytest.raises(CasmiError, match="refused"):
        compare("weak", "good")
    assert verify_ledger() == {"ok": True, "entries": 0, "problems": []}


def test_a_missing_package_for_the_artifact_root_is_named_before_the_work(demo, project, monkeypatch):
    monkeypatch.setitem(sys.modules, "boto3", None)
    client().create_experiment("on s3", "s3://bucket/runs")
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "on s3")
    with pytest.raises(CasmiError, match="needs the package boto3"):
        demo.run(scorer=lambda query, candidates: pytest.fail("it scored"))


def test_an_old_mlruns_is_left_alone_unless_it_holds_our_runs(project, empty_store, monkeypatch):
    Path("mlflow.db").unlink()
    monkeypatch.setattr("casmi_mlflow.tracking.embedded._create", lambda path: shutil.copy(empty_store, path))
    with stores.preferences():
        old = mlflow.MlflowClient(Path("mlruns").resolve().as_uri())
        run = old.create_run(old.create_experiment("earlier"))
    assert stores.open_store().file == project / "mlflow.db"
    Path("mlflow.db").unlink()
    write(f"mlruns/{run.info.experiment_id}/{run.info.run_id}/tags/casmi.kind", "split")
    assert [each.info.run_id for each in all_runs()] == [run.info.run_id]


def test_runs_of_250_experiments_come_newest_first_from_searches_of_100():
    starts = {str(number): number * 37 % 250 for number in range(250)}

    class Databricks:
        def search_experiments(self, view, page_token):
            return PagedList([SimpleNamespace(experiment_id=name) for name in starts], None)

        def search_runs(self, ids, *_, page_token):
            assert len(ids) <= 100
            times = sorted(map(starts.get, ids), reverse=True)
            return PagedList([SimpleNamespace(info=SimpleNamespace(start_time=time)) for time in times], None)

    found = stores.TrackingStore(Databricks(), "databricks", "").search("")
    assert [run.info.start_time for run in found] == list(range(249, -1, -1))


def test_unity_catalog_needs_a_three_part_name_and_gets_it(small_demo, project, monkeypatch):
    assert stores.registry_of("databricks://team") == "databricks-uc://team"
    monkeypatch.setattr("casmi_mlflow.tracking.model.registry_of", lambda _: "databricks-uc")
    with pytest.raises(CasmiError, match=r"predict.model_name=CATALOG\.SCHEMA\.NAME"):
        register(small_demo.settings, scorer=lambda query, candidates: pytest.fail("it scored"))
    registered = register(small_demo.settings, "predict.model_name=main.ms.casmi", scorer="chance")
    assert registered["uri"] == "models:/main.ms.casmi/1"


@pytest.mark.parametrize("word", ["latest", "champion", "an id's start"])
def test_a_word_that_fits_two_runs_is_refused(compared, word):
    ids = {run.info.run_name: run.info.run_id for run in all_runs()}
    word = word if word.isalpha() else ids["best"][:6]
    Recorder(stores.open_store(), ids["weak"], "").name(word, "")
    for command in (["compare", ids["good"], word], ["table", word], ["reproduce", word]):
        assert "Give a run's id" in casmi(*command, code=2)[1]
    assert len(ledger()["entries"]) == 1


def test_a_run_that_is_given_such_a_name_is_warned_of(small_demo, project):
    assert "Choose another run_name" in casmi("split", *small_demo.settings, "run_name=latest")[1]
