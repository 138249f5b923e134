import numpy as np
import pytest

from casmi_mlflow import CasmiError, Scorer, compare, ladder, transfer
from casmi_mlflow.chem.fingerprints import tanimoto
from casmi_mlflow.diagnostics.assessment import diagnose
from casmi_mlflow.evaluation.validation.outcomes import MISS_CAUSES
from casmi_mlflow.evaluation.validation.summary import by_scenario
from casmi_mlflow.scorers.framework.values import plain_id
from tests.support import DECIDING, all_runs, mrr, verdict


def test_the_ladder_falls_and_its_leaky_rungs_cannot_be_compared(demo, project):
    result = ladder(demo.settings, "ladder.shares=[1,2,1]")
    rungs, molecules = result["rungs"], result.tables["molecules"]
    assert list(rungs) == ["library", "key", "tanimoto", "full"]
    assert rungs["library"]["mrr"] > rungs["key"]["mrr"] > rungs["full"]["mrr"] == mrr(demo.evaluation())
    assert result["drops"]["library_to_full"]["low"] > 0
    highest = molecules.groupby("rung").nearest.max()
    assert highest["library"] == 1 and highest["key"] >= 0.7 > highest["tanimoto"]

    scenarios = by_scenario(demo.evaluation())
    random = np.random.default_rng(0)
    drawn = [
        random.choice(scenarios[name].dropna(), 400_000) for name in ("known", "novel", "novel", "unlisted")
    ]
    hidden = random.permutation(np.concatenate(drawn)).reshape(4000, 400).mean(axis=1)
    assert result["leaderboard"]["mrr"] == pytest.approx(hidden.mean(), abs=0.002)
    assert result["leaderboard"]["test_se"] == pytest.approx(hidden.std(), rel=0.05)
    (leaky,) = (run.info.run_id for run in all_runs() if run.info.run_name == "rung-key")
    with pytest.raises(CasmiError, match="leaky"):
        compare(leaky, leaky)


@pytest.mark.renders
@pytest.mark.slow
def test_the_ladder_lists_its_rungs_in_order_and_each_panel_has_a_legend(small_demo, project, monkeypatch):
    legends = []

    def note_legends(figure, *_, **__):
        own = filter(None, [*figure.legends, figure.axes[0].get_legend()])
        legends.append([text.get_text() for legend in own for text in legend.get_texts()])

    monkeypatch.setattr("matplotlib.figure.Figure.savefig", note_legends)
    result = ladder(small_demo.settings, scorer="chance")
    rungs = ["library", "key", "tanimoto", "full"]
    assert (legends, list(result.tables["by_similarity"].rung.unique())) == ([["chance"], rungs], rungs)


@pytest.mark.renders
def test_transfer_recovers_a_planted_effect_and_invents_none(demo, project):
    none, planted = (transfer(demo.settings, f"data.demo.instrument_effect={size}") for size in (0, 1))
    assert none["mrr"]["low"] < 0 < none["mrr"]["high"] and not none["fine_tune"]
    assert (
        planted["mrr"]["low"] > 0
        and planted["fine_tune"]
        and "fine-tune on timsTOF" in planted["findings"][0]
    )
    pairs = planted.tables["molecules"]
    assert pairs.spectra_target.equals(pairs.spectra_other) and len(pairs) > 100


def test_transfer_says_when_no_molecule_was_measured_on_both(demo, project):
    with pytest.raises(CasmiError, match="p_inst is empty"):
        transfer(demo.settings, "transfer.other=abacus")


@pytest.mark.slow
def test_miss_causes_add_up_to_the_misses(demo):
    seen = set()
    for settings in (
        ["pool.ppm=2"],
        ["pool.ppm=100", "scorer=np_likeness"],
        ["pool.tiers=[database]", "scorer=chance"],
    ):
        found = demo.evaluation(*settings)
        for stratum, numbers in diagnose(found, demo.inputs().config.diagnostics).strata.items():
            assert sum(numbers["miss"].values()) == numbers["misses"] == (found.of(stratum).rr < 1).sum()
        seen |= set(found.molecules.miss)
    assert seen >= set(MISS_CAUSES) - {"identical_isomer"}


def test_the_isomer_ceiling_is_what_a_perfect_fingerprint_scores(example):
    prints = dict(zip(example.candidates.keys, example.candidates.fingerprints, strict=True))

    def perfect(query, candidates, demote=0):
        key = example.truths[plain_id(query.molecule_id)]
        own = prints.get(key, candidates.fingerprints[0])
        return tanimoto(candidates.fingerprints, own[None])[:, 0] - demote * (candidates.keys == key)

    molecules = example.deciding_only(scorer=perfect).molecules
    assert molecules.rr.equals(molecules.ceiling) and molecules.twins.any()
    beaten = example.deciding_only("scorer.demote=1e-6", scorer=perfect).molecules
    assert ((beaten.miss == "identical_isomer") == (beaten.twins > 0)).all()


class BatchNormalised(Scorer):
    pretrained = False

    def __init__(self, planted):
        self._planted = planted

    def fit(self, training):
        self._planted.fit(training)

    def score_batch(self, queries, candidates):
        scores = list(map(self._planted.score, queries, candidates))
        return [own / np.concatenate(scores).max() for own in scores]


def test_a_scorer_that_normalises_across_its_batch_is_caught_and_blocked(small_demo):
    found = small_demo.evaluation(scorer=BatchNormalised(small_demo.planted(2.5)))
    assert "other molecules in its batch" in found.info.batch_check.detail
    assert verdict(small_demo.evaluation(scorer="chance"), found, allow_unverified=True).reasons == [
        "batch_dependent"
    ]
    assert mrr(found, DECIDING) > 0.5


def test_a_scorer_that_reads_the_order_of_candidates_is_caught(small_demo):
    found = small_demo.evaluation(scorer=lambda query, candidates: np.arange(len(candidates)))
    assert "order of its candidates" in found.info.batch_check.detail
