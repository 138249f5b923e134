import shutil
from contextlib import chdir

import pytest

from casmi_mlflow.runtime.files import built_once


@pytest.fixture(scope="session")
def three_runs(shared, demo, empty_store):
    def create(folder):
        shutil.copyfile(empty_store, folder / "mlflow.db")
        with chdir(folder):
            for name, skill in (("weak", 1), ("good", 2), ("best", 4)):
                demo.run(scorer=demo.planted(skill), run_name=name)

    return built_once(shared / "three_runs", create)


@pytest.fixture
def runs(project, three_runs):
    """A working folder with the runs weak, good and best, and no data."""
    shutil.copytree(three_runs, project, dirs_exist_ok=True)
    return project
