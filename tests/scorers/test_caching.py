import importlib
import os
import uuid
from functools import partial
from pathlib import Path

import numpy as np

from casmi_mlflow.runtime.digests import digest
from casmi_mlflow.scorers.framework.building import build, describe
from casmi_mlflow.scorers.framework.identity import Identity
from casmi_mlflow.scorers.fusion import Fusion
from tests.support import DECIDING

MODEL = """
from cached_helper import value
class Base:
    def fit(self, training):
        self.fitted = training.cached(lambda: (self.name(), value(), object()))
    def name(self):
        return "base"
class Child(Base):
    def name(self):
        return "child"
"""


def saved_earlier(name, text):
    Path(name).write_text(text, encoding="utf-8")
    os.utime(name, (len(text), len(text)))


def test_a_fit_is_reused_only_for_the_same_class_and_code(demo, project, monkeypatch):
    def fitted(name):
        scorer = getattr(model, name)()
        scorer.fit(demo.inputs().prepared().questions(DECIDING).view(0))
        return scorer.fitted[:2]

    monkeypatch.syspath_prepend(project)
    saved_earlier("cached_model.py", f"{MODEL}# {uuid.uuid4()}")  # new to a cache that tests keep
    saved_earlier("cached_helper.py", "calls = []\ndef value():\n    calls.append(1)\n    return 1")
    model, helper = map(importlib.import_module, ("cached_model", "cached_helper"))
    assert [fitted("Base"), fitted("Base"), fitted("Child")] == [("base", 1), ("base", 1), ("child", 1)]
    assert len(helper.calls) == 2
    before = Identity.of({"_target_": "cached_model.Base"}, model.Base())

    Path("cached_helper.py").write_text("def value():\n    return 2", encoding="utf-8")
    assert fitted("Base") == ("base", 1)  # the old code still runs, and must not be saved as the new
    for module in (helper, model):
        importlib.reload(module)
    assert fitted("Base") == ("base", 2)
    assert Identity.of({"_target_": "cached_model.Base"}, model.Base()).digest != before.digest


def test_long_arrays_are_digested_in_full():
    changed = np.zeros(5000)
    changed[2500] = 1
    assert digest({"a": changed}) != digest({"a": np.zeros(5000)})


def weighted(query, candidates, x, y=2):
    return x, y


def test_the_parameters_of_python_scorers_reach_the_config(demo):
    tree = describe(given := partial(weighted, x=0.7))
    assert (tree["x"], tree["y"]) == (0.7, 2) and build(tree | {"y": 3}, given)(None, None) == (0.7, 3)
    tree = describe(Fusion({"a": build(demo.inputs("scorer.power=5").config.scorer)}, {"a": 0.5}, "ranks"))
    assert (tree["weights"], tree["parts"]["a"]["power"]) == ({"a": 0.5}, 5)
