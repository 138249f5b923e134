import os
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from casmi_mlflow.tracking import runner
from tests.forking import python
from tests.support import ROOT, all_runs, client, output_of

MLFLOW = shutil.which("mlflow", path=Path(sys.executable).parent)


def mlflow_run(*arguments, uri="."):
    """With no pyenv, and not even this environment, on the PATH."""
    command = [MLFLOW, "run", uri, *arguments]
    return subprocess.run(command, env=os.environ | {"PATH": os.defpath}, capture_output=True, text=True)


def forked_mlflow_run(*arguments, uri=".", code=0):
    """The same, with MLflow already imported. It returns stderr."""
    process = python("-m", "mlflow", "run", uri, *arguments, env=os.environ | {"PATH": os.defpath})
    return output_of(process, code)[1]


def parameters(settings):
    return [part for setting in settings for part in ("-P", setting)]


@pytest.mark.slow
def test_a_bare_mlflow_run_works_and_passes_any_override(small_demo, tmp_path, monkeypatch):
    folder = tmp_path / "my runs"
    folder.mkdir()
    monkeypatch.chdir(folder)
    shutil.copy(ROOT / "MLproject", ".")
    hydra = ["scorer=tie_break", "scorer@scorer.base=chance", "++pool.ppm=8", "run_name=it's a=b"]
    done = mlflow_run(*parameters([*small_demo.settings, *hydra]))
    assert done.returncode == 0, done.stderr
    (run,) = all_runs()
    assert (run.info.status, run.info.run_name) == ("FINISHED", "it's a=b")
    assert (run.data.params["pool.ppm"], run.data.params["scorer.base.name"]) == ("8.0", "chance")
    assert client().get_experiment(run.info.experiment_id).name == "casmi"
    assert Path("runs", "artifacts", run.info.run_id, "artifacts", "report.html").is_file()


@pytest.mark.parametrize(
    ("source", "options", "experiment"),
    [("folder", ["--experiment-name", "mine"], "mine"), ("git_url", [], "casmi")],
)
@pytest.mark.slow
def test_from_elsewhere_paths_are_the_callers_and_names_are_respected(
    small_demo, project, tmp_path_factory, source, options, experiment
):
    clone = tmp_path_factory.mktemp("clone") / "casmi-mlflow.git"
    clone.mkdir()
    shutil.copy(ROOT / "MLproject", clone)
    for command in ("init -b main", "add .", "-c user.name=a -c user.email=a@example.org commit -m a"):
        subprocess.run(["git", *command.split()], cwd=clone, check=True, capture_output=True)
    shutil.copy(small_demo.folder / "pool.csv", ".")
    settings = parameters([*small_demo.settings, "pool.path=pool.csv"])
    uri = clone.as_uri() if source == "git_url" else str(clone)
    forked_mlflow_run("-e", "split", "--run-name", "first", *options, *settings, uri=uri)
    (run,) = all_runs()
    assert (client().get_experiment(run.info.experiment_id).name, run.info.run_name) == (experiment, "first")
    assert sorted(path.name for path in clone.iterdir()) == [".git", "MLproject"]


def test_a_backend_that_has_moved_is_left_alone():
    class Changed:
        def run(self, project_uri):
            return project_uri

    for table in ({}, {"local": Changed}, {"local": object}):
        runner._swap(loader := SimpleNamespace(MLFLOW_BACKENDS=dict(table)))
        assert table == loader.MLFLOW_BACKENDS
    runner._swap(SimpleNamespace())


def test_another_projects_address_is_not_fetched_by_us(monkeypatch):
    fetched = []
    monkeypatch.setattr(
        "mlflow.projects.utils.fetch_and_validate_project", lambda *given: fetched.append(given)
    )
    assert not runner._leads_to_our_project("file:///their/project.git", None) and not fetched


def test_an_empty_environment_is_named():
    done = subprocess.run(
        [sys.executable, "-S", "-m", "casmi_mlflow"], cwd=ROOT, capture_output=True, text=True
    )
    assert done.returncode == 1 and "dependencies are not installed" in done.stderr


def test_an_explicit_environment_manager_wins(project):
    shutil.copy(ROOT / "MLproject", ".")
    assert "pyenv" in forked_mlflow_run("--env-manager", "virtualenv", code=1)


def test_the_plugin_is_light_and_inert_in_other_projects(project):
    Path("MLproject").write_text(
        "name: other\nentry_points:\n  main:\n    command: echo hello\n", encoding="utf-8"
    )
    assert "pyenv" in forked_mlflow_run(code=1)
    script = "import mlflow, sys; print(mlflow.start_run().info.experiment_id, 'rdkit' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "0 False\n"
