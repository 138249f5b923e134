"""Whatever shapes a scorer's result shows in its digests, and nothing else does."""

import shutil
import subprocess
import sys
import types
from pathlib import Path

import numpy as np
import pytest

from casmi_mlflow.comparison.differences import config_difference
from casmi_mlflow.scorers.framework.building import describe
from casmi_mlflow.scorers.framework.code_digests import sources
from casmi_mlflow.scorers.framework.identity import Identity
from tests.support import ROOT, verdict, write_scorer

CELL = """
import functools
import numpy as np
WEIGHTS = np.array([1.0, 2.0])
@functools.cache
def helper(x):
    return x + 1
def plain(query, candidates, scale=1):
    return [helper(mass) * WEIGHTS[0] * scale for mass in candidates.masses]
def closure(shift):
    return lambda query, candidates: plain(query, candidates) + shift
class Base:
    def score(self, query, candidates):
        return plain(query, candidates)
class Model(Base):
    def __init__(self):
        self._table = {"a": np.zeros(3)}
"""


def in_notebook(source, expression, monkeypatch):
    """As a kernel runs a cell: in a module without a file, under a new name each time."""
    module = types.ModuleType("notebook")
    monkeypatch.setitem(sys.modules, "notebook", module)
    exec(compile(source, f"<cell {np.random.default_rng().random()}>", "exec"), vars(module))
    return eval(expression, vars(module))


@pytest.mark.parametrize(
    ("expression", "old", "new"),
    [
        ("plain", "* scale", "/ scale"),
        ("plain", "x + 1", "x + 2"),
        ("plain", "[1.0, 2.0]", "[3.0, 2.0]"),
        ("closure(1)", "+ shift", "+ shift * 2"),
        ("Model", "return plain(query, candidates)\n", "return -plain(query, candidates)\n"),
        ("Model()", "np.zeros(3)", "np.ones(3)"),
        ("functools.partial(plain, scale=2)", "x + 1", "x - 1"),
    ],
)
def test_an_edit_in_a_notebook_changes_the_digest_and_a_rerun_does_not(
    expression, old, new, tmp_path, monkeypatch
):
    def digest(source):
        scorer = in_notebook(source, expression, monkeypatch)
        return Identity.of(describe(scorer), scorer, is_given=True).parts

    assert digest(CELL) == digest("\n# moved down a line\n" + CELL) != digest(CELL.replace(old, new))


def test_an_edited_notebook_function_with_more_seeds_is_judged_and_the_edit_is_listed(
    small_demo, monkeypatch
):
    cell = "def score(query, candidates):\n    return planted.score(query, candidates) * SIGN\n"

    def evaluation(sign, seeds):
        score = in_notebook(cell.replace("SIGN", sign), "score", monkeypatch)
        score.__globals__["planted"] = planted = small_demo.planted(2)
        planted._skill = 2
        return small_demo.evaluation(f"seeds={seeds}", "pretrained=false", scorer=score)

    before, after = evaluation("0", [0]), evaluation("1", [0, 1])
    assert verdict(before, after).accepted
    assert [row.key for row in config_difference(before, after)] == [
        "seeds",
        "code and state of notebook.score",
    ]


def test_an_edit_to_a_scorers_file_is_among_the_differences(demo, project):
    scorer = write_scorer("def score(query, candidates):\n    return candidates.masses")
    before, (path,) = demo.deciding_only(scorer), project.glob("mine_*.py")
    path.write_text("def score(query, candidates):\n    return -candidates.masses", encoding="utf-8")
    del sys.modules[path.stem]
    assert [row.key for row in config_difference(before, demo.deciding_only(scorer))] == [
        f"source of {path.stem}"
    ]


@pytest.mark.parametrize(
    "config",
    [
        {"path": "~/in/f.csv"},
        {"files": ["~/in/f.csv"]},
        {"parts": [{"a": "~/in/f.csv"}]},
        {"model_dir": "~/in"},
    ],
)
def test_every_way_of_naming_a_file_reaches_the_digest(config, tmp_path, monkeypatch):
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path))
    (tmp_path / "in").mkdir()
    digests = []
    for text in ("1", "22", "1"):
        (tmp_path / "in" / "f.csv").write_text(text, encoding="utf-8")
        digests.append(Identity.of(config, None).digest)
    assert digests[0] == digests[2] != digests[1]


def test_a_users_module_counts_however_it_is_imported(project, monkeypatch):
    monkeypatch.syspath_prepend(project)
    Path("top.py").write_text("from constants import A\ndef f():\n    import late.inner", encoding="utf-8")
    Path("late").mkdir()
    for name in ("constants.py", "late/__init__.py", "late/inner.py", "unused.py"):
        Path(name).write_text("import numpy\nA = 1", encoding="utf-8")
    assert set(sources(["top"]).parts) == {"top", "constants", "late", "late.inner"}


def test_a_built_in_follows_the_code_that_it_imports_and_no_other(tmp_path):
    copy = tmp_path / "casmi_mlflow"
    shutil.copytree(ROOT / "casmi_mlflow", copy, ignore=shutil.ignore_patterns("*.parquet", "__pycache__"))
    script = """
from pathlib import Path
from casmi_mlflow.scorers.framework.code_digests import sources
def digests():
    return [sources([f"casmi_mlflow.scorers.{name}"]).parts for name in ("fragments", "analog")]
before = digests()
for file in ("scorers/new.py", "chem/cleavage.py"):
    with Path("casmi_mlflow", file).open("a") as source:
        source.write("# edited")
    print(*(then == now for then, now in zip(before, digests())))
"""
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert printed.splitlines() == ["True True", "False True"]
