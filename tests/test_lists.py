"""Training a second stage: subsets, labelled lists, the ranker, and proposed derivatives."""

import gc
import weakref

import numpy as np
import pandas as pd
import pytest

import casmi_mlflow
from casmi_mlflow import CasmiError, DatabaseView, find_analogs, make_scorer, metric_key
from casmi_mlflow.chem.edits import NAMES, edits_of
from casmi_mlflow.chem.keys import flattened, working_mass
from casmi_mlflow.evaluation.validation.summary import by_scenario
from casmi_mlflow.scorers import analog
from casmi_mlflow.scorers.framework import fit_cache
from casmi_mlflow.scorers.ranker import _channel_digest
from tests.support import DECIDING, ROOT, mrr

SMALL = ["scorer.lists={folds:2,known_folds:1,size:60}", "scorer.trees.count=40", "scorer.trees.min_leaf=10"]


@pytest.fixture(scope="module")
def novel(demo):
    return demo.view().lists(folds=2, size=20)


def test_no_truth_or_analog_of_it_is_in_a_novel_lists_training_set(demo, novel):
    view = demo.view()
    smiles = view.structures.set_index("key").smiles
    assert [len(fold.queries) for fold in novel] == [20, 20] and not set(novel[0].truth) & set(novel[1].truth)
    for fold in novel:
        trained = fold.training.structures
        assert 0 < len(trained) < len(view.structures) - 20 and set(trained.key) < set(smiles.index)
        assert not find_analogs(smiles[fold.truth], trained.smiles).any()
        assert not set(fold.truth) & set(demo.prepared.split.of(DECIDING).key)
        assert all(labels.sum() == 1 for labels in fold.labels)


def test_lists_follow_the_evaluations_query_rules_and_pool(demo, novel):
    pool = demo.prepared.questions(DECIDING).proposals.database(None)
    for query, candidates in zip(novel[0].queries, novel[0].candidates, strict=True):
        assert sorted(candidates.keys) == sorted(pool.near(query.neutral_mass).keys)
        assert all(s.mz.max() <= s.precursor_mz + 2 and "2M" not in s.adduct for s in query.spectra)


def test_a_known_list_keeps_its_truths_spectra_from_other_sources_only(demo):
    (fold,) = demo.view().lists(folds=1, kind="known", size=30)
    training = fold.training
    assert len(fold.truth) > 10
    for query, key in zip(fold.queries, fold.truth, strict=True):
        own = np.flatnonzero(training.structures.key.to_numpy()[training.spectra.structure] == key)
        peaks = training.peaks(own)
        assert len(own) and not any(np.array_equal(peaks[i][0], query.spectra[0].mz) for i in range(len(own)))


def test_a_subset_never_reads_the_full_sets_cache(demo):
    view, task = demo.view(), demo.prepared.questions("s_np")
    known = view.spectra.structure == view.spectra.structure.mode()[0]
    query = task.queries()[0]
    scores = []
    for training in (view, view.subset(known), view.subset(np.flatnonzero(known))):
        scorer = make_scorer("analog")
        scorer.fit(training)
        scores.append(scorer.score_batch([query], [demo.candidates.take(np.arange(50))])[0])
        assert training.cached(lambda training=training: len(training)) == len(training)
    assert np.array_equal(scores[1], scores[2]) and not np.allclose(scores[0], scores[1])
    assert len(view.subset(known).structures) == 1
    with pytest.raises(CasmiError, match="mask over the"):
        view.subset(np.ones(len(view.structures), bool))


def test_what_was_learnt_from_lists_is_not_reused_with_another_pool(demo):
    def candidates_seen(ppm):
        view = demo.inputs(f"pool.ppm={ppm}").prepared().questions(DECIDING).view(0)
        return view.cached(lambda: sum(map(len, view.lists(1, "known", 10)[0].candidates)))

    assert candidates_seen(10) == candidates_seen(10) < candidates_seen(1000)


def test_nor_is_what_was_learnt_from_a_subsets_lists_or_from_a_result_that_used_them(demo):
    def learnt(ppm):
        view = demo.inputs(f"pool.ppm={ppm}").prepared().questions(DECIDING).view(0)
        most = np.arange(len(view) - 1)
        seen = view.cached(lambda: sum(map(len, view.subset(most).lists(1, "known", 10)[0].candidates)))
        queries = demo.prepared.questions(DECIDING).queries()[:1]

        def search(_queries):
            return [seen]

        return {seen, view.cached(lambda: seen), *view.memo(search).fetch(queries, search)}

    narrow, again, wide, wide_again = map(learnt, (10, 10, 1000, 1000))
    assert len(narrow) == len(wide) == 1 and narrow == again != wide == wide_again


class Weighted(casmi_mlflow.Scorer):
    def __init__(self, weights, seed):
        self.weights, self.seed = weights, seed


def test_the_rankers_examples_are_kept_apart_by_a_channels_seed_and_files(tmp_path):
    (weights := tmp_path / "weights.pt").write_bytes(b"first")
    digests = [_channel_digest(Weighted(str(weights), seed)) for seed in (0, 0, 1)]
    weights.write_bytes(b"second")
    assert digests[0] == digests[1] and len({*digests, _channel_digest(Weighted(str(weights), 0))}) == 3


@pytest.mark.parametrize("name", ["analog", "library"])
def test_a_folds_search_index_is_not_stored(demo, novel, name, monkeypatch):
    stored = []
    monkeypatch.setattr(
        fit_cache, "pickled_once", lambda folder, build: (stored.append(folder) or build(), 0)
    )
    make_scorer(name).fit(demo.view().subset(range(200)))
    assert len(stored) == 1
    make_scorer(name).fit(novel[0].training)
    assert len(stored) == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("data", "settings"),
    [
        ("demo", ["scorer=analog"]),
        ("small_demo", ["scorer=analog", "seeds=[0,1,2]"]),
        ("small_demo", ["scorer=ranker", "scorer.lists={folds:2,known_folds:0,size:10}"]),
    ],
)
def test_a_search_index_is_freed_as_soon_as_its_fit_is_done_with(data, settings, request, monkeypatch):
    """Each takes a gigabyte at the competition's size, and the garbage collector may not run for minutes."""
    indexes, most = weakref.WeakSet(), []

    class Counted(analog.Index):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            indexes.add(self)
            most.append(len(indexes))

    monkeypatch.setattr(analog, "Index", Counted)
    monkeypatch.setattr(fit_cache, "is_whole", lambda folder: False)
    monkeypatch.setattr(fit_cache, "pickled_once", lambda folder, build: (build(), 0))
    gc.disable()
    try:
        request.getfixturevalue(data).evaluation(*settings)
    finally:
        gc.enable()
    assert len(most) >= 6 and max(most) == 2  # one for each polarity


def test_training_spectra_have_their_energies_in_ev(demo):
    spectra = demo.view().spectra
    assert (
        spectra.energies_ev.map(len).clip(upper=2)
        == spectra.energies.map(["unknown", "single", "merged"].index)
    ).all()


def test_the_export_writes_lists_with_labels(demo, project):
    casmi_mlflow.export(
        demo.settings,
        "export.light=true",
        "export.lists=1",
        "strata.s_np=null",
        "strata.s_tims=null",
        out="out",
    )
    folder = project / "out" / DECIDING
    allowed = pd.read_parquet(folder / "train_rows.parquet")
    for kind in ("novel", "known"):
        test, candidates, rows = (
            pd.read_parquet(folder / "lists" / f"{kind}_0" / f"{name}.parquet")
            for name in ("test", "candidates", "train_rows")
        )
        truths = candidates.key[candidates.is_truth]
        assert (
            len(truths) == test.molecule_id.nunique()
            and truths.isin(allowed.key).all()
            and rows.row.isin(allowed.row).all()
        )
        assert (truths.isin(rows.key) == (kind == "known")).all()


@pytest.mark.slow
def test_the_ranker_beats_the_blind_baselines_and_learns_to_trust_a_library_hit(demo):
    ranked = demo.evaluation("scorer=ranker", *SMALL, "strata.s_tims=null", "strata.s_np=null")
    assert ranked.info.batch_check.status == "passed"
    assert mrr(ranked) > 0.1 + max(rr.mean() for rr in ranked.blind(DECIDING).values())
    assert by_scenario(ranked).known.mean() > 0.8


def test_the_two_stage_example_beats_the_blind_baselines(demo):
    found = demo.deciding_only(f"scorer={ROOT}/examples/two_stage.yaml", "scorer.folds=1")
    assert mrr(found) > 0.1 + max(rr.mean() for rr in found.blind(DECIDING).values())


@pytest.mark.parametrize("name", NAMES)
def test_an_edit_shifts_the_mass_as_it_says_and_its_opposite_undoes_it(name):
    parent = flattened("CC(O)CCc1ccc(O)cc1")
    on, off = edits_of(name)
    products = set(on.products(parent))
    assert products and on.shift == -off.shift
    for product in products:
        assert working_mass(product) - working_mass(parent) == pytest.approx(on.shift, abs=1e-5)
        assert parent in set(map(flattened, off.products(product)))


def test_derivatives_find_a_truth_that_is_one_step_from_the_database(demo):
    quercetin, glucoside = (
        "O=c1c(O)c(-c2ccc(O)c(O)c2)oc2cc(O)cc(O)c12",
        "O=c1c(OC2OC(CO)C(O)C(O)C2O)c(-c2ccc(O)c(O)c2)oc2cc(O)cc(O)c12",
    )
    database = DatabaseView(
        None, lambda mass, _: [quercetin] if abs(mass - working_mass(quercetin)) < 0.01 else []
    )
    spectrum = casmi_mlflow.Spectrum(np.array([303.0499]), np.ones(1), 465.1028, "[M+H]+", True, (), "")
    query = casmi_mlflow.Query("q", "q", working_mass(glucoside), (spectrum,))
    scorer = type(make_scorer("derivatives"))(make_scorer("fragments"), list(NAMES), 5, 20, 1)
    assert metric_key(glucoside) in map(metric_key, scorer.propose(query, demo.candidates.take([]), database))


@pytest.mark.slow
def test_derivatives_score_in_unlisted_where_no_lookup_shows_the_truth(demo):
    few = [
        "strata.s_tims=null",
        "strata.s_np=null",
        f"strata.{DECIDING}.size=20",
        "split.swaps=1",
        "scenarios.known=false",
    ]
    found = demo.evaluation("scorer=derivatives", "scorer.keep=4", "scorer.parents=4", *few)
    assert by_scenario(found).unlisted.mean() > 0 and {"mces_10", "tanimoto_1"} <= set(found.scenarios)
    assert 0 < (~found.scores.in_pool).groupby(found.scores.molecule_id).sum().max() <= 4
    task, truth = demo.prepared.unlisted_questions(DECIDING), demo.prepared.split.of(DECIDING).iloc[0]
    for hidden, expected in ((None, True), (truth.key, False)):
        near = task.proposals.database(hidden).smiles_near(truth.mass)
        assert (truth.key in map(metric_key, near)) == expected
