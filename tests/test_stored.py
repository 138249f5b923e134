"""What earlier releases stored must open whole. The files under stored/ are never changed."""

import json
import math
import shutil
from dataclasses import replace

import pandas as pd
import pytest

from casmi_mlflow import ledger
from casmi_mlflow.api.rerun import inputs_of
from casmi_mlflow.comparison.verdict import judge_change
from casmi_mlflow.config.composition import configure
from casmi_mlflow.evaluation.value import Evaluation
from casmi_mlflow.runtime.settings import flatten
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
        flatten(judge_change(baseline, candidate, RuleSettings(**entry["rule"]), False).outcome().to_json()),
        flatten(entry),
    )
    assert found.pop("reasons") == entry["reasons"]
    later = {"scenarios", "mixture", "known_range"} - set(entry)
    found = {name: value for name, value in found.items() if name.split(".")[0] not in later}
    # The samples are too small for a standardised difference, which earlier releases recorded all the same.
    found = {name: value for name, value in found.items() if not name.endswith(".standardised")}
    found = {name: value for name, value in found.items() if not name.startswith(("outcome", "gain_beyond"))}
    assert found == {name: pytest.approx(recorded[name]) for name in found}


def test_a_stored_config_keeps_its_data_whatever_the_default_is(stored, expected):
    run = Evaluation.load(stored / "baseline")
    inputs = inputs_of(run, [])
    assert inputs.simulated == run.info.simulated and inputs.has_data
    assert inputs.config.data.example == run.info.config["data"].get("example", False)

    # As a benchmark that brought all that it needs was stored, with the default data in its config.
    data = run.info.config["data"] | {"path": None, "example": False, "demo": {"seed": 0}}
    info = run.info.model_copy(update={"simulated": False, "config": run.info.config | {"data": data}})
    assert not inputs_of(replace(run, info=info), []).has_data


@pytest.mark.parametrize(("release", "is_kept"), [("0.2.0", False), ("0.3.0", True), ("0.10.0", True)])
def test_a_scorers_config_is_mended_only_for_releases_before_0_3(stored, release, is_kept):
    run = Evaluation.load(stored / "baseline")
    run = replace(run, info=run.info.model_copy(update={"release": release}))
    scorer = inputs_of(run, [], lambda query, candidates: 0).config.scorer
    assert (scorer == run.info.config["scorer"]) == is_kept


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
