"""Programs written against an earlier release keep working."""

import importlib
import inspect
import subprocess
import sys

import pytest

import casmi_mlflow
from casmi_mlflow.runtime import moved
from casmi_mlflow.scorers.framework.building import build
from tests.support import ROOT

FIRST_TARGETS = [
    "analog.Analog", "blind.Blind", "blind.Swapped", "formula_prior.FormulaPrior", "fragments.Fragments",
    "fusion.Fusion", "library.LibrarySearch", "ms2ds.MS2DS", "submission.Submission", "table.Table",
    "tie_break.TieBreak",
]  # fmt: skip


@pytest.mark.parametrize("old", moved.MODULES)
def test_a_moved_module_gives_the_very_objects_of_its_new_home(old):
    then, now = (
        importlib.import_module(f"casmi_mlflow.{name}".rstrip(".")) for name in (old, moved.MODULES[old])
    )
    public = [name for name, value in vars(now).items() if name[0] != "_" and not inspect.ismodule(value)]
    assert public and all(getattr(then, name) is getattr(now, name) for name in public)
    assert not hasattr(then, "no_such_name")


def test_moved_names_resolve():
    from casmi_mlflow.runtime.workshop import Workshop
    from casmi_mlflow.scorers.contract import Scorer

    from casmi_mlflow.stats.rule import DECIDING, GUARDS, STRATA

    assert (DECIDING, STRATA, GUARDS["s_np"]) == (
        "s_np_tims",
        ("s_tims", "s_np", "s_np_tims"),
        "chemistry_fitting",
    )
    assert Scorer is casmi_mlflow.Scorer and Workshop.__name__ == "Resources"
    for old, names in moved.NAMES.items():
        assert all(hasattr(importlib.import_module(f"casmi_mlflow.{old}"), name) for name in names)


@pytest.mark.parametrize("target", FIRST_TARGETS)
def test_a_stored_target_is_still_its_classs_own_name(target):
    """The sweep guard matches a class given as an object by that name."""
    module, name = f"casmi_mlflow.scorers.{target}".rsplit(".", 1)
    assert getattr(importlib.import_module(module), name).__module__ == module


def test_a_stored_config_builds():
    run = casmi_mlflow.evaluation.value.Evaluation.load(ROOT / "tests" / "stored" / "format-1" / "candidate")
    stored = run.info["config"]["scorer"]
    assert build(stored).power == stored["power"]


def test_an_editor_sees_every_public_name_with_its_arguments():
    source = (ROOT / "casmi_mlflow" / "__init__.py").read_text(encoding="utf-8")
    for_editors = source.split("if TYPE_CHECKING:")[1].split("__version__")[0]
    for name in casmi_mlflow.__all__:
        assert name in for_editors and name in dir(casmi_mlflow) and getattr(casmi_mlflow, name).__doc__
    assert "Example" in casmi_mlflow.evaluate.__doc__ and "scorer" in casmi_mlflow.evaluate.__kwdefaults__
    assert (ROOT / "casmi_mlflow" / "py.typed").is_file()


def test_importing_the_package_loads_nothing_heavy():
    script = "import casmi_mlflow, sys; print('numpy' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "False"
