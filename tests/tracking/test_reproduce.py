import json
import os
import shutil
from pathlib import Path

import pytest

from casmi_mlflow import reproduce
from casmi_mlflow.config.stored import foreign_code, stored_request
from casmi_mlflow.tracking.recipe import _extract
from tests.support import artifacts, casmi, git, write, write_scorer


def test_a_built_in_scorer_is_reproduced_or_what_is_missing_is_named(demo, project):
    shutil.copy(demo.folder / "pool.csv", "pool.csv")
    result, cache = demo.run(*demo.files(pool="pool.csv"), scorer="library"), f"cache_dir={demo.cache}"
    Path("pool.csv").rename("moved.csv")
    missing = json.loads(casmi("reproduce", "latest", cache, "--json", code=1)[0])
    assert not missing["reproduced"] and "pool.path=FILE" in missing["missing"][0]
    found = reproduce(result, cache, "pool.path=moved.csv")
    assert found["reproduced"] and found["rankings"] > 140 and "scorer=library" in str(found)
    with open("moved.csv", "a", encoding="utf-8") as file:
        file.write("\n")
    assert "its content differs" in reproduce(result, cache, "pool.path=moved.csv")["missing"][0]


@pytest.mark.slow
def test_an_unseeded_fit_is_made_afresh_and_its_rankings_differ(demo, project):
    import numpy as np

    class Lucky:
        def fit(self, training):
            self.seed = training.cached(lambda: int(np.random.default_rng().integers(2**31)))

        def score(self, query, candidates):
            return np.sin(self.seed * (1 + candidates.columns["np_likeness"]))

    result, cache = demo.run(scorer=Lucky), f"cache_dir={demo.cache}"
    assert "scorer=that_object" in reproduce(result, cache, trust=True)["missing"][0]
    found = reproduce(result, cache, scorer=Lucky)
    assert not found["reproduced"] and found["differing"] > 50


SOURCE = """import pathlib
import casmi_test_helper
pathlib.Path("it ran").touch()

def score(query, candidates):
    if query is None:
        import casmi_test_private
    column = (pathlib.Path(__file__).parent / "column.txt").read_text()
    return candidates.columns[column] * casmi_test_helper.SIGN
"""


@pytest.mark.slow
def test_logged_code_runs_only_when_trusted_and_nothing_else_untracked_is_logged(small_demo, project):
    git("init")
    Path("column.txt").write_text("chiral_count", encoding="utf-8")
    git("add", "column.txt")
    git("commit", "-m", "start")
    files = {
        "column.txt": "np_likeness",
        "casmi_test_helper.py": "SIGN = -1",
        "casmi_test_private.py": "# hunter2",
        ".env": "hunter2",
    }
    for name, text in files.items():
        Path(name).write_text(text, encoding="utf-8")
    result, cache = small_demo.run(write_scorer(SOURCE)), f"cache_dir={small_demo.cache}"
    logged = [path for path in artifacts(result.run_id).rglob("*") if path.is_file()]
    assert {"casmi_test_helper.py", "changes.patch"} <= {path.name for path in logged}
    assert not any(b"hunter2" in path.read_bytes() for path in logged)

    for path in (*project.glob("*.py"), Path("it ran")):
        path.unlink()
    git("checkout", "column.txt")
    assert not reproduce(result, cache)["reproduced"] and not Path("it ran").exists()
    assert "REPRODUCED: all" in casmi("reproduce", result.run_id, cache, "--trust")[0]
    assert Path("it ran").exists()


@pytest.mark.parametrize(
    "part",
    [
        {"_target_": "os.getcwd"},
        {"_target_": "casmi_mlflow.runtime.files.os.getcwd"},
        {"_target_": "casmi_mlflow.scorers.ms2ds.MS2DS", "allow_legacy": True},
    ],
)
def test_foreign_code_is_seen_however_deep_it_lies(part):
    fusion = {"_target_": "casmi_mlflow.scorers.fusion.Fusion"}
    assert not foreign_code(fusion) and len(foreign_code(fusion | {"parts": [{"inner": part}]})) == 1


def test_a_stored_config_cannot_choose_the_cache_or_be_interpolated(demo):
    stored = demo.inputs().request.tree() | {"cache_dir": "theirs", "trained_on": "${oc.env:HOME}"}
    config = stored_request(stored, []).config
    assert (config.cache_dir, config.trained_on) == ("runs/cache", "${oc.env:HOME}")


def test_a_commit_is_checked_out_where_tarfile_has_no_filter(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write("tools/run.sh", "echo")
    git("init")
    git("add", "--chmod=+x", ".")
    git("commit", "-m", "start")
    monkeypatch.delattr("tarfile.TarFile.extractall")
    assert _extract(git("rev-parse", "HEAD").decode().strip(), tmp_path / "tree")
    assert os.access("tree/tools/run.sh", os.X_OK)
