import numpy as np
import pandas as pd
import pytest
import scipy.stats

from casmi_mlflow import CasmiError
from casmi_mlflow.chem.cleavage import fragments
from casmi_mlflow.scorers.framework.contract import Scorer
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
    random = np.random.default_rng(0)
    for _ in range(100):
        base, prior = random.choice([-np.inf, 0, 1, 1 + 1e-15, 7], 12), random.integers(0, 3, 12)
        broken, pairs = (
            TieBreak(*PARTS.values()).combine(np.array([base, prior])),
            list(zip(base, prior, strict=True)),
        )
        assert scipy.stats.rankdata(broken, "dense").tolist() == [
            sorted(set(pairs)).index(p) + 1 for p in pairs
        ]
        assert broken[base >= 0] == pytest.approx(base[base >= 0], abs=1e-7)


def test_a_ring_needs_two_breaks():
    mass, breaks, _ = fragments("C1CCC1O")
    assert sorted(set(mass[breaks == 1].round())) == [17, 55]
    assert {14, 28, 44, 58} <= set(mass[breaks == 2].round())


def test_a_formula_prior_reorders_and_never_filters(demo, tmp_path):
    molecules = demo.prepared.split.molecules
    wide = ["scorer=formula_prior", f"scorer.path={tmp_path}/f.csv", "scorer.kind=prior", "pool.ppm=100"]
    molecules[["molecule_id", "formula"]].to_csv(tmp_path / "f.csv", index=False)
    right = demo.deciding_only(*wide).of(DECIDING)
    assert (right.formula_first == 1).all() and right.rr.mean() > right.blind_rr_chance.mean()
    pd.DataFrame({"molecule_id": molecules.molecule_id, "formula": "CH4"}).to_csv(tmp_path / "f.csv")
    wrong = demo.deciding_only(*wide).of(DECIDING)
    assert wrong.rr.equals(wrong.blind_rr_chance)


def test_a_part_that_reads_hidden_columns_is_refused(demo):
    with pytest.raises(CasmiError, match="only run on its own"):
        demo.evaluation("scorer=tie_break", "scorer@scorer.prior=provenance")
