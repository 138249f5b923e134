"""The ways in which a local score misleads, each with the check that catches it."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import casmi_mlflow
from casmi_mlflow import CasmiError, Scorer, metric_key
from casmi_mlflow.comparison.history import looks_in
from casmi_mlflow.comparison.ledger import Ledger
from casmi_mlflow.data.submissions import score_in_detail
from casmi_mlflow.evaluation.marking import flagged_decoy_auc
from casmi_mlflow.evaluation.validation.cautions import cautions
from casmi_mlflow.evaluation.validation.summary import summarise
from casmi_mlflow.splits.strata import Funnel, spectra_caps
from casmi_mlflow.stats.rule import false_acceptance
from tests.support import DECIDING, ROOT, client, mrr, verdict


def warnings(demo, evaluation):
    return "\n".join(cautions(evaluation, summarise(evaluation).strata))


def official(folder, truth, guesses):
    for name, text in (("truth", truth), ("submission", guesses)):
        pd.DataFrame({"molecule_id": ["m"], "smiles": [text]}).to_csv(folder / f"{name}.csv", index=False)
    return score_in_detail(folder / "truth.csv", folder / "submission.csv")["mrr"]


def test_01_a_library_held_out_by_name_leaves_its_structures(demo):
    assert mrr(demo.deciding_only("scorer=library", "purge.rung=library")) > 7 * mrr(
        demo.evaluation(scorer="library")
    )


def test_02_the_visible_test_is_a_copy_of_training(demo, project):
    test = pd.read_parquet(demo.folder / "test.parquet")
    test["ms2_mzs"] = [mz + 0.01 * (i >= 7) for i, mz in enumerate(test.ms2_mzs)]
    test.to_parquet("test.parquet")
    assert casmi_mlflow.audit(demo.settings, "audit.test=test.parquet")["counts"]["test_copies"] == 7


def test_03_tautomers_do_not_straddle_the_split(demo):
    split = demo.inputs("purge.rung=key").split
    table = pd.read_parquet(demo.folder / "train.parquet", columns=["normalized_smiles", "inchikey14"])
    written = split.library.written()
    aliases = written[written.key.isin(split.of(DECIDING).key) & (written.shipped_key != written.key)]
    training = table.iloc[split.library.spectra.row[split.training(DECIDING)]]
    assert len(aliases) and not training.inchikey14.isin([*aliases.shipped_key, *aliases.key]).any()


def test_04_the_metric_drops_stereo_and_does_not_truncate(tmp_path):
    assert official(tmp_path, "C[C@H](N)C(=O)O", "CCO;C[C@@H](N)C(=O)O") == 0.5
    assert metric_key("C/C=C/C(=O)CC(C)=O") == metric_key("C/C=C\\C(O)=CC(C)=O")
    with pytest.raises(CasmiError, match="26 guesses"):
        official(tmp_path, "CCO", ";".join(["CCO"] * 26))


def test_05_inchikeys_as_truth_are_an_error(tmp_path):
    with pytest.raises(CasmiError, match="InChIKey"):
        official(tmp_path, "LFQSCWFLJHTTHZ-UHFFFAOYSA-N", "CCO")


class Memoriser(Scorer):
    """Would be perfect if it could find any query's peaks in training."""

    def fit(self, training):
        peaks, keys = (
            training.peaks(np.arange(len(training))),
            training.structures.key[training.spectra.structure],
        )
        self.known = {peaks[i][0].tobytes(): key for i, key in enumerate(keys)}

    def score(self, query, candidates):
        return candidates.keys == self.known.get(query.spectra[0].mz.tobytes())


def test_06_a_scorer_gets_only_the_permitted_rows(demo):
    molecules = demo.evaluation(scorer=Memoriser).molecules
    assert molecules.rr.equals(molecules.blind_rr_chance)
    # The control: handed the whole library, the same scorer is perfect.
    inputs, split = demo.inputs(scorer=Memoriser), demo.prepared.split
    unpurged = replace(split, reasons={DECIDING: np.zeros_like(split.reasons[DECIDING])})
    assert mrr(inputs.evaluate(inputs.method(), replace(demo.prepared, split=unpurged), [DECIDING])) > 0.95


def test_07_two_splits_are_never_both_fold_0(demo):
    with pytest.raises(CasmiError, match=r"split\.seed: 0 against 1"):
        verdict(demo.evaluation(scorer="chance"), demo.evaluation("split.seed=1", scorer="chance"))


def test_08_weights_that_saw_the_holdout_mark_the_run(small_demo):
    found = small_demo.evaluation(f"trained_on={small_demo.folder}/train.parquet", scorer="chance")
    assert found.info.training_check.leaks[DECIDING].held_out == 60
    assert "Contaminated" in warnings(small_demo, found)


def test_09_a_thinned_pool_is_warned_about_and_rejected(demo, tmp_path):
    dense, thin = demo.evaluation(), demo.evaluation(*demo.thinned_pool(tmp_path))
    assert [
        bool(re.search(rf"{DECIDING}[\w, ]*: the pool is thin", warnings(demo, found)))
        for found in (dense, thin)
    ] == [
        False,
        True,
    ]
    assert "pool_fitting" in verdict(dense, thin).reasons


def test_10_popularity_alone_shows_in_the_swapped_baseline(demo):
    found = demo.evaluation(scorer=demo.planted(0, popularity=2.5))
    (warning,) = (line for line in warnings(demo, found).splitlines() if "does not beat" in line)
    assert warning.startswith(DECIDING) and "the blind control swapped overall" in warning
    assert verdict(demo.evaluation(), found).reasons == ["pool_fitting"]


def test_11_a_candidates_source_is_hidden_and_has_a_baseline(demo):
    found = demo.evaluation(scorer="provenance")
    assert mrr(found, "s_tims") > 1.3 * found.blind("s_tims")["chance"].mean()
    assert "ranks wrong candidates of that kind above others" in warnings(demo, found)
    assert not {"tier", "in_database", "level"} & set(demo.candidates.columns)


@pytest.mark.parametrize(("bonus", "auc"), [(0, 0), (0.25, 0.5), (1, 1)])
def test_11_resembling_the_truth_is_not_taken_for_a_use_of_the_source(bonus, auc):
    likeness, is_flagged = np.array([0.9, 0.5, 0.8, 0.6, 0.1]), np.array([True, True, False, False, False])
    assert flagged_decoy_auc(likeness + bonus * is_flagged, is_flagged, likeness) == auc


def test_11_analog_is_not_accused_on_the_example(example):
    assert "ranks wrong candidates" not in warnings(example, example.evaluation())


@pytest.mark.renders
@pytest.mark.slow
def test_a_standardised_score_on_few_effective_molecules_is_not_estimable(small_demo, project):
    rare = ["casemix.energies.single=0", "casemix.rare=0"]
    before, after = (small_demo.run(*rare, scorer=name) for name in ("chance", "analog"))
    numbers = after["strata"][DECIDING]
    assert numbers["effective_molecules"] < 30 < numbers["molecules"]
    assert numbers["mrr_standardised"] is None and "not estimable" in str(after.facts)
    assert not [name for name in client().get_run(after.run_id).data.metrics if "standardised" in name]
    compared = casmi_mlflow.compare(before, after)
    assert compared["strata"][DECIDING]["standardised"] is None and "not estimable" in compared._repr_html_()
    assert casmi_mlflow.verify_ledger()["ok"]


def test_12_the_best_trial_is_not_the_reported_result(small_demo, project):
    space = "+sweep.space.scorer.seed={type:int,low:0,high:9999}"
    result = casmi_mlflow.sweep(small_demo.settings, space, "sweep.trials=10", scorer=small_demo.planted(1.5))
    assert result["strata"][DECIDING]["mrr"] == result["mrr_out_of_fold"] < result["mrr_best_trial"]


def test_13_spectra_per_molecule_match_the_test(demo):
    funnel = Funnel(library := demo.prepared.split.library, library.spectra)
    caps = (
        pd.Series(spectra_caps(funnel, demo.inputs().config.query, 0))
        .groupby(funnel.spectra.structure)
        .first()
    )
    assert caps.median() == 3 and caps.mean() == pytest.approx(3.7, abs=0.25) and caps.between(1, 16).all()
    assert demo.prepared.split.of(DECIDING).spectra.mean() < 3.7  # though each has five in the library


def test_14_truths_lost_from_the_pool_stay_in_the_denominator(demo):
    numbers = summarise(demo.deciding_only("pool.ppm=0.7", scorer=demo.planted(100))).strata[DECIDING]
    assert numbers["molecules"] == 60 and numbers["mrr"] == numbers["pool_recall"] < 0.8


def test_15_a_channel_that_is_silently_off_is_no_change(small_demo):
    off = small_demo.evaluation("scorer=fusion", "scorer.weights.second=0")
    assert verdict(small_demo.evaluation(), off).reasons == ["no_change"]


def test_16_scores_that_change_with_the_batch_are_caught(small_demo):
    class Batched(Scorer):
        def score_batch(self, queries, candidates):
            return [np.cos(own.columns["np_likeness"] * len(queries)) for own in candidates]

    assert "The batch check failed" in warnings(small_demo, small_demo.evaluation(scorer=Batched))


def test_17_ties_are_not_optimistic(demo):
    assert mrr(demo.deciding_only(scorer=lambda query, candidates: np.ones(len(candidates)))) < 0.1


def test_18_looks_are_counted():
    (stored,) = Ledger.read(ROOT / "tests" / "stored" / "format-1" / "ledger.jsonl").entries
    candidates = [stored.candidate.model_copy(update={"run_id": name}) for name in "abcdefgg"]
    entries = [stored.model_copy(update={"candidate": candidate}) for candidate in candidates]
    assert looks_in(entries) == (7, false_acceptance(7, 2))
    luckiest = np.random.default_rng(0).normal(size=(20_000, 7)).max(axis=1)
    assert false_acceptance(7, 2) == pytest.approx((luckiest > 2).mean(), abs=0.01)
