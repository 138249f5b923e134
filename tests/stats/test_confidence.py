"""The estimate's statistics, against scikit-learn and planted truths."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from casmi_mlflow.stats.confidence import (
    FEATURES,
    Confidence,
    Logistic,
    list_features,
    reliability,
    scenario_weights,
)
from casmi_mlflow.stats.mixture import Shares

SHARES = Shares(known=0.15, novel=0.45, unlisted=0.4)


def planted(count, shift=0.0, seed=0):
    random = np.random.default_rng(seed)
    table = pd.DataFrame(random.normal(size=(count, len(FEATURES))) * 3 + 1, columns=FEATURES).round(1)
    chance = 1 / (1 + np.exp(-(table.top_z / 2 - table.log_ties / 3 + shift)))
    scenarios = np.resize(["known", "unlisted", "novel", "unlisted"], count)  # each list is asked twice
    return table.assign(
        right=(random.random(count) < chance) * 1.0, scenario=scenarios, molecule_id=range(count)
    )


def test_the_fit_and_its_auroc_are_scikit_learns():
    table = planted(400)
    features, weights = table[list(FEATURES)], scenario_weights(table, SHARES)
    scaled = (features - features.mean()) / features.std(ddof=0)
    theirs = LogisticRegression(C=1, tol=1e-10).fit(scaled, table.right, weights).predict_proba(scaled)[:, 1]
    ours = Logistic.fitted(table, SHARES).chances(table)
    assert ours == pytest.approx(theirs, abs=1e-5)
    coarse = ours.round(1)
    assert reliability(coarse, table.right.to_numpy(), weights)["auroc"] == pytest.approx(
        roc_auc_score(table.right, coarse, sample_weight=weights)
    )
    assert weights[table.scenario == "known"].sum() / len(table) == pytest.approx(0.15)


def test_standards_show_a_planted_shift_and_the_update_lessens_it():
    confidence, later = Confidence.fitted(planted(3000), SHARES), planted(3000, -2, seed=1)
    alike, shifted = (planted(100, shift, seed=2).assign(scenario="novel") for shift in (0, -2))
    gaps = [
        (own["estimated"] - own["observed"]) / own["se"] for own in map(confidence.against, (alike, shifted))
    ]
    assert abs(gaps[0]) < 2 < gaps[1]
    before, after = (
        reliability(own.assumed.chances(later), later.right.to_numpy(), np.ones(len(later)))[
            "calibration_error"
        ]
        for own in (confidence, confidence.updated(shifted))
    )
    assert after < before / 2


def test_a_lists_features_have_closed_forms_and_are_always_finite():
    assert list(list_features(np.array([3.0, 3, 0, -np.inf]), 0.5).values()) == pytest.approx(
        [np.log(4), 0, np.log(2), 1, 0, 0.5]
    )
    for scores in ([5.0], [1.0, 1], [-np.inf, -np.inf], [1, -np.inf]):
        assert np.isfinite(list(list_features(np.array(scores), 0).values())).all()


def test_a_list_that_is_empty_without_its_truth_makes_no_other_list_more_often_unlisted():
    # Ten lists, of which five have one candidate.
    guesses = pd.DataFrame({"scenario": ["novel"] * 10 + ["unlisted"] * 5})
    weights = scenario_weights(guesses, Shares(known=0, novel=0.6, unlisted=0.4))
    assert weights[-1] / weights[0] == pytest.approx(0.4 / 0.6)
