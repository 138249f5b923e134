"""Known, novel and unlisted molecules: what each scenario shows, and what each rule makes of it."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest

import casmi_mlflow
from casmi_mlflow import CasmiError, Scorer
from casmi_mlflow.config.composition import configure
from casmi_mlflow.evaluation.validation.summary import by_scenario, summarise, with_proposals
from casmi_mlflow.scorers.framework.values import plain_id
from tests.support import DECIDING, STRATA, artifacts, casmi, client, peaks_of, verdict, write_submissions

DEPLOYMENT = "rule=deployment"


@pytest.fixture(scope="module")
def baseline(demo):
    return demo.evaluation(scorer=demo.planted(1))


@dataclass
class Generator(Scorer):
    """Tells the truth from its own peaks where the pool lacks it, and otherwise ranks as ``base`` does."""

    base: object
    smiles: dict
    deterministic, pretrained = True, False

    def fit(self, training):
        self.base.fit(training)

    def propose(self, query, candidates, database):
        truth = self.base.truths[plain_id(query.molecule_id)]
        if truth in candidates.keys:
            return []
        assert truth not in database.near(query.neutral_mass).keys
        return [self.smiles[plain_id(query.molecule_id)]] * (
            peaks_of(query) == self.base.own_peaks[plain_id(query.molecule_id)]
        )

    def score(self, query, candidates):
        return self.base.score(query, candidates)


@pytest.mark.slow
def test_a_planted_generator_gains_in_unlisted_only(demo, baseline):
    molecules = demo.prepared.split.molecules
    generator = Generator(demo.planted(1), dict(zip(molecules.molecule_id, molecules.smiles, strict=True)))
    candidate = demo.evaluation(scorer=generator)
    before, after = by_scenario(baseline), by_scenario(candidate)
    pd.testing.assert_frame_equal(before[["known", "novel"]], after[["known", "novel"]])
    assert (before.unlisted == 0).all() and after.unlisted.mean() > 0.1
    assert verdict(baseline, candidate, DEPLOYMENT).accepted
    by_strata = verdict(baseline, candidate)
    assert by_strata.reasons == ["noise"] and "rule=deployment" in by_strata.advice[-1]


def test_a_gain_in_novel_bought_with_a_larger_loss_in_known_harms_known(demo):
    before = demo.evaluation(scorer=demo.planted(1, known=9))
    after = demo.evaluation(scorer=demo.planted(1.4, known=-9))
    assert verdict(before, after).reasons == ["harms_known"]
    assert "harms_known" in verdict(before, after, DEPLOYMENT).reasons
    assert verdict(before, after, "rule.version=1").conditions[0].holds

    change = (by_scenario(after) - by_scenario(before)).mean()
    low, high = verdict(before, after).outcome().known_range
    gain = (after.of(DECIDING).rr - before.of(DECIDING).rr).mean()
    odds = 0.45 / 0.85 * gain / -change.known  # of known to the rest, where the two just balance
    assert (low, high) == (pytest.approx(odds / (1 + odds), abs=0.01), 1)


def test_the_mixture_is_the_weighted_mean_and_is_logged(demo, project):
    result = demo.run("scenarios.shares={known:1,novel:2,unlisted:1}", scorer=demo.planted(1, known=3))
    known, novel, unlisted = (result["scenarios"][name]["mrr"] for name in ("known", "novel", "unlisted"))
    sizes = [result["strata"][name]["molecules"] for name in STRATA[1:]]
    assert novel == pytest.approx(np.average([result["strata"][n]["mrr"] for n in STRATA[1:]], weights=sizes))
    assert known > novel > unlisted == 0
    assert result["mixture"]["mrr"] == pytest.approx(known / 4 + novel / 2)
    assert result["mixture"]["mrr_low"] < result["mixture"]["mrr"] < result["mixture"]["mrr_high"]
    metrics = client().get_run(result["run_id"]).data.metrics
    assert (metrics["scenarios/known/mrr"], metrics["mixture/mrr"]) == pytest.approx(
        (known, result["mixture"]["mrr"])
    )
    assert "unlisted" in (artifacts(result["run_id"]) / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("setting", "why"), [("scenarios.known=false", "is false"), ("scenarios.min_known=999", "second source")]
)
def test_without_known_the_verdict_says_what_it_cannot_see(demo, baseline, setting, why):
    found = verdict(baseline, demo.evaluation(setting, scorer=demo.planted(2.5)))
    assert found.accepted and "known" not in found.outcome().scenarios
    assert any("library spectra would not show" in note and why in note for note in found.notes)


class Hoarder(Scorer):
    """Keeps all that it is ever shown: on itself, in a cached fit and in a memo."""

    deterministic = True

    def __init__(self):
        self.seen = set()

    def fit(self, training):
        self.seen |= training.cached(lambda: set(training.structures.key))
        self.memo = training.memo(self.search)

    def search(self, queries):
        return [self.seen] * len(queries)

    def score(self, query, candidates):
        (seen,) = self.memo.fetch([query], self.search)
        return [key in seen | self.seen for key in candidates.keys]


@pytest.mark.slow
def test_nothing_from_the_known_fit_reaches_another(demo):
    hoarder = Hoarder()
    for _ in range(2):  # the second finds the first's caches, and is given the same object
        evaluation = demo.evaluation(scorer=hoarder)
        novel = evaluation.molecules
        assert (novel.rr <= novel.blind_rr_chance + 1e-9).all()
        assert (
            by_scenario(evaluation).known.mean()
            > 1.5 * novel.blind_rr_chance[novel.stratum != "s_tims"].mean()
        )


def test_known_trains_on_no_source_and_no_copy_of_a_query(demo):
    split, known = demo.prepared.split, demo.prepared.known
    spectra = split.library.spectra
    asked = spectra.iloc[split.queries.spectrum[split.queries.molecule_id.isin(known.molecules.molecule_id)]]
    training = spectra.iloc[known.training]
    assert training.merge(asked, on=["structure", "library", "instrument"]).empty
    assert not training.peaks_hash.isin(asked.peaks_hash).any()
    assert len(known.molecules) > 20 and known.molecules.structure.isin(training.structure).all()


def test_a_mirror_with_other_rounding_does_not_make_a_molecule_known(demo, tmp_path):
    train = pd.read_parquet(demo.folder / "train.parquet")
    mirror = train[train.ingest_lib.isin(demo.inputs().config.strata.s_np_tims.libraries)].assign(
        ingest_lib="mirror",
        instrument_type="mirror",
        ms2_mzs=lambda table: table.ms2_mzs.map(lambda mz: mz.round(3)),
        ms2_normalized_intensities=lambda table: table.ms2_normalized_intensities.map(lambda i: i.round(3)),
    )
    pd.concat([train, mirror]).to_parquet(tmp_path / "train.parquet")
    prepared = demo.inputs(*demo.files(tmp_path / "train.parquet")).prepared()
    spectra, queries = prepared.split.library.spectra, prepared.split.queries
    asked = queries.spectrum[queries.molecule_id.isin(prepared.split.of(DECIDING).molecule_id)]
    mirrors_of_queries = len(train) + mirror.index.get_indexer(spectra.row.iloc[asked])
    assert spectra.row.isin(mirrors_of_queries).sum() > 50
    assert not spectra.row.iloc[prepared.known.training].isin(mirrors_of_queries).any()


@pytest.mark.slow
def test_each_rule_has_its_own_champion_and_entries_name_their_rule(demo, project):
    for name, known in (("first", 1), ("second", 6)):
        demo.run(scorer=demo.planted(1, known=known), run_name=name)
    assert casmi_mlflow.compare("first", "second")["verdict"] == "reject"
    out, _ = casmi("compare", "first", "second", DEPLOYMENT)
    assert "BETTER" in out and "15% molecules with library spectra" in out
    entries = casmi_mlflow.ledger()["entries"]
    assert [(entry["rule"]["name"], entry["rule"]["version"], entry["verdict"]) for entry in entries] == [
        ("strata", 3, "reject"),
        ("deployment", 2, "accept"),
    ]
    assert casmi_mlflow.verify_ledger()["ok"]
    assert casmi_mlflow.compare("champion", "first", rule="deployment")["reasons"] == ["regression"]
    assert casmi_mlflow.compare("champion", "second")["baseline"]["name"] == "first"


@pytest.mark.slow
def test_a_notebook_takes_part_through_the_scenario_folders(demo, project):
    casmi_mlflow.export(demo.settings, "export.light=true", out="default")
    assert {path.name for path in (project / "default").iterdir()} == {*STRATA, "export.json"}
    casmi_mlflow.export(
        demo.settings, "export.known=true", "export.unlisted=true", "export.light=true", out="out"
    )
    with pytest.raises(CasmiError, match="left from an earlier export"):
        casmi_mlflow.export(demo.settings, "export.light=true", out="out")
    molecules = demo.prepared.split.molecules.set_index("molecule_id")
    asked = {
        name: molecules.loc[pd.read_csv(f"out/{name}/sample_submission.csv").molecule_id]
        for name in ("known", "unlisted")
    }
    assert asked["known"].key.isin(pd.read_parquet("out/known/train_rows.parquet").key).all()
    for table in ("train_rows", "candidates"):
        assert not pd.read_parquet(f"out/unlisted/{table}.parquet").key.isin(asked["unlisted"].key).any()
    database = pd.read_parquet("out/unlisted/database.parquet")
    keys = demo.view().metric_keys(database.smiles.tolist()).values()
    assert len(database) > 1000 and not set(keys) & set(asked["unlisted"].key)

    overrides = write_submissions(demo, project / "out", lambda molecule: "C")
    asked["known"].smiles.to_csv("out/known/submission.csv")
    ("C;" + asked["unlisted"].smiles).to_csv("out/unlisted/submission.csv")
    assert by_scenario(demo.evaluation(*overrides)).mean().to_dict() == {
        "known": 1,
        "novel": 0,
        "unlisted": 0.5,
    }
    swapped = pd.read_parquet("out/unlisted/test_swapped.parquet").molecule_id.drop_duplicates()
    answers = "C;C;C;" + asked["unlisted"].smiles[swapped.str.rsplit("_", n=1).str[0]].set_axis(swapped)
    answers.to_csv("out/unlisted/submission_swapped.csv")
    assert with_proposals(demo.evaluation(*overrides)).swapped_proposals.mean() == 0.25
    withheld = demo.prepared.unlisted_questions(DECIDING).withheld_parents()
    assert (parents := set(pd.concat(filter(len, withheld.values())).key)) and not parents & set(keys)


def test_a_table_takes_part_in_known_with_a_second_file(demo, tmp_path):
    split, known = demo.prepared.split, demo.prepared.known.molecules
    split.molecules[["molecule_id", "smiles"]].assign(score=1).to_csv(tmp_path / "all.csv", index=False)
    known[["molecule_id", "smiles"]].assign(score=1).to_csv(tmp_path / "known.csv", index=False)
    table = ["scorer=table", f"scorer.path={tmp_path / 'all.csv'}"]
    assert "known_path" in demo.evaluation(*table).info.no_known
    assert (
        by_scenario(demo.evaluation(*table, f"scorer.known_path={tmp_path / 'known.csv'}")).known.mean() == 1
    )


def test_extra_coverage_keeps_that_share_of_the_truths_in_unlisted(demo, tmp_path):
    demo.prepared.split.molecules[["smiles"]].to_csv(tmp_path / "extra.csv", index=False)
    extra = [f"pool.extra=[{tmp_path / 'extra.csv'}]", "pool.extra_coverage=0.25"]
    unlisted = by_scenario(demo.evaluation(*extra, scorer=demo.planted(99))).unlisted
    assert unlisted.sum() == round(0.25 * len(unlisted))


def test_a_run_states_the_truths_that_only_the_library_put_in_the_pool(baseline):
    strata = summarise(baseline).strata
    assert [strata[name]["library_only"] for name in STRATA] == [1, 0, 0]


def test_a_left_out_guard_is_named_in_the_verdict(demo):
    before, after = (demo.evaluation("strata.s_np=null", scorer=name) for name in ("chance", "analog"))
    found = verdict(before, after)
    assert found.conditions[0].holds and before.strata == [DECIDING, "s_tims"]
    assert any("other instruments would not show" in note for note in found.notes)
    with pytest.raises(CasmiError, match=DECIDING):
        demo.evaluation("strata.s_np_tims=null")


@pytest.mark.slow
def test_a_pretrained_model_earns_a_verdict_on_molecules_that_avoid_what_it_saw(demo, tmp_path):
    seen = demo.prepared.split.molecules.groupby("stratum").head(3)
    seen[["smiles"]].to_csv(path := tmp_path / "seen.csv", index=False)
    contaminated = demo.evaluation(f"trained_on={path}", scorer="chance")
    molecules = contaminated.of(DECIDING)
    assert contaminated.info.training_check.status == "contaminated"
    assert (
        0 < molecules.clean.sum() < len(molecules) and not molecules.key[molecules.clean].isin(seen.key).any()
    )
    clean = summarise(contaminated).strata[DECIDING]["clean"]
    assert clean["mrr"] == pytest.approx(molecules.rr[molecules.clean].mean())
    avoiding = demo.evaluation(f"trained_on={path}", f"strata.avoid={path}", scorer="chance")
    assert avoiding.info.training_check.status == "clean"


def test_the_lean_preset_asks_a_ranker_at_most_3000_queries_of_the_competitions_split():
    config = configure(["data=casmi", "data.path=train.parquet", "preset=lean"]).config
    sizes = [config.strata.selectors[name].size for name in STRATA]
    assert sum(sizes) * (1 + config.split.swaps) + 2 * sum(sizes[1:]) <= 3000


def test_noise_above_clear_gains_in_both_guards_says_how_many_molecules_would_tell(demo, baseline):
    found = verdict(baseline, demo.evaluation(scorer=demo.planted((2.5, 2.5, 1.2), seed=1)))
    assert found.reasons == ["noise"] and "test molecules to show" in " ".join(found.advice)


def test_the_lean_preset_does_not_bring_back_a_guard_that_a_file_left_out(tmp_path):
    (tmp_path / "strata.yaml").write_text("s_np: null\ns_tims: {size: 5}\n", encoding="utf-8")
    selectors = configure([f"strata={tmp_path / 'strata.yaml'}", "preset=lean"]).config.strata.selectors
    assert {name: selector.size for name, selector in selectors.items()} == {"s_tims": 5, DECIDING: 250}
