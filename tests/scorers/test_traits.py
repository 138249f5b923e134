"""What a scorer says about itself, and which of its attributes are parameters."""

from dataclasses import fields

import pytest

from casmi_mlflow import Scorer, Traits, make_scorer
from casmi_mlflow.scorers.blind import Swapped
from casmi_mlflow.scorers.framework.answering import as_answerer
from casmi_mlflow.scorers.framework.building import build, describe
from casmi_mlflow.scorers.framework.identity import parameters
from casmi_mlflow.scorers.fusion import Fusion

UNUSUAL = Traits(True, True, True, True, 7, False, False, {"swapped": "real"}, ["a warning"])


class Duck:
    def score(self, query, candidates):
        return candidates.masses


class Declared(Duck, Scorer):
    traits = UNUSUAL


def test_the_sample_differs_from_the_default_in_every_trait():
    assert all(getattr(UNUSUAL, each.name) != getattr(Traits(), each.name) for each in fields(Traits))


@pytest.mark.parametrize(
    "wrap", [lambda one: one, Swapped, lambda one: Fusion({"a": one}, {"a": 1}, "ranks")]
)
def test_no_wrapper_loses_a_trait_however_it_was_stated(wrap):
    as_attributes, as_record = (type("Own", (Duck,), own) for own in (vars(UNUSUAL), {"traits": UNUSUAL}))
    released_way = type("Own", (Duck, Scorer), vars(UNUSUAL))
    for scorer in (Declared, as_attributes, as_record, released_way):
        assert as_answerer(wrap(scorer())).traits == UNUSUAL
    assert Declared.pretrained and not Declared().swappable


class Deriving(Duck):
    def __init__(self, power=2):
        self.power, self.squared = power, power**2


def test_the_parameters_are_the_constructors_and_what_derives_from_them_follows():
    config = describe(Deriving())
    assert [parameter.name for parameter in parameters(config)] == ["power"]
    assert build(config | {"power": 3}, Deriving()).squared == 9


def test_a_fusion_given_as_an_object_shows_the_sweep_guard_what_its_config_would():
    fusion = make_scorer("fusion", weights={"second": 0.7}, parts={"first": {"power": 5}})
    seen = {(p.owner.rpartition(".")[2], p.name): p.value for p in parameters(describe(fusion))}
    assert (seen["Fusion", "weights.second"], seen["Analog", "power"]) == (0.7, 5)
