"""What earlier releases stored must open whole. The files under stored/ are never changed."""

import json
import math
import shutil

import pandas as pd
import pytest

from casmi_mlflow import ledger
from casmi_mlflow.comparison import judge_change
from casmi_mlflow.config import configure
from casmi_mlflow.evaluation.value import Evaluation
from casmi_mlflow.runtime.trees import flatten
from casmi_mlflow.stats.rule import RuleSettings
from casmi_mlflow.tracking.model import Model
from casmi_mlflow.tracking.runs.loading import seal
from casmi_mlflow.tuning.studies import Study, open_storage
from tests.support import ROOT

pytestmark = pytest.mark.parametrize(
    "stored", sorted((ROOT / "tests" / "stored").iterdir()), ids=lambda path: path.name
)


@pytest.fixture
def expected(stored, tmp_path, monkeypatch):
    shutil.copytree(stored, tmp_path / "runs")
    monkeypatch.chdir(tmp_path)
    return json.loads((stored / "expected.json").read_text(encoding="utf-8"))


def test_stored_runs_give_the_verdict_in_the_stored_ledger(stored, expected):
    (entry,), openings = (ledger()[kind] for kind in ("entries", "confirmations"))
    assert len(openings) == (entry["format"] >= 3)
    assert {role: seal(stored / role) for role in ("baseline", "candidate")} == expected["seals"]
    baseline, candidate = (Evaluation.load(stored / role) for role in ("baseline", "candidate"))
    found, recorded = (
        flatten(judge_change(baseline, candidate, RuleSettings(**entry["rule"]), False).numbers()),
        flatten(entry),
    )
    assert found.pop("reasons") == entry["reasons"]
    later = {"scenarios", "mixture", "known_range"} - set(entry)
    found = {name: value for name, value in found.items() if name.split(".")[0] not in later}
    assert found == {name: pytest.approx(recorded[name]) for name in found}


def test_a_stored_study_opens_with_its_trials(stored, expected):
    (name,) = (path.name for path in (stored / "studies").iterdir())
    study = Study(name, "all", open_storage(name, None), {}, configure([]).config.sweep)
    assert (study.done(), study.best().params) == (2, expected["best_params"])


def test_a_stored_model_answers_as_it_did(stored):
    if stored.name == "format-1":
        pytest.skip("the first release saved no models")
    expected = json.loads((stored / "model" / "expected.json").read_text(encoding="utf-8"))
    answers = Model(stored / "model").predict(pd.DataFrame(expected["spectra"]))
    assert answers.smiles.tolist() == expected["smiles"]
    chances = expected.get("chance_right", [math.nan] * len(answers))
    assert answers.chance_right.astype(float).tolist() == pytest.approx(chances, nan_ok=True)
