import numpy as np
import pytest
import scipy.stats

import casmi_mlflow
from casmi_mlflow import CasmiError
from casmi_mlflow.scorers.framework.values import plain_id
from casmi_mlflow.scorers.tie_break import TieBreak
from casmi_mlflow.stats.cells import merged_cells
from tests.support import DECIDING, mrr, verdict


@pytest.fixture(scope="module")
def baseline(demo):
    return demo.evaluation(scorer=demo.planted(1))


@pytest.mark.parametrize(
    ("skill", "noise", "reasons"),
    [
        ((2.5, 2.5, 2.5), 1, []),
        ((1.01, 1.01, 1.01), 1, ["noise"]),
        ((2, 1, 1), 0, ["instrument_fitting"]),
        ((1, 2, 1), 0, ["chemistry_fitting"]),
        ((2, 0, 2), 0, ["regression"]),
        ((2.5, 0.7, 2.5), 1, ["guard_inconclusive"]),
        ((1, 1, 1), 0, ["no_change"]),
    ],
)
def test_planted_changes_get_their_cause(demo, baseline, skill, noise, reasons):
    assert verdict(baseline, demo.evaluation(scorer=demo.planted(skill, seed=noise))).reasons == reasons


def test_a_thinned_pool_is_pool_fitting(demo, baseline, tmp_path):
    found = verdict(baseline, demo.evaluation(*demo.thinned_pool(tmp_path), scorer=demo.planted(1)))
    assert found.reasons == ["pool_fitting"] and "The candidate lists differ" in found.notes[-1]


def test_a_popularity_prior_is_pool_fitting(demo, baseline):
    assert verdict(baseline, demo.evaluation(scorer=demo.planted(1, popularity=1.5))).reasons == [
        "pool_fitting"
    ]


@pytest.mark.slow
def test_a_prior_that_only_breaks_ties_is_not_pool_fitting(demo):
    base, prior = demo.planted(1.5, coarse=True), demo.planted(0, popularity=2.5, seed=1)
    found = verdict(demo.evaluation(scorer=base), demo.evaluation(scorer=TieBreak(base, prior)))
    assert found.accepted and any("waived" in condition.text for condition in found.conditions)
    # Over a baseline that is itself blind, everything is a tie, and the waiver would let any prior in.
    blind = demo.evaluation(scorer="chance")
    assert verdict(blind, demo.evaluation(scorer=prior)).reasons == ["pool_fitting"]


class Lucky:
    """One seed happens to be far better."""

    pretrained = False

    def __init__(self, planted, seed):
        self._planted, self.seed = planted, seed

    def fit(self, training):
        self._planted._skill = 0.5 + 2 * (self.seed + training.seed == 1)

    def score(self, query, candidates):
        return self._planted.score(query, candidates)


@pytest.mark.parametrize("change", ["scorer.seed=1", "seeds=[1]"])
@pytest.mark.slow
def test_a_new_seed_alone_is_never_accepted(demo, change):
    scorer = Lucky(demo.planted(), 0)
    found = verdict(demo.evaluation(scorer=scorer), demo.evaluation(change, scorer=scorer))
    assert all(condition.holds for condition in found.conditions)
    assert (
        found.reasons == ["noise"]
        and "a seed at most" in found.notes[0]
        and "Not replicated" in found.notes[1]
    )


def test_only_seeds_that_change_the_fit_replicate_it(small_demo):
    varied, alike = (
        small_demo.evaluation("seeds=[0,1]", scorer=Lucky(small_demo.planted(), seed)) for seed in (0, 5)
    )
    (note,) = (note for note in verdict(varied, alike).notes if "Not replicated" in note)
    assert "the new run" in note


@pytest.mark.slow
def test_a_gain_in_one_cell_is_named_and_gates_only_if_asked(demo, baseline):
    cells = baseline.membership(DECIDING)
    names = merged_cells(cells, 10)
    chosen = cells.share.groupby(names).sum().idxmax()
    inside = cells.share[names == chosen].groupby(cells.molecule_id).sum()
    candidate = demo.evaluation(scorer=demo.planted(9, only=frozenset(inside.index[inside > 0.6])))
    # With so few cells, the chosen molecules' other spectra reach into most of them.
    strict = "rule.bias.moved_share=1.0"
    found = verdict(baseline, candidate, strict)
    assert found.accepted and (found.bias.verdict, found.bias.cell) == ("concentrated", chosen)
    assert verdict(baseline, candidate, strict, "rule.bias.gate=true").reasons == ["concentrated"]


def test_the_numbers_are_those_of_the_paired_differences(demo, baseline):
    candidate = demo.evaluation(scorer=demo.planted(2, seed=1))
    numbers = verdict(baseline, candidate).outcome().to_json()["strata"][DECIDING]
    delta = (candidate.of(DECIDING).rr - baseline.of(DECIDING).rr).to_numpy()
    assert numbers["delta"] == pytest.approx(mrr(candidate) - mrr(baseline))
    assert numbers["se"] == pytest.approx(
        scipy.stats.bootstrap((delta,), np.mean, rng=0).standard_error, rel=0.07
    )
    assert [numbers[name] for name in ("wins", "ties", "losses")] == [
        (delta > 0).sum(),
        (delta == 0).sum(),
        (delta < 0).sum(),
    ]


def test_different_splits_are_refused_with_what_differs(demo, baseline):
    with pytest.raises(CasmiError, match=r"different splits.*purge\.scope: stratum against joint"):
        verdict(baseline, demo.evaluation("purge.scope=joint", scorer="chance"))


@pytest.mark.parametrize("weaker", ["purge.mces=null", "purge.rung=library"])
@pytest.mark.slow
def test_a_split_weaker_than_the_protocol_is_refused(demo, weaker):
    found = demo.evaluation(weaker, scorer="chance")
    with pytest.raises(CasmiError, match="weaker than the protocol"):
        verdict(found, found)


def test_the_luck_of_shared_fits_cancels(small_demo):
    scorer = Lucky(small_demo.planted(), 0)
    same, other = (small_demo.evaluation(f"seeds={seeds}", scorer=scorer) for seeds in ([0, 1], [1, 2]))
    assert verdict(same, same).changes[DECIDING].mrr.se == 0
    assert verdict(same, other).changes[DECIDING].mrr.se > 0.1


class Seeded:
    """Its fits differ widely from seed to seed, and alike for any ``lift``."""

    def __init__(self, truths, lift):
        self.truths, self.lift = truths, lift

    def fit(self, training):
        self.skill = self.lift + 2 * training.seed

    def score(self, query, candidates):
        return np.sin(1e4 * candidates.columns["np_likeness"]) + self.skill * (
            candidates.keys == self.truths[plain_id(query.molecule_id)]
        )


@pytest.mark.slow
def test_table_and_compare_give_one_standard_error_with_several_seeds(small_demo, project):
    runs = [
        small_demo.run("scenarios.known=false", scorer=Seeded(small_demo.truths, x), seeds=[0, 1])
        for x in (0, 0.2)
    ]
    compared = casmi_mlflow.compare(*runs, overrides="rule.sigmas=3")
    assert compared["rule"]["sigmas"] == 3
    assert casmi_mlflow.table(*runs).pairs[0]["delta_se"] == pytest.approx(compared.strata[DECIDING]["se"])


@pytest.mark.slow
def test_results_have_the_fields_that_their_types_declare(small_demo, project):
    run = small_demo.run(scorer="chance")
    results = [
        run,
        casmi_mlflow.compare(run, run, small_demo.run(scorer="np_likeness")),
        casmi_mlflow.split(small_demo.settings),
        casmi_mlflow.table(run),
        casmi_mlflow.ledger(),
        casmi_mlflow.verify_ledger(),
        casmi_mlflow.sync(),
        casmi_mlflow.cache(cache_dir=str(small_demo.cache)),
    ]
    for result in results:
        own = [kind for kind in type(result).__mro__ if casmi_mlflow.Result in kind.__mro__[1:]]
        declared = [name for kind in own for name in kind.__annotations__]
        assert isinstance(result, dict) and declared
        assert all(getattr(result, name) is result[name] for name in declared)
