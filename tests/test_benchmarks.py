import pandas as pd
import pytest

from benchmarks.__main__ import _COMMAND_STEPS, _targets
from benchmarks.backtest import hidden_gain
from benchmarks.fragments_peer import plain_scores
from casmi_mlflow import make_scorer


def commands(gigabytes):
    return {"commands": {str(gigabytes): {"seconds": 1, "gigabytes": gigabytes}}}


PIPELINE = {"full": commands(5), "tenth": commands(1)}


def test_nothing_measured_meets_no_target():
    assert {(row[2], row[4]) for row in _targets({})} == {("unknown", None)}


@pytest.mark.parametrize(
    ("results", "met"),
    [
        ({"other_commands": commands(5)}, None),
        ({"other_commands": commands(7)}, False),
        ({step: commands(5) for step in _COMMAND_STEPS} | {"pipeline": PIPELINE}, True),
    ],
)
def test_the_memory_target_needs_every_command(results, met):
    assert list(_targets(results))[-1][4] is met


def test_the_hidden_gain_weights_known_and_novel_molecules_by_their_shares_and_not_their_counts():
    known = pd.Index([True, True, False, False], name="known")
    before, after = pd.Series(0.0, known), pd.Series([1.0, 0.6, 0.0, 0.2], known)
    gain, se = hidden_gain(before, after)
    assert gain == pytest.approx(0.25 * 0.8 + 0.75 * 0.1)
    assert se == pytest.approx(((0.25 * 0.2) ** 2 + (0.75 * 0.1) ** 2) ** 0.5)


def test_fragments_scores_as_a_plain_loop_does(example):
    task, scorer = example.inputs().prepared().questions("s_np"), make_scorer("fragments")
    for query in task.queries()[:60]:
        candidates = task.candidates.take(task.pool.members[query.molecule_id])
        assert scorer.score(query, candidates) == pytest.approx(
            plain_scores(scorer, query, candidates), abs=1e-12
        )
