import numpy as np
import pandas as pd
import pytest
import scipy.stats

from casmi_mlflow import CasmiError
from casmi_mlflow.chem.cleavage import fragments
from casmi_mlflow.scorers.contract import Scorer
from casmi_mlflow.scorers.fusion import Fusion
from casmi_mlflow.scorers.tie_break import TieBreak
from tests.support import DECIDING

PARTS = {"a": Scorer(), "b": Scorer()}
SCORES = np.array([[3.0, 1.0, 1.0, 0.0], [0.0, 50.0, 10.0, 90.0]])


@pytest.mark.parametrize(
    ("mode", "scaled"),
    [
        ("scores", lambda row: row),
        ("zscores", scipy.stats.zscore),
        ("ranks", lambda row: (scipy.stats.rankdata(row) - 0.5) / 4),
    ],
)
def test_fusion_is_a_weighted_sum(mode, scaled):
    fused = Fusion(PARTS, {"a": 1, "b": 0.5}, mode).combine(SCORES)
    assert fused == pytest.approx(scaled(SCORES[0]) + 0.5 * scaled(SCORES[1]))


def test_a_tie_break_orders_only_ties():
    assert np.argsort(-TieBreak(*PARTS.values()).combine(SCORES)).tolist() == [0, 1, 2, 3]


def test_a_ring_needs_two_breaks():
    mass, breaks, _ = fragments("C1CCC1O")
    assert sorted(set(mass[breaks == 1].round())) == [17, 55]
    assert {14, 28, 44, 58} <= set(mass[breaks == 2].round())


def test_a_formula_prior_reorders_and_never_filters(demo, tmp_path):
    molecules = demo.bench.split.molecules
    wide = ["scorer=formula_prior", f"scorer.path={tmp_path}/f.csv", "scorer.kind=prior", "pool.ppm=100"]
    molecules[["molecule_id", "formula"]].to_csv(tmp_path / "f.csv", index=False)
    right = demo.evaluation(*wide).of(DECIDING)
    assert (right.formula_first == 1).all() and right.rr.mean() > right.blind_rr_chance.mean()
    pd.DataFrame({"molecule_id": molecules.molecule_id, "formula": "CH4"}).to_csv(tmp_path / "f.csv")
    wrong = demo.evaluation(*wide).of(DECIDING)
    assert wrong.rr.equals(wrong.blind_rr_chance)


def test_a_part_that_reads_hidden_columns_is_refused(demo):
    with pytest.raises(CasmiError, match="only run on its own"):
        demo.evaluation("scorer=tie_break", "scorer@scorer.prior=provenance")
