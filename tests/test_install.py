import json
import os
import subprocess
import sys

import pytest

from tests.support import ROOT

# The dependencies are this environment's, less the extras.
RUN = """
import sys

import pytest
sys.modules.update(dict.fromkeys(["torch", "ms2deepscore", "onnxruntime", "dask", "distributed"]))
import casmi_mlflow.cli, casmi_mlflow.config.composition
assert casmi_mlflow.config.composition.CONF.is_relative_to(sys.argv.pop(1))
casmi_mlflow.cli.main()
"""


@pytest.mark.slow
def test_the_wheel_runs_in_an_empty_folder_without_the_extras(small_demo, project, tmp_path_factory):
    site = tmp_path_factory.mktemp("site")
    subprocess.run(
        [
            sys.executable,
            "-m",
            "pip",
            "install",
            "-q",
            "--no-deps",
            "--no-build-isolation",
            "--target",
            site,
            ROOT,
        ],
        check=True,
    )
    command = [
        sys.executable,
        "-c",
        RUN,
        site,
        "evaluate",
        *small_demo.settings,
        "scorer=np_likeness",
        "--json",
    ]
    done = subprocess.run(command, env=os.environ | {"PYTHONPATH": str(site)}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["split"] == small_demo.prepared.split.digest
