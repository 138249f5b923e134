import os
import shutil
import subprocess
import sys
from pathlib import Path

from tests.support import ROOT, all_runs, client

MLFLOW = shutil.which("mlflow", path=Path(sys.executable).parent)


def mlflow_run(*arguments):
    """With no pyenv, and not even this environment, on the PATH."""
    command = [MLFLOW, "run", ".", *arguments]
    return subprocess.run(command, env=os.environ | {"PATH": os.defpath}, capture_output=True, text=True)


def parameters(settings):
    return [part for setting in settings for part in ("-P", setting)]


def test_a_bare_mlflow_run_works_and_passes_any_override(demo, tmp_path, monkeypatch):
    folder = tmp_path / "my runs"
    folder.mkdir()
    monkeypatch.chdir(folder)
    shutil.copy(ROOT / "MLproject", ".")
    hydra = ["scorer=tie_break", "scorer@scorer.base=chance", "++pool.ppm=8", "run_name=it's a=b"]
    done = mlflow_run(*parameters([*demo.settings, *hydra]))
    assert done.returncode == 0, done.stderr
    (run,) = all_runs()
    assert (run.info.status, run.info.run_name) == ("FINISHED", "it's a=b")
    assert (run.data.params["pool.ppm"], run.data.params["scorer.base.name"]) == ("8.0", "chance")
    assert client().get_experiment(run.info.experiment_id).name == "casmi"
    assert Path("runs", "artifacts", run.info.run_id, "artifacts", "report.html").is_file()


def test_a_named_experiment_and_run_are_respected(demo, project):
    shutil.copy(ROOT / "MLproject", ".")
    done = mlflow_run(
        "-e", "split", "--experiment-name", "mine", "--run-name", "first", *parameters(demo.settings)
    )
    assert done.returncode == 0, done.stderr
    (run,) = all_runs()
    assert (client().get_experiment(run.info.experiment_id).name, run.info.run_name) == ("mine", "first")


def test_an_explicit_environment_manager_wins(project):
    shutil.copy(ROOT / "MLproject", ".")
    assert "pyenv" in mlflow_run("--env-manager", "virtualenv").stderr


def test_the_plugin_is_light_and_inert_in_other_projects(project):
    Path("MLproject").write_text(
        "name: other\nentry_points:\n  main:\n    command: echo hello\n", encoding="utf-8"
    )
    assert "pyenv" in mlflow_run().stderr
    script = "import mlflow, sys; print(mlflow.start_run().info.experiment_id, 'rdkit' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "0 False\n"
