"""The names that the docs show, and those that runs store, stay where they are."""

import importlib
import subprocess
import sys

import pytest

import casmi_mlflow
from casmi_mlflow.evaluation.value import Evaluation
from casmi_mlflow.scorers.framework.building import build
from tests.support import ROOT

FIRST_TARGETS = [
    "analog.Analog", "blind.Blind", "blind.Swapped", "formula_prior.FormulaPrior", "fragments.Fragments",
    "fusion.Fusion", "library.LibrarySearch", "ms2ds.MS2DS", "submission.Submission", "table.Table",
    "tie_break.TieBreak",
]  # fmt: skip


@pytest.mark.parametrize("target", FIRST_TARGETS)
def test_a_stored_target_is_still_its_classs_own_name(target):
    """The sweep guard matches a class given as an object by that name."""
    module, name = f"casmi_mlflow.scorers.{target}".rsplit(".", 1)
    assert getattr(importlib.import_module(module), name).__module__ == module


def test_a_stored_config_builds():
    run = Evaluation.load(ROOT / "tests" / "stored" / "format-1" / "candidate")
    stored = run.info.config["scorer"]
    assert build(stored).power == stored["power"]


def test_an_editor_sees_every_public_name_with_its_arguments():
    for_editors = (ROOT / "casmi_mlflow" / "__init__.pyi").read_text(encoding="utf-8")
    for name in casmi_mlflow.__all__:
        assert name in for_editors and name in dir(casmi_mlflow) and getattr(casmi_mlflow, name).__doc__
    assert "Example" in casmi_mlflow.evaluate.__doc__ and "scorer" in casmi_mlflow.evaluate.__kwdefaults__
    assert (ROOT / "casmi_mlflow" / "py.typed").is_file()


def test_importing_the_package_loads_nothing_heavy():
    script = "import casmi_mlflow, sys; print('numpy' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "False"


def test_importing_matchms_does_not_wait_for_pynndescent_and_can_still_use_it(tmp_path):
    (tmp_path / "pynndescent.py").write_text("print('imported'); NNDescent = 'the class'", encoding="utf-8")
    script = """
from casmi_mlflow.runtime.processes import importing_matchms
with importing_matchms():
    import matchms
print("read")
from matchms.similarity.BaseEmbeddingSimilarity import pynndescent
print(pynndescent.NNDescent)
"""
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert printed.splitlines() == ["read", "imported", "the class"]
