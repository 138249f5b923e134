"""A guard stratum, a cause and a metric are each added in one place."""

import numpy as np
import pytest

from casmi_mlflow.comparison import run_faults
from casmi_mlflow.config.schema import EFFECTS, Config
from casmi_mlflow.evaluation.validation.summary import summarise
from casmi_mlflow.scorers.framework.values import plain_id
from casmi_mlflow.stats import ranks
from casmi_mlflow.stats.outcome import Cause
from casmi_mlflow.stats.protocol import PROTOCOL, Stratum
from tests.support import DECIDING, verdict


@pytest.mark.slow
def test_a_fourth_stratum_guards_and_runs_without_it_still_compare(demo, monkeypatch):
    weak, good = (demo.evaluation(scorer=demo.planted(skill)) for skill in (1, 2.5))
    guard = Stratum(name="s_orbitrap", fitting="orbitrap_fitting", fitting_text="only there.")
    monkeypatch.setitem(vars(PROTOCOL), "strata", (*PROTOCOL.strata, guard))
    selector = "+strata.s_orbitrap={instrument: orbitrap}"
    truths = demo.inputs(selector).split.molecules.set_index("molecule_id")

    def lifted(query, candidates, lift):
        molecule = truths.loc[plain_id(query.molecule_id)]
        return (candidates.keys == molecule.key) * lift * (molecule.stratum == guard.name)

    before, after = (
        demo.evaluation(selector, "pretrained=false", f"+scorer.lift={lift}", scorer=lifted)
        for lift in (0, 1)
    )
    assert verdict(before, after).reasons == ["orbitrap_fitting"]
    assert verdict(after, before).reasons == ["regression"]
    assert verdict(weak, good).accepted


def test_a_new_cause_rejects_and_explains_itself(small_demo, monkeypatch):
    cause = Cause("simulated", "it ran on the small_demo.", lambda pair: pair.candidate.info.simulated)
    monkeypatch.setattr(run_faults, "FAULTS", [*run_faults.FAULTS, cause])
    assert verdict(small_demo.evaluation(scorer="chance"), small_demo.evaluation()).causes[-1] is cause


def test_a_new_metric_is_stored_and_summarised(demo, monkeypatch):
    older = demo.evaluation(scorer="chance")
    added = (
        *ranks.METRICS,
        ranks.Metric("rivals", "rivals", "rivals", lambda better, tied: better + tied - 1),
    )
    for module in ("outcomes", "summary"):
        monkeypatch.setattr(f"casmi_mlflow.evaluation.validation.{module}.METRICS", added)
    chance = demo.deciding_only(scorer="chance")
    assert summarise(chance).strata[DECIDING]["rivals"] == pytest.approx(
        np.mean(chance.molecules.candidates - 1)
    )
    assert "rivals" not in summarise(older).strata[DECIDING]


def test_every_section_of_the_config_says_what_it_affects():
    assert set(Config.model_fields) <= set(EFFECTS)
