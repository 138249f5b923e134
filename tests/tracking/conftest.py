import shutil
from contextlib import chdir

import pytest

from benchmarks.folders import built_once
from casmi_mlflow import compare


@pytest.fixture(scope="session")
def three_runs(shared, demo, empty_store):
    def create(folder):
        shutil.copyfile(empty_store, folder / "mlflow.db")
        with chdir(folder):
            for name, skill in (("weak", 0.8), ("good", 1.6), ("best", 2.5)):
                demo.run(scorer=demo.planted(skill), run_name=name)

    return built_once(shared / "three_runs", create)


@pytest.fixture
def runs(project, three_runs):
    """A working folder with the runs weak, good and best, and no data."""
    shutil.copytree(three_runs, project, dirs_exist_ok=True)
    return project


@pytest.fixture
def compared(project, shared, three_runs):
    """The same after `compare("weak", "good")`."""

    def create(folder):
        shutil.copytree(three_runs, folder, dirs_exist_ok=True)
        with chdir(folder):
            compare("weak", "good")

    shutil.copytree(built_once(shared / "compared", create), project, dirs_exist_ok=True)
    return project
