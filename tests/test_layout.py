"""Data flows down the list in docs/contributing.md: a package imports only from those above it."""

import ast
import subprocess
import sys
from graphlib import TopologicalSorter

import pytest

from casmi_mlflow.scorers.framework.code_digests import read_source, sources
from tests.support import ROOT

LAYERS = [
    "runtime", "chem", "stats", "data", "splits", "scorers", "evaluation", "comparison", "diagnostics",
    "report", "tracking", "tuning", "config", "api", "cli", "__main__",
]  # fmt: skip
HOMES = {"mlflow": "tracking", "optuna": "tuning", "hydra": "config", "omegaconf": "config", "click": "cli"}
PACKAGE = ROOT / "casmi_mlflow"


def imports(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_follow_the_layout(layer):
    files = [*PACKAGE.glob(f"{layer}.py"), *PACKAGE.glob(f"{layer}/**/*.py")]
    assert files
    for path in files:
        for top, *rest in imports(path):
            assert HOMES.get(top, layer) == layer, f"{path} imports {top}"
            if top == "casmi_mlflow" and rest[:1] not in ([], ["__version__"]):
                assert LAYERS.index(rest[0]) <= LAYERS.index(layer), f"{path} imports {rest[0]}"


def test_every_module_has_a_layer():
    assert {path.relative_to(PACKAGE).parts[0].removesuffix(".py") for path in PACKAGE.rglob("*.py")} == {
        *LAYERS,
        "__init__",
    }


def module_name(path):
    return ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")


def test_no_modules_import_each_other_in_a_circle():
    modules = {module_name(path): path for path in PACKAGE.rglob("*.py")}
    imported = {
        name: (set(read_source(name, path, 0)[1]) & set(modules)) - {name, "casmi_mlflow"}
        for name, path in modules.items()
    }
    assert "casmi_mlflow.scorers.framework.values" in imported["casmi_mlflow.scorers.framework.contract"]
    TopologicalSorter(imported).prepare()


def test_a_scorer_neither_loads_a_reader_nor_loses_its_fits_when_one_is_edited():
    script = "from casmi_mlflow import Scorer; import sys; print([m for m in sys.modules if 'readers' in m])"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"
    behind_a_fit = sources(["casmi_mlflow.scorers.analog"]).parts
    assert "casmi_mlflow.scorers.search" in behind_a_fit
    assert not [module for module in behind_a_fit if "readers" in module]
