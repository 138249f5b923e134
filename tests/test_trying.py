"""Trying a method: the quick form of `evaluate`, what an evaluation says, and a scorer's arguments."""

import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from casmi_mlflow import CasmiError, make_scorer
from casmi_mlflow.chem.fingerprints import tanimoto
from casmi_mlflow.comparison.differences import config_difference
from casmi_mlflow.data.spectral_library import Library
from casmi_mlflow.diagnostics.explanation import explain_molecule
from casmi_mlflow.report.molecules import explanation_page
from casmi_mlflow.scorers.blind import FROM_POOL
from casmi_mlflow.scorers.framework.values import plain_id
from tests.support import DECIDING, all_runs, casmi, verdict, write_scorer

TILTED = "def score(query, candidates, tilt=1, bounds=(0, 1)):\n    return tilt * candidates.masses"
ASKED = []


def noting(query, candidates):
    ASKED.append(plain_id(query.query_id))
    return -candidates.columns["np_likeness"]


def test_smoke_asks_a_guards_real_queries_and_logs_nothing(demo, project):
    ASKED.clear()
    result, full = demo.run(scorer=noting, smoke=True), demo.evaluation(scorer="chance").of("s_np")
    assert sorted(ASKED) == list(full.molecule_id) and (result.molecules, result.run_id) == (40, None)
    assert result.mrr == pytest.approx(full.blind_rr_minus_np_likeness.mean())
    assert result.chance == pytest.approx(full.rr.mean()) and not all_runs()


def test_smoke_needs_a_guard_and_names_idle_settings(small_demo, project):
    _, err = casmi("evaluate", *small_demo.settings, "smoke=true", "run_name=a", code=2)
    assert "this split has no guard" in err and "no effect on `casmi evaluate smoke=true`: " in err


def test_what_a_fit_logs_during_smoke_is_thrown_away(demo, project):
    import mlflow

    class Logs:
        def fit(self, training):
            mlflow.log_metric("loss", 1)

        def score(self, query, candidates):
            return candidates.masses

    assert demo.run(scorer=Logs(), smoke=True).molecules == 40
    assert mlflow.active_run() is None and not all_runs()


@pytest.mark.slow
def test_smoke_does_not_import_mlflow(demo, project):
    script = (
        f"import casmi_mlflow, sys; casmi_mlflow.evaluate({demo.settings}, smoke=True); print(*sys.modules)"
    )
    assert "mlflow" not in subprocess.check_output([sys.executable, "-c", script], text=True).split()


def test_the_deciding_stratum_is_scored_and_shown_first(demo, project):
    out, err = casmi("evaluate", *demo.settings, "scorer=chance")
    first = err[err.index("Evaluating ") :].splitlines()
    assert DECIDING in first[0] and first[1].split()[-1] in out.split("mean 1/rank (MRR)")[1].split()[:1]
    assert out.count("://") == 1 and "unlisted" not in out
    for table in ("cells", "classes", "mass_bands", "filters", "purge", "molecules"):
        assert pd.read_csv(next(Path("runs").rglob(f"{table}.csv"))).stratum[0] == DECIDING


def test_near_training_is_shown_and_no_rule_reads_it(demo):
    found, questions = demo.evaluation(scorer="chance"), demo.prepared.questions(DECIDING)
    for query, molecule in zip(questions.queries(), found.of(DECIDING).itertuples(), strict=True):
        candidates = questions.candidates_of(query)
        near = tanimoto(candidates.fingerprints, demo.view().fingerprints).max(axis=1)
        for own in near[candidates.keys == molecule.key]:
            ranks = np.arange((near > own).sum(), (near >= own).sum()) + 1
            assert molecule.blind_rr_near_training == pytest.approx(np.mean((ranks <= 25) / ranks))
    assert verdict(found, found).evidence.blind.keys() == {*FROM_POOL, "swapped"}


def test_names_from_the_library_reach_the_table_and_the_explanation(small_demo, monkeypatch):
    keys = small_demo.prepared.split.library.structures.key
    monkeypatch.setattr(Library, "names", lambda _: pd.Series(("<name of " + keys).to_numpy(), keys))
    found = small_demo.deciding_only(scorer="chance")
    assert found.molecules["name"].equals("<name of " + found.molecules.key)
    first = found.molecules.iloc[0]
    explained = explain_molecule(found, small_demo.prepared.questions(DECIDING), first.molecule_id, 2)
    page = explanation_page(explained, "run", True)
    assert first["name"] in page.brief() and f"&lt;name of {first.key}" in page.html()


def test_an_argument_need_not_stand_in_the_yaml_and_its_default_is_no_difference(small_demo, project):
    scorer = write_scorer(TILTED)
    plain, stated, other = (
        small_demo.deciding_only(scorer, *more)
        for more in ([], ["scorer.tilt=1", "scorer.bounds=[0,1]"], ["scorer.tilt=-1"])
    )
    assert not config_difference(plain, stated)
    assert [(row.key, row.baseline) for row in config_difference(plain, other)] == [("scorer.tilt", 1)]


def test_pretrained_can_be_declared_for_any_scorer_and_a_misspelt_key_is_refused(small_demo):
    for scorer in ("fusion", make_scorer("analog"), noting):
        method = small_demo.inputs("scorer.pretrained=false", scorer=scorer).method()
        assert method.make().traits.pretrained is False
    for key in ("scorer.powr", "scorer.search.nois"):
        with pytest.raises(CasmiError, match=f"Unknown config key {key}"):
            small_demo.inputs(f"{key}=1").method()


def test_a_crash_names_its_molecule(small_demo):
    name = small_demo.prepared.split.molecules.molecule_id[5]

    def fragile(query, candidates):
        return candidates.masses * (1 // (plain_id(query.molecule_id) != name))

    with pytest.raises(CasmiError, match=f"ZeroDivisionError while scoring molecule {name}:"):
        small_demo.deciding_only(scorer=fragile)


def test_a_built_in_scorer_scores_a_training_spectrum_as_a_query(demo):
    training, scorer = demo.view(), make_scorer("analog")
    spectra, query = list(training.each_spectrum()), demo.prepared.questions(DECIDING).queries()[0]
    assert [one.adduct for one in spectra] == list(training.spectra.adduct)
    assert all(
        one.mz[-1] <= one.precursor_mz + 2 and one.intensity.max() == 1 for one in spectra if len(one.mz)
    )
    scorer.fit(training)
    scores = scorer.score(replace(query, spectra=(spectra[0],)), demo.candidates)
    assert scores.shape == (len(demo.candidates),) and scores.max() > 0.5
