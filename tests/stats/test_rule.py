import numpy as np
import pandas as pd
import pytest

from casmi_mlflow.config import configure
from casmi_mlflow.stats.bootstrap import BootstrapSettings, Estimate, mean_estimate
from casmi_mlflow.stats.cells import judge_bias, merged_cells
from casmi_mlflow.stats.mixture import ScenarioMeans, Shares
from casmi_mlflow.stats.rule import Evidence, decide
from tests.support import STRATA

RULE = configure([]).config.rule
SETTINGS = BootstrapSettings(resamples=1000, seed=0, confidence=0.95, small_cell=10)


def d(value, se=0.01):
    return Estimate(value, se, value - 2 * se, value + 2 * se)


@pytest.mark.parametrize(
    ("s_tims", "s_np", "s_np_tims", "reasons"),
    [
        (0.03, 0.03, 0.03, []),
        (0, 0, 0.021, []),
        (0, 0, 0.02, ["noise"]),
        (0.03, 0.01, 0.01, ["instrument_fitting"]),
        (0.01, 0.03, -0.01, ["chemistry_fitting"]),
        (0.03, 0.03, 0.01, ["noise"]),
        (-0.03, 0.03, 0.03, ["regression"]),
        (0.03, -0.03, 0, ["regression", "instrument_fitting"]),
        (0.03, -0.001, 0.03, ["guard_inconclusive"]),
        (-0.03, -0.001, 0.03, ["regression", "guard_inconclusive"]),
    ],
)
def test_the_table_of_causes(s_tims, s_np, s_np_tims, reasons):
    strata = dict(zip(STRATA, map(d, (s_tims, s_np, s_np_tims)), strict=True))
    assert decide(Evidence(strata, {"chance": d(0)}, None), RULE)[1] == reasons


@pytest.mark.parametrize(
    ("blind", "beyond", "tie_break", "reasons"),
    [
        ({"chance": 0.019}, 0.1, False, []),
        ({"chance": 0.021}, 0.1, False, ["pool_fitting"]),
        ({"swapped": 0.03}, 0.07, False, []),
        ({"swapped": 0.09}, 0.01, False, ["pool_fitting"]),
        ({"swapped": 0.09}, 0.01, True, []),
    ],
)
def test_the_blind_condition(blind, beyond, tie_break, reasons):
    moved = {name: d(value) for name, value in blind.items()}
    evidence = Evidence(dict.fromkeys(STRATA, d(0.1)), moved, d(beyond), tie_break=tie_break)
    assert decide(evidence, RULE)[1] == reasons


def change(random, size, gain=0.0):
    """A third of the molecules change rank; with no gain, as often for the worse."""
    before, after = 1 / random.geometric(0.35, (2, size))
    return np.where(random.random(size) < gain, 1 - before, (after - before) * (random.random(size) < 1 / 3))


@pytest.mark.parametrize("guards_move", [True, False])
def test_at_most_3_percent_of_useless_changes_are_accepted(guards_move):
    random, accepted = np.random.default_rng(0), 0
    for _ in range(3000):
        deltas = {name: change(random, 250) * (guards_move or name == "s_np_tims") for name in STRATA}
        strata = {name: mean_estimate(delta, name, SETTINGS) for name, delta in deltas.items()}
        accepted += not decide(Evidence(strata, {}, None), RULE)[1]
    assert 0 < accepted <= 0.03 * 3000


@pytest.fixture(scope="module")
def cells():
    random = np.random.default_rng(1)
    axes = {
        "superclass": random.choice(list("ABCD"), 250),
        "adduct": random.choice(["[M+H]+", "[M-H]-"], 250, p=[0.75, 0.25]),
        "energies": random.choice(["single", "merged"], 250, p=[0.75, 0.25]),
        "tercile": random.choice(["light", "middle", "heavy"], 250),
    }
    return pd.DataFrame({"molecule": np.arange(250), "share": 1.0, **axes})


def test_merged_cells_all_reach_the_minimum(cells):
    sizes = merged_cells(cells, 10).value_counts()
    assert sizes.min() >= 10 and sizes.sum() == 250 and len(sizes) > 8


def test_a_uniform_gain_is_rarely_called_concentrated(cells):
    random, quick = np.random.default_rng(2), RULE.bias.model_copy(update={"permutations": 300})
    found = [
        judge_bias(cells, np.full(250, 1 / 250), change(random, 250, 0.05), quick, i).verdict
        for i in range(300)
    ]
    assert found.count("concentrated") <= 0.05 * 300
    assert found.count("believable") > 50


@pytest.mark.parametrize("noise", [0, 0.3])
def test_a_gain_in_one_cell_is_named(cells, noise):
    names = merged_cells(cells, 10)
    chosen = names.value_counts().index[0]
    delta = 0.5 * (names == chosen).to_numpy() + noise * change(np.random.default_rng(4), 250)
    found = judge_bias(cells, np.full(250, 1 / 250), delta, RULE.bias, 0)
    assert (found.verdict, found.cell) == ("concentrated", chosen)


@pytest.mark.parametrize("rule", ["strata", "deployment"])
def test_each_rule_accepts_at_most_3_percent_of_changes_that_are_useless_in_every_scenario(rule):
    random, accepted, settings = np.random.default_rng(5), 0, configure([f"rule={rule}"]).config.rule
    counts = np.concatenate([SETTINGS.counts(name, 250) for name in STRATA[1:]])
    for _ in range(2000):
        deltas = {name: change(random, 250) for name in STRATA}
        novel = np.concatenate([deltas[name] for name in STRATA[1:]])
        # A molecule's changes go together, and half of the molecules keep a spectrum.
        known = np.where(np.arange(500) % 2, (novel + change(random, 500)) / 2, np.nan)
        scenarios = pd.DataFrame({"known": known, "novel": novel, "unlisted": 0.0})
        evidence = Evidence(
            {name: mean_estimate(delta, name, SETTINGS) for name, delta in deltas.items()},
            {},
            None,
            scenarios=ScenarioMeans.of(scenarios, counts, 0.95),
            shares=Shares(known=15, novel=45, unlisted=40),
        )
        accepted += not decide(evidence, settings)[1]
    assert 0 < accepted <= 0.03 * 2000
