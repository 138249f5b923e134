import dataclasses
import pickle
from typing import ClassVar

import numpy as np
import pytest

from casmi_mlflow import CasmiError, Scorer
from casmi_mlflow.evaluation.validation.summary import summarise
from casmi_mlflow.scorers.framework.values import plain_id
from tests.support import DECIDING, ROOT, STRATA, mrr, write_scorer


def test_a_constant_scorer_scores_chance(small_demo):
    molecules = small_demo.evaluation(scorer=lambda query, candidates: [7] * len(candidates)).molecules
    closed_form = [sum(1 / rank for rank in range(1, min(n, 25) + 1)) / n for n in molecules.candidates]
    assert molecules.rr.tolist() == pytest.approx(closed_form)
    assert molecules.rr.equals(molecules.blind_rr_chance)


def test_an_oracle_scores_pool_recall(demo):
    for numbers in summarise(demo.evaluation("pool.ppm=1", scorer=demo.planted(100))).strata.values():
        assert 0.3 < numbers["mrr"] == numbers["pool_recall"] < 1


@pytest.mark.parametrize("name", ["chance", "pool_order", "np_likeness", "chiral_count", "provenance"])
def test_a_blind_scorer_scores_its_own_baseline(demo, name):
    molecules = demo.evaluation(scorer=name).molecules
    assert molecules.rr.equals(molecules[f"blind_rr_{name}"])


def test_the_swapped_scorer_scores_its_bases_baseline(demo):
    assert demo.evaluation(scorer="swapped").molecules.rr.equals(demo.evaluation().molecules.blind_rr_swapped)


class Spy(Scorer):
    seen: ClassVar[list] = []

    def fit(self, training):
        self.training = training

    def score(self, query, candidates):
        self.seen.append((self.training, query, candidates))
        return np.zeros(len(candidates))


def test_nothing_a_scorer_receives_identifies_the_truth(demo):
    demo.evaluation(scorer=Spy)
    truths = demo.prepared.split.molecules.set_index("molecule_id")
    training, query, candidates = Spy.seen[0]
    assert {f.name for f in dataclasses.fields(query)} == {
        "molecule_id",
        "query_id",
        "neutral_mass",
        "spectra",
    }
    assert set(candidates.columns) == {"np_likeness", "chiral_count"}
    assert set(training.spectra) == {
        "precursor_mz",
        "adduct",
        "instrument",
        "library",
        "positive",
        "energies",
        "energies_ev",
        "structure",
    }
    for training, query, candidates in Spy.seen[::7]:
        truth, given = truths.loc[plain_id(query.molecule_id)], pickle.dumps(query)
        assert not any(
            text.encode() in given for text in (truth.key, truth.smiles, truth.formula, str(demo.cache))
        )
        assert query.neutral_mass != truth.mass
        assert (truth.key in set(training.structures.key)) == (training.stratum == "known")
        assert candidates.keys.base is None  # a view would lead to its neighbours in the pool


def test_the_training_view_weights_toward_the_target_and_has_no_dimers(demo):
    view = demo.view(0)
    spectra = view.spectra.assign(weight=view.weights)
    assert not spectra.adduct.str.contains("2M").any()
    assert spectra.groupby("adduct").weight.sum()[["[M+H]+", "[M-H]-"]].tolist() == pytest.approx(
        [0.79, 0.16], abs=1e-4
    )
    energies = spectra.groupby("energies").weight.sum()
    assert energies["single"] / energies["merged"] == pytest.approx(3, abs=1e-3)


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        (lambda n: [float("nan")] * n, r"NaN for molecule m_\w+"),
        (lambda n: [float("-inf")] * n, r"infinite score for molecule m_\w+"),
        (lambda n: [1.0] * (n + 1), "one number per candidate"),
        (lambda n: None, "returned nothing"),
        (lambda n: [None] * n, "every candidate of s_tims unscored"),
        (lambda n: ["high"] * n, "ValueError"),
        (lambda n: 1 / 0, r"ZeroDivisionError.*test_contract.py, line"),
    ],
)
def test_a_bad_answer_is_an_error_and_never_a_score(demo, answer, message):
    with pytest.raises(CasmiError, match=message):
        demo.evaluation(scorer=lambda query, candidates: answer(len(candidates)))


def test_unscored_candidates_rank_last_and_tie(demo):
    def one_decoy(query, candidates):
        decoy = min(set(candidates.keys) - {demo.truths[plain_id(query.molecule_id)]})
        return [-1e9 if key == decoy else None for key in candidates.keys]

    molecules = demo.deciding_only(scorer=one_decoy).of(DECIDING)
    assert (molecules.better == 1).all() and (molecules.tied == molecules.candidates - 1).all()


class Random(Scorer):
    def fit(self, training):
        self.seed = training.seed

    def score(self, query, candidates):
        return np.sin(candidates.columns["np_likeness"] * 1000 * (self.seed + 1))


def test_seeds_are_averaged_and_their_spread_enters_the_standard_error(demo):
    found = demo.deciding_only("seeds=[0,1,2]", scorer=Random)
    fits, molecules = found.fits(DECIDING), found.of(DECIDING)
    assert molecules.rr.to_numpy() == pytest.approx(fits.mean(axis=1))
    between, within = fits.mean(axis=0).var(ddof=1) / 3, molecules.rr.var(ddof=0) / len(molecules)
    assert between > 0.05 * within
    assert summarise(found).strata[DECIDING]["se"] == pytest.approx(np.sqrt(within + between), rel=0.05)


def test_a_function_from_the_users_folder_takes_its_parameters(small_demo, project):
    scorer = write_scorer(
        "def score(query, candidates, sign):\n    return sign * candidates.columns['np_likeness']", sign=-1
    )
    molecules = small_demo.evaluation(scorer, "scorer.sign=1").molecules
    assert molecules.rr.equals(molecules.blind_rr_np_likeness)
    with pytest.raises(CasmiError, match=r"Unknown config key scorer\.sing"):
        small_demo.evaluation(scorer, "+scorer.sing=1")


def test_the_example_model_beats_every_blind_baseline(demo, project):
    found = demo.evaluation(f"scorer={ROOT}/examples/fingerprint_model.yaml", "scorer.samples=4000")
    assert found.info.batch_check.status == "passed"
    for stratum in STRATA[1:]:
        assert mrr(found, stratum) > 1.5 * max(rr.mean() for rr in found.blind(stratum).values())
