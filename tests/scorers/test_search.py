import numpy as np
import pytest
import scipy.stats

from casmi_mlflow.data.spectra import Peaks
from casmi_mlflow.scorers.search import Index, References, SearchSettings
from tests.support import DECIDING, mrr


def weights(intensity, similarity):
    share = intensity / intensity.sum()
    if similarity == "cosine":
        return np.sqrt(share)
    share = share ** min(0.25 + 0.25 * scipy.stats.entropy(share), 1)
    return share / share.sum()


def textbook(a, b, similarity):
    """Of two weight vectors on one grid: the cosine, or the entropy similarity of Li et al. 2021."""
    entropy = scipy.stats.entropy
    return a @ b if similarity == "cosine" else 1 - (2 * entropy(a + b) - entropy(a) - entropy(b)) / np.log(4)


@pytest.mark.parametrize("similarity", ["entropy", "cosine"])
def test_searches_agree_with_the_definitions(similarity):
    random, size = np.random.default_rng(0), 40
    settings = SearchSettings(similarity=similarity, tolerance=0.01, noise=0, max_peaks=48, merge=False)
    nominal = [np.sort(random.choice(np.arange(50, 80), 8, replace=False)) for _ in range(size)]
    heights, precursors = list(random.uniform(0.05, 1, (size, 8))), random.integers(100, 106, size)
    grid = np.zeros((size, 130))
    for row, at, height in zip(grid, nominal, heights, strict=True):
        row[at] = weights(height, similarity)
    raw = Peaks.of([at + random.uniform(-0.004, 0.004, 8) for at in nominal], heights)
    peaks = settings.condense(raw, precursors.astype(float), np.arange(size + 1))
    direct = np.array([textbook(grid[0], row, similarity) for row in grid])
    assert settings.similarities(peaks[0], peaks, np.arange(size)) == pytest.approx(direct, abs=1e-5)

    index = Index(
        References(peaks, precursors.astype(float), np.ones(size, bool), np.arange(size)), True, settings
    )
    found, unshifted, shifted = index.search(*peaks[0], float(precursors[0]), size)
    assert unshifted == pytest.approx(direct[found], abs=1e-5)
    for reference, total in zip(found, unshifted + shifted, strict=True):
        moved, shift = grid[reference].copy(), precursors[0] - precursors[reference]
        for at in nominal[
            reference
        ]:  # a peak moves if that pairs it with a query peak, and neither was paired
            if not grid[0, at] and grid[0, at + shift] and not grid[reference, at + shift]:
                moved[at + shift], moved[at] = moved[at], 0
        assert total == pytest.approx(textbook(grid[0], moved, similarity), abs=1e-5)
    assert set(index.search(*peaks[0], float(precursors[0]), 5)[0]) >= set(np.argsort(-direct)[:5])


@pytest.mark.parametrize("scorer", ["analog", "fragments", "fusion"])
def test_spectrum_scorers_beat_the_blind_baselines(demo, scorer):
    found = demo.evaluation(scorer=scorer)
    assert mrr(found) > max(rr.mean() for rr in found.blind(DECIDING).values())
    assert found.info.batch_check.status == "passed"


@pytest.mark.parametrize("similarity", ["entropy", "cosine"])
def test_library_search_wins_only_through_a_leak(demo, similarity):
    settings = ["scorer=library", f"scorer.search.similarity={similarity}"]
    clean = demo.deciding_only(*settings)
    assert mrr(clean) <= clean.blind(DECIDING)["chance"].mean()
    assert mrr(demo.deciding_only(*settings, "purge.rung=library")) > 0.6
