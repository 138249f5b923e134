"""The example of a GitHub Actions workflow, run step by step in fresh clones."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from casmi_mlflow.comparison.ledger import PATH, Ledger
from tests.support import ROOT, free_port, git, mlflow_server, write

WORKFLOW = ROOT / "examples" / "github-workflow.yml"


def run_job(folder, event, variables):
    """Return the exit status and the job's summary. The checkout is made already, as is the install."""
    summary, exported = (folder.with_suffix(suffix) for suffix in (".md", ".env"))
    exported.touch()
    variables = variables | {"GITHUB_STEP_SUMMARY": summary, "GITHUB_ENV": exported, "RUN": folder.name}
    for step in yaml.safe_load(WORKFLOW.read_text(encoding="utf-8"))["jobs"]["verdict"]["steps"]:
        if "casmi " in step.get("run", "") and event in step.get("if", event):
            variables |= dict(line.split("=") for line in exported.read_text(encoding="utf-8").split())
            command = ["bash", "-eo", "pipefail", "-c", step["run"]]
            if status := subprocess.run(command, cwd=folder, env=os.environ | variables).returncode:
                break
    return status, summary.read_text(encoding="utf-8")


@pytest.mark.slow
@pytest.mark.skipif(os.name == "nt", reason="the workflow runs on Linux")
def test_main_gets_a_champion_and_a_pull_request_passes_only_if_it_does_no_harm(small_demo, project):
    git("init", "--bare", "-b", "main", "origin")
    git("clone", "origin", "desk")
    shutil.copyfile(ROOT / "conf" / "scorer" / "fragments.yaml", "desk/scorer.yaml")
    write("desk/.gitignore", "/runs/*", "!/runs/ledger.jsonl")
    for command in (["add", "."], ["commit", "-m", "start"], ["push", "origin", "HEAD:main"]):
        git("-C", "desk", *command)
    variables = {
        "SETTINGS": " ".join(["scorer=scorer.yaml", *small_demo.settings]),
        "MLFLOW_TRACKING_URI": f"http://127.0.0.1:{(port := free_port())}",
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
    }
    with mlflow_server(project, port):
        git("clone", "origin", "first")
        assert run_job(project / "first", "push", variables)[0] == 0
        for scorer, status, outcome in (("fragments", 0, "NO WORSE"), ("chance", 1, "WORSE")):
            git("clone", "origin", scorer)
            git("-C", scorer, "checkout", "--detach")
            shutil.copyfile(ROOT / "conf" / "scorer" / f"{scorer}.yaml", f"{scorer}/scorer.yaml")
            returned, summary = run_job(project / scorer, "pull_request", variables)
            assert (returned, summary.splitlines()[0]) == (status, f"### {outcome}")
            (entry,) = Ledger.read(scorer / PATH).entries
            assert entry.champion == entry.baseline.run_id and entry.baseline.name in summary


@pytest.mark.skipif(not shutil.which("actionlint"), reason="needs actionlint")
def test_the_workflow_is_valid():
    subprocess.run(["actionlint", WORKFLOW], check=True)
