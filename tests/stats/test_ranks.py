from itertools import permutations, product

import numpy as np
import pytest

from casmi_mlflow.diagnostics.assessment import risk_coverage
from casmi_mlflow.stats.ranks import hit, keeps_strict_order, place, reciprocal_rank


def test_ties_score_their_mean_over_every_order():
    random = np.random.default_rng(0)
    for _ in range(40):
        scores = random.integers(0, 3, 5).astype(float)
        ranks = np.array(
            [sorted(order, key=lambda i: -scores[i]).index(0) + 1 for order in permutations(range(5))]
        )
        better, tied = map(np.array, place(scores, 0))
        assert reciprocal_rank(better, tied) == pytest.approx((1 / ranks).mean())
        assert hit(better, tied, 2) == pytest.approx((ranks <= 2).mean())


def test_ranks_past_25_and_absent_truths_score_nothing():
    better, tied = np.array([24, 25, 23, 0]), np.array([1, 1, 4, 0])
    assert reciprocal_rank(better, tied) == pytest.approx([1 / 25, 0, (1 / 24 + 1 / 25) / 4, 0])
    assert hit(better, tied, 25).tolist() == [1, 0, 0.5, 0]


def test_strict_order_agrees_with_checking_every_pair():
    random, found = np.random.default_rng(1), set()
    for _ in range(300):
        before, after = random.integers(0, 3, (2, 4))
        expected = all(after[i] > after[j] for i, j in product(range(4), repeat=2) if before[i] > before[j])
        found.add(expected)
        assert keeps_strict_order(before, after) == expected
    assert found == {True, False}


def test_risk_coverage_shares_errors_among_equal_margins():
    risk = risk_coverage(np.array([1.0, 3.0, 1.0, 0.0]), np.array([0.0, 1.0, 1.0, 0.0]))
    assert risk == pytest.approx([0, 0.5 / 2, 1 / 3, 2 / 4])
