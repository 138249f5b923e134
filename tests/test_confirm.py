"""The sealed set: opened once, at the end."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

from benchmarks.campaigns import campaigns
from casmi_mlflow import CasmiError, compare, confirm, ledger, table, verify_ledger
from casmi_mlflow.comparison.confirmation import Campaign
from casmi_mlflow.config.given_tests import sealed_questions
from casmi_mlflow.evaluation.scenarios import scenario_means
from casmi_mlflow.evaluation.value import Evaluation
from casmi_mlflow.splits import sealed
from casmi_mlflow.tracking.ledger.chain import Ledger
from tests.support import DECIDING, ROOT, Lab, artifacts, casmi, mgf, write, write_scorer


@pytest.fixture
def small(demo, monkeypatch):
    """The demo leaves fewer molecules over than a real library."""
    monkeypatch.setattr(sealed, "FEWEST", 20)
    monkeypatch.setattr(sealed, "SIZE", 40)
    return Lab(demo.cache, [*demo.base, "scenarios.known=false"])


def write_test_file(path, questions):
    records = [
        (
            {"NAME": query.molecule_id, "SMILES": smiles, "PEPMASS": s.precursor_mz, "ADDUCT": s.adduct},
            zip(s.mz, s.intensity, strict=True),
        )
        for query, smiles in zip(questions.queries(), questions.answer_key.smiles, strict=True)
        for s in query.spectra
    ]
    Path(path).write_text(mgf(records), encoding="utf-8")


def test_the_champion_is_confirmed_once_and_nothing_shows_the_set_before(small, project):
    first, second = (
        small.run(scorer="chance", run_name="first"),
        small.run(scorer="fragments", run_name="second"),
    )
    compare(first, first)
    with pytest.raises(CasmiError, match="no gain to confirm"):
        confirm()
    assert compare(first, second).verdict == "accept"
    assert "not confirmed yet" in str(ledger()) and table().rows[0]["gain"] == "selected"
    casmi("export", *small.settings, "export.light=true", "export.unlisted=true", "out=export")
    (questions,) = sealed_questions(small.inputs()).strata
    truths = questions.answer_key
    assert not truths.key.isin([*small.truths.values(), *questions.view(0).structures.key]).any()
    before = [path.read_bytes() for path in project.rglob("*") if path.is_file()]
    assert not [name for name in truths.molecule_id if any(name.encode() in data for data in before)]

    result = json.loads(casmi("confirm", "--json")[0])
    assert (result["confirmed"], result["reused"], result["molecules"]) == (True, False, len(truths))
    ranks = [
        pd.read_parquet(artifacts(result["run_id"]) / role / "molecules.parquet").rr
        for role in ("baseline", "candidate")
    ]
    assert result["delta"] == pytest.approx((ranks[1] - ranks[0]).mean())
    assert result["se"] == pytest.approx((ranks[1] - ranks[0]).sem(), rel=0.1)

    again = confirm("first", "second")
    assert (again.confirmed, again.reused, again.delta) == (False, True, result["delta"])
    assert "over first is confirmed" in str(ledger()) and table().rows[0]["gain"] == "confirmed"
    assert verify_ledger().ok
    folder = artifacts(result["run_id"])
    shutil.copyfile(folder / "baseline" / "molecules.parquet", folder / "candidate" / "molecules.parquet")
    assert "Entry 3: Its evaluations are missing or have changed." in verify_ledger().problems


def test_too_few_molecules_or_the_splits_own_spectra_open_nothing(demo, small, project, monkeypatch):
    runs = [small.run(scorer=name) for name in ("chance", "fragments")]
    write_test_file("used.mgf", small.prepared.questions(DECIDING))
    with pytest.raises(CasmiError, match="were selected on"):
        confirm(*runs, test="used.mgf")
    write_test_file("new.mgf", sealed_questions(small.inputs()).strata[0])
    monkeypatch.setattr(sealed, "FEWEST", 501)
    with pytest.raises(CasmiError, match=r"not available.*test=FILE"):
        confirm(*runs)
    assert ledger().confirmations == []

    result = confirm(*runs, test="new.mgf")
    assert result.confirmed and any("benchmark.purge=true" in note for note in result.notes)
    assert any("selection_fitting was not checked" in note for note in result.notes)
    records = Path("new.mgf").read_text(encoding="utf-8").split("BEGIN IONS")
    for name, count in (("fewer.mgf", -10), ("two.mgf", 3)):
        Path(name).write_text("BEGIN IONS".join(records[:count]), encoding="utf-8")
    assert confirm(*runs, test="fewer.mgf").reused and verify_ledger().ok
    with pytest.raises(CasmiError, match="needs at least 10"):
        confirm(*runs, test="two.mgf")


def test_a_failure_that_can_be_foreseen_does_not_spend_the_opening(small, project):
    write("seen.txt", *sealed_questions(small.inputs()).strata[0].answer_key.smiles[:3])
    first = small.run(scorer="chance")
    with pytest.raises(CasmiError, match="Nothing was opened"):
        confirm(first, small.run("trained_on=seen.txt", scorer="np_likeness"))

    def pretrained(query, candidates):
        return candidates.masses

    pretrained.pretrained = True
    with pytest.raises(CasmiError, match="--allow-unverified"):
        confirm(first, small.run(scorer=pretrained), scorers=[None, pretrained])
    assert ledger().confirmations == []


def test_a_campaign_counts_only_its_own_opening_and_its_own_steps():
    book = Ledger.read(ROOT / "tests" / "stored" / "format-3" / "ledger.jsonl")
    (entry,), (opening,) = book.entries, book.confirmations
    champion = entry.candidate.run_id
    entry = entry.model_copy(update={"verdict": "accept", "champion": champion})
    assert Campaign.of([entry], champion, [opening]).opening == opening
    other_run = entry.baseline.model_copy(update={"run_id": "another"})
    other_rule = opening.rule.model_copy(update={"name": "deployment"})
    for change in ({"baseline": other_run}, {"rule": other_rule}):
        assert Campaign.of([entry], champion, [opening.model_copy(update=change)]).status == "selected"
    rescored = {DECIDING: entry.decisive.model_copy(update={"baseline_mrr": 0.9})}
    later = {"baseline": entry.candidate, "candidate": other_run, "verdict": "reject", "strata": rescored}
    assert Campaign.of([entry, entry.model_copy(update=later)], champion, []).selected == entry.decisive.delta


def test_a_baseline_whose_module_was_edited_since_is_rebuilt_from_its_logged_code(small, project):
    scorer = write_scorer("def score(query, candidates):\n    return 0 * candidates.masses\n")
    runs = [small.run(scorer), small.run(scorer="fragments")]
    write_test_file("new.mgf", sealed_questions(small.inputs()).strata[0])
    next(project.glob("mine_*.py")).write_text(
        "def score(query, candidates):\n    return 1 / 0\n", encoding="utf-8"
    )
    with pytest.raises(CasmiError, match="--trust"):
        confirm(*runs, test="new.mgf")
    result = confirm(*runs, test="new.mgf", trust=True)
    assert result.confirmed and any("was edited since" in note for note in result.notes)


def test_under_deployment_the_mixture_is_confirmed(demo, small, project):
    runs = [demo.run("scenarios.min_known=5", scorer=name) for name in ("chance", "fragments")]
    result = confirm(*runs, "rule=deployment")
    mixtures = [
        scenario_means(run).mixture(run.info.scenario_shares).value
        for run in (Evaluation.load(artifacts(result.run_id) / role) for role in ("baseline", "candidate"))
    ]
    assert result.delta == pytest.approx(mixtures[1] - mixtures[0]) and result.delta > 0


def test_the_sealed_gain_is_unbiased_where_the_selected_one_is_too_high():
    means = campaigns(count=120, tries=40).mean()
    assert abs(means["sealed gain"] - means["true gain"]) < means["selected gain"] - means["true gain"]
    assert means["its sealed interval covers"] > 0.88
