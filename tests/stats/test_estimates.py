import numpy as np
import pandas as pd
import pytest
import scipy.stats

from casmi_mlflow.stats.bootstrap import BootstrapSettings, estimate
from casmi_mlflow.stats.casemix import Target, standardiser
from casmi_mlflow.stats.cells import cell_table

SETTINGS = BootstrapSettings(resamples=2000, seed=0, confidence=0.95, small_cell=10)
RANKS, CHANCES = np.array([1, 1 / 2, 1 / 3, 1 / 7, 0]), np.array([0.3, 0.15, 0.1, 0.2, 0.25])
TARGET = Target(
    adducts={"[M+H]+": 80, "[M-H]-": 20}, energies={"single": 3, "merged": 1}, classes={}, rare=10
)


def membership(size, **columns):
    plain = {"molecule": np.arange(size), "pathway": "", "superclass": "unclassified", "adduct": "[M+H]+"}
    return pd.DataFrame(plain | {"energies": "single", "tercile": "light", "share": 1.0} | columns)


def skewed(random, size):
    """Mixed unlike the target, with an MRR of exactly 0.51 under it."""
    negative, merged = random.random((2, size)) < [[0.6], [0.5]]
    cells = membership(
        size, adduct=np.where(negative, "[M-H]-", "[M+H]+"), energies=np.where(merged, "merged", "single")
    )
    return cells, 0.55 - 0.45 * negative + 0.2 * merged


def test_intervals_cover_about_95_percent():
    random, truth = np.random.default_rng(0), RANKS @ CHANCES
    found = [SETTINGS.mean(random.choice(RANKS, 250, p=CHANCES), "s") for _ in range(1000)]
    assert 0.93 <= np.mean([each.low <= truth <= each.high for each in found]) <= 0.97


def test_paired_standard_errors_agree_with_scipy():
    random = np.random.default_rng(1)
    before = random.choice(RANKS, 250, p=CHANCES)
    after = np.where(random.random(250) < 0.3, random.choice(RANKS, 250), before)
    ours = SETTINGS.model_copy(update={"resamples": 10_000}).mean(after - before, "s")
    theirs = scipy.stats.bootstrap(
        (before, after), lambda a, b, axis: (b - a).mean(axis), paired=True, method="percentile", rng=0
    )
    assert ours.se == pytest.approx(theirs.standard_error, rel=0.03)
    assert (ours.low, ours.high) == pytest.approx(theirs.confidence_interval, abs=0.002)


def test_a_molecule_counts_in_a_cell_by_its_share():
    cells = membership(3, molecule=[0, 0, 1], adduct=["[M+H]+", "[M-H]-", "[M+H]+"], share=[0.25, 0.75, 1])
    table = cell_table(cells, pd.DataFrame({"mrr": [1.0, 0.0]}), SETTINGS.counts("s", 2), 0.95, 10)
    adducts = table[table.level == "adduct"].set_index("adduct")
    assert adducts.loc["[M+H]+", ["weight", "mrr", "small"]].tolist() == [1.25, 0.2, True]
    assert np.isnan(adducts.mrr_low["[M-H]-"])
    assert table.groupby("level").weight.sum().tolist() == [2] * 7


def test_cell_intervals_agree_with_scipy():
    random = np.random.default_rng(2)
    cells, rr = skewed(random, 400)[0], random.choice(RANKS, 400)
    table = cell_table(cells, pd.DataFrame({"mrr": rr}), SETTINGS.counts("s", 400), 0.95, 10)
    for cell in table[table.level == "adduct"].itertuples():
        theirs = scipy.stats.bootstrap(
            (rr[cells.adduct == cell.adduct],), np.mean, method="percentile", rng=0
        )
        assert (cell.mrr_low, cell.mrr_high) == pytest.approx(theirs.confidence_interval, abs=0.006)


def test_standardisation_recovers_a_planted_value():
    cells, values = skewed(np.random.default_rng(3), 500)
    assert abs(values.mean() - 0.51) > 0.1
    assert standardiser(cells, TARGET).mean(values) == pytest.approx(0.51, abs=1e-6)


def test_standardised_intervals_cover_about_95_percent():
    random, covered = np.random.default_rng(4), []
    counts = SETTINGS.model_copy(update={"resamples": 500}).counts("s", 250)
    for _ in range(300):
        cells, chance = skewed(random, 250)
        rr, raked = (random.random(250) < chance).astype(float), standardiser(cells, TARGET)
        found = estimate(raked.mean(rr), raked.replicates(rr, counts), 0.95)
        covered.append(found.low <= 0.51 <= found.high)
    assert 0.91 <= np.mean(covered) <= 0.98


@pytest.mark.parametrize(("singles", "is_estimable"), [(5, False), (40, True)])
def test_a_few_molecules_cannot_stand_for_most_of_the_target(singles, is_estimable):
    raked = standardiser(
        membership(200, energies=["single"] * singles + ["merged"] * (200 - singles)), TARGET
    )
    assert raked.effective_size == pytest.approx(1 / (0.75**2 / singles + 0.25**2 / (200 - singles)))
    assert raked.is_estimable == is_estimable


def test_unknown_levels_stay_and_missing_ones_are_reported():
    cells = membership(100, energies=["unknown"] * 20 + ["single"] * 40 + ["merged"] * 40)
    raked = standardiser(cells, TARGET)
    assert raked.weights.reshape(5, 20).sum(axis=1) == pytest.approx([0.2, 0.3, 0.3, 0.1, 0.1])
    assert raked.uncovered == pytest.approx(0.2)  # the stratum has no [M-H]-
    assert raked.effective_size == pytest.approx(1 / (raked.weights**2).sum())


def test_rare_classes_are_pooled_into_their_pathway():
    names = ["Steroids"] * 40 + ["Diterpenoids"] * 6 + ["Monoterpenoids"] * 6
    shares = {"Terpenoids/Steroids": 1, "Terpenoids/Diterpenoids": 2, "Terpenoids/Monoterpenoids": 1}
    raked = standardiser(
        membership(52, pathway="Terpenoids", superclass=names), TARGET.model_copy(update={"classes": shares})
    )
    assert raked.weights[40:] == pytest.approx([0.75 / 12] * 12)
