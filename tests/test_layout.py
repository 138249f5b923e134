"""Data flows down the list in docs/architecture.md: a package imports only from those above it."""

import ast

import pytest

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
