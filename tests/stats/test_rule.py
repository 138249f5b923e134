import numpy as np
import pandas as pd
import pytest

from casmi_mlflow.config.composition import configure
from casmi_mlflow.stats.bootstrap import BootstrapSettings, Estimate
from casmi_mlflow.stats.cells import judge_bias, merged_cells
from casmi_mlflow.stats.mixture import ScenarioMeans, Shares
from casmi_mlflow.stats.outcome import outcome_of, reasons_against
from casmi_mlflow.stats.rule import Evidence, PeerChanges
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
    assert reasons_against(Evidence(strata, {"chance": d(0)}, None), RULE) == reasons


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
    assert reasons_against(evidence, RULE) == reasons


def scenario_changes(known, novel):
    """Changes that are the same for every molecule, and so have no noise."""
    table = pd.DataFrame({"known": [known] * 4, "novel": novel, "unlisted": 0.0})
    return {
        "scenarios": ScenarioMeans.of(table, SETTINGS.counts("s", 4), 0.95),
        "shares": Shares(known=15, novel=45, unlisted=40),
    }


@pytest.mark.parametrize(("known", "reasons"), [(-0.299, []), (-0.3, []), (-0.301, ["harms_known"])])
def test_known_may_lose_what_novel_gains_when_both_are_weighted_by_their_shares(known, reasons):
    """0.15 x 0.3 = 0.45 x 0.1."""
    evidence = Evidence(dict.fromkeys(STRATA, d(0.1)), {}, None, **scenario_changes(known, 0.1))
    assert reasons_against(evidence, RULE) == reasons


@pytest.mark.parametrize("rule", ["strata", "deployment"])
@pytest.mark.parametrize(
    ("among_peers", "stand_in", "reasons"),
    [
        (0.025, 0.1, []),
        (0.0249, 0.1, ["selection_fitting"]),
        (0, 0.02, []),
        (0, 0.0201, ["selection_fitting"]),
    ],
)
def test_a_quarter_of_a_gain_must_remain_among_peers_that_gain_themselves(
    rule, among_peers, stand_in, reasons
):
    peers = PeerChanges(100, whole=d(0.1), among_peers=d(among_peers), stand_in=d(stand_in))
    evidence = Evidence(dict.fromkeys(STRATA, d(0.1)), {}, None, peers=peers, **scenario_changes(0.1, 0.1))
    assert reasons_against(evidence, configure([f"rule={rule}"]).config.rule) == reasons


@pytest.mark.parametrize(
    ("guard", "deciding", "known", "outcome", "is_no_worse"),
    [
        (d(0.03), d(0.03), 0, "better", True),
        (d(0), d(0.001), 0, "no_worse", True),
        (d(-0.01), d(0.03), 0, "no_worse", True),
        (d(0), d(0.01, 0.02), 0, "undecided", False),
        (d(0), d(-0.001), 0, "no_gain", False),
        (d(0), d(-0.04, 0.025), 0, "no_gain", False),
        (d(0), d(-0.04), 0, "worse", False),
        (d(-0.021), d(0.03), 0, "worse", False),
        (d(0), d(0, 0), -0.079, "worse", True),
        (d(0), d(0, 0), -0.081, "worse", False),
    ],
)
def test_the_table_of_outcomes_and_the_bounds_of_no_worse(guard, deciding, known, outcome, is_no_worse):
    """`known` is a quarter of the mean of `known` and `novel`, so it may lose 0.08."""
    strata = dict(zip(STRATA, (guard, guard, deciding), strict=True))
    evidence = Evidence(strata, {}, None, **scenario_changes(known, 0.0))
    assert outcome_of(evidence, RULE, reasons_against(evidence, RULE), are_valid=True) == outcome
    assert (not reasons_against(evidence, configure(["rule=no_worse"]).config.rule)) == is_no_worse


@pytest.mark.parametrize(
    ("stand_in", "are_valid", "outcome"),
    [(0.07, True, "undecided"), (0.07, False, "not_trusted"), (0.08, True, "not_trusted")],
)
def test_a_gain_with_a_quarter_beyond_selection_is_undecided(stand_in, are_valid, outcome):
    peers = PeerChanges(100, whole=d(0.1), among_peers=d(0), stand_in=d(stand_in))
    evidence = Evidence(dict.fromkeys(STRATA, d(0.1)), {}, None, peers=peers)
    assert outcome_of(evidence, RULE, reasons_against(evidence, RULE), are_valid) == outcome


def change(random, size, gain=0.0):
    """A third of the molecules change rank; with no gain, as often for the worse."""
    before, after = 1 / random.geometric(0.35, (2, size))
    return np.where(random.random(size) < gain, 1 - before, (after - before) * (random.random(size) < 1 / 3))


@pytest.fixture(scope="module")
def useless():
    """3,000 changes with no gain: each molecule's difference, and each stratum's estimate."""
    random = np.random.default_rng(0)
    changes = [{name: change(random, 250) for name in STRATA} for _ in range(3000)]
    return [(deltas, {name: SETTINGS.mean(deltas[name], name) for name in STRATA}) for deltas in changes]


@pytest.mark.parametrize("still", [(), STRATA[:2]], ids=["guards move", "guards are still"])
def test_at_most_3_percent_of_useless_changes_are_accepted(useless, still):
    unmoved = dict.fromkeys(still, d(0, 0))
    accepted = sum(not reasons_against(Evidence(strata | unmoved, {}, None), RULE) for _, strata in useless)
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


@pytest.mark.slow
def test_each_rule_accepts_at_most_3_percent_of_changes_that_are_useless_in_every_scenario(useless):
    rules = [configure([f"rule={name}"]).config.rule for name in ("strata", "deployment")]
    random, accepted = np.random.default_rng(5), np.zeros(len(rules))
    counts = np.concatenate([SETTINGS.counts(name, 250) for name in STRATA[1:]])
    for deltas, strata in useless[:2000]:
        novel = np.concatenate([deltas[name] for name in STRATA[1:]])
        # A molecule's changes go together, and half of the molecules keep a spectrum.
        known = np.where(np.arange(500) % 2, (novel + change(random, 500)) / 2, np.nan)
        scenarios = pd.DataFrame({"known": known, "novel": novel, "unlisted": 0.0})
        evidence = Evidence(
            strata,
            {},
            None,
            scenarios=ScenarioMeans.of(scenarios, counts, 0.95),
            shares=Shares(known=15, novel=45, unlisted=40),
        )
        accepted += [not reasons_against(evidence, rule) for rule in rules]
    assert accepted.min() > 0 and accepted.max() <= 0.03 * 2000


@pytest.mark.parametrize(
    ("control", "reasons"), [(d(0.019), []), (d(0.03, 0.02), []), (d(0.03), ["pool_fitting"])]
)
def test_no_worse_is_refused_where_a_blind_gain_hides_a_loss(control, reasons):
    evidence = Evidence(dict.fromkeys(STRATA, d(0, 0.001)), {"chance": control}, None)
    assert reasons_against(evidence, configure(["rule=no_worse"]).config.rule) == reasons
