"""Once a parameter has been swept, no way of holding or storing it hides that."""

import json
import sqlite3
from contextlib import closing

import pytest

from casmi_mlflow import CasmiError, compare
from casmi_mlflow.evaluation.value import Swept, deciding_digest
from casmi_mlflow.runtime.settings import with_values
from casmi_mlflow.scorers.framework.building import describe
from casmi_mlflow.scorers.framework.identity import parameters
from casmi_mlflow.tracking.runs.recorder import Recorder
from casmi_mlflow.tracking.runs.sweeps import SWEPT, join_sweep, sweeps_on
from casmi_mlflow.tracking.store import open_store

WEIGHTS = [
    Swept(
        owner="casmi_mlflow.scorers.fusion.Fusion",
        name=f"weights.w{i}",
        path=f"scorer.weights.w{i}",
        before=1,
    )
    for i in range(60)
]


class Inner:
    def __init__(self):
        self.power = 2

    def score(self, query, candidates):
        return candidates.masses


class Outer(Inner):
    def __init__(self, parts):
        self.parts = parts


@pytest.mark.parametrize(
    "parts", [[Inner()], (len, Inner()), {"a": Inner()}, [(0.5, Inner())], {"a": [Inner()]}]
)
def test_a_scorer_is_seen_in_any_container_of_an_object(parts):
    owned = [p for p in parameters(describe(Outer(parts))) if p.owner.endswith("Inner")]
    assert [(p.name, p.value) for p in owned] == [("power", 2)]


def test_a_scorer_is_seen_and_set_in_a_list_of_a_config():
    tree = {"_target_": "Outer", "parts": [[{"_target_": "Inner", "power": 2}]], "sizes": [1, 2]}
    inner, sizes = parameters(tree)
    assert (inner.owner, inner.path, sizes.value) == ("Inner", "scorer.parts.0.0.power", [1, 2])
    assert with_values({"scorer": tree}, {inner.path: 5})["scorer"]["parts"][0][0]["power"] == 5


def began_sweep(demo, searched):
    recorder = Recorder.start(open_store(), "evaluation")
    join_sweep(recorder, "key", searched, deciding_digest(demo.prepared.split.molecules))
    return recorder


def test_a_sweep_of_more_parameters_than_a_tag_holds_is_read_whole(small_demo, project):
    store, later = began_sweep(small_demo, WEIGHTS).store, small_demo.evaluation(scorer="chance")
    (sweep,) = sweeps_on(store, later.molecules, started=2**62)
    assert sweep.searched == WEIGHTS


def test_a_list_that_the_first_release_cut_off_gives_what_is_left_of_it(small_demo, project):
    recorder = began_sweep(small_demo, WEIGHTS)
    recorder.tags({SWEPT: json.dumps([weight.to_json() for weight in WEIGHTS])})
    (sweep,) = sweeps_on(recorder.store, small_demo.evaluation(scorer="chance").molecules, started=2**62)
    assert 30 < len(sweep.searched) < 60 and sweep.searched == WEIGHTS[: len(sweep.searched)]


def test_the_guard_and_latest_hold_in_a_store_of_over_1000_experiments(small_demo, project):
    planted = describe(small_demo.planted())["_target_"]
    began_sweep(small_demo, [Swept(owner=planted, name="seed", path="scorer.seed", before=7)])
    small_demo.run(scorer=small_demo.planted())
    with closing(sqlite3.connect("mlflow.db")) as db, db:
        db.executemany(
            "INSERT INTO experiments (name, lifecycle_stage, creation_time) VALUES (?, 'active', ?)",
            [(f"later {i}", 2**50) for i in range(1001)],
        )
    with pytest.raises(CasmiError, match=r"scorer\.seed from 7 to 0 after a sweep"):
        compare("latest", "latest")
