"""Changes whose worth is known from other laboratories' spectra, judged on the example."""

import numpy as np
import pytest

from casmi_mlflow.config.composition import configure
from casmi_mlflow.scorers.framework.building import build
from casmi_mlflow.scorers.fusion import Fusion
from tests.support import verdict

RULES = ["rule=strata", "rule=deployment"]


def built_in(name):
    return build(configure([f"scorer={name}"]).config.scorer, None)


def test_the_known_standard_prior_is_rejected_by_both_rules(example):
    standards = frozenset(example.prepared.split.library.structures.key)

    def is_a_standard(_query, candidates):
        return np.array([key in standards for key in candidates.keys])

    parts = {"analog": built_in("analog"), "prior": is_a_standard}
    with_prior = example.evaluation(scorer=Fusion(parts, {"analog": 1, "prior": 0.25}, "zscores"))
    for rule in RULES:
        found = verdict(example.evaluation(), with_prior, rule)
        assert found.conditions[0].holds and "pool_fitting" in found.reasons


@pytest.mark.parametrize("rule", RULES)
def test_analog_to_fusion_is_accepted(example, rule):
    assert verdict(example.evaluation(), example.evaluation(scorer="fusion"), rule).accepted


def test_adding_library_hits_to_fragments_is_accepted_by_deployment(example):
    with_hits = example.evaluation("scorer=fusion", "scorer@scorer.parts.first=library")
    assert verdict(example.evaluation(scorer="fragments"), with_hits, "rule=deployment").accepted


def test_fusion_to_ranker_is_accepted_by_deployment(example):
    ranker = example.evaluation("scorer.lists={folds:2,known_folds:1,size:150}", scorer="ranker")
    assert verdict(example.evaluation(scorer="fusion"), ranker, "rule=deployment").accepted
