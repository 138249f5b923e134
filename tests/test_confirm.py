"""The sealed set: opened once, at the end."""

import html
import json
import re
import shutil
import signal
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from mlflow.exceptions import MlflowException

from benchmarks.campaigns import campaigns
from casmi_mlflow import CasmiError, compare, confirm, ledger, table, verify_ledger
from casmi_mlflow.api import rerun
from casmi_mlflow.comparison.history import Campaign
from casmi_mlflow.comparison.ledger import Ledger
from casmi_mlflow.comparison.verdict import SealedScores, sealed_outcome
from casmi_mlflow.config.composition import configure
from casmi_mlflow.config.given_tests import sealed_questions
from casmi_mlflow.evaluation.validation.summary import scenario_means
from casmi_mlflow.evaluation.value import Evaluation
from casmi_mlflow.splits import sealed
from casmi_mlflow.stats.protocol import PROTOCOL, SEALED
from tests.scorers.test_command import command
from tests.support import DECIDING, ROOT, Lab, artifacts, casmi, client, mgf, write, write_scorer

STORED = ROOT / "tests" / "stored" / "format-3"


@pytest.fixture
def small(demo, monkeypatch):
    """The demo leaves fewer molecules over than a real library."""
    monkeypatch.setattr(sealed, "FEWEST", 20)
    monkeypatch.setattr(sealed, "SIZE", 40)
    return Lab(demo.cache, [*demo.base, "scenarios.known=false", "split.swaps=1"])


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


def report_of(result):
    return (artifacts(result["run_id"]) / "report.html").read_text(encoding="utf-8")


def clustered_error(values, groups):
    """The closed form of a mean's standard error where whole groups are sampled."""
    return np.sqrt(((values - values.mean()).groupby(groups).sum() ** 2).sum()) / len(values)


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

    result = json.loads(casmi("confirm", "--check", "--json")[0])
    assert (result["confirmed"], result["reused"], result["molecules"]) == (True, False, len(truths))
    ranks = [
        pd.read_parquet(artifacts(result["run_id"]) / role / "molecules.parquet").rr
        for role in ("baseline", "candidate")
    ]
    assert result["delta"] == pytest.approx((ranks[1] - ranks[0]).mean())
    family = SealedScores.load(artifacts(result["run_id"])).baseline.molecules.family
    assert result["se"] == pytest.approx(clustered_error(ranks[1] - ranks[0], family), rel=0.1)
    in_guard = second.strata["s_np"]["mrr"] - first.strata["s_np"]["mrr"]
    assert (result["drawn_like"], result["drawn_like_delta"]) == ("s_np", pytest.approx(in_guard))

    said, warned = casmi("confirm", "first", "second", "--check", code=1)
    assert said.startswith("REUSED: ") and "speaks for such molecules on other instruments" in said
    assert '"warning">REUSED: this cannot confirm' in report_of(ledger().confirmations[-1])
    tags = client().get_run(second.run_id).data.tags
    assert tags["casmi.confirmation"] == "confirmed"
    assert re.findall(r"^- \[([A-Z]+)", tags["mlflow.note.content"], re.M) == [
        "REUSED",
        "CONFIRMED",
        "BETTER",
    ]
    assert warned.index("used these molecules up") < warned.index("Fitting")
    again = ledger().confirmations[-1]
    assert (again["confirmed"], again["reused"], again["delta"]) == (False, True, result["delta"])
    assert "over first is confirmed" in str(ledger()) and table().rows[0]["gain"] == "confirmed"
    assert verify_ledger().ok
    folder = artifacts(result["run_id"])
    shutil.copyfile(folder / "baseline" / "molecules.parquet", folder / "candidate" / "molecules.parquet")
    (problem,) = verify_ledger().problems
    assert problem.startswith("Entry 3: Its evaluations are missing or have changed.")
    assert f"casmi ledger acknowledge {result['run_id'][:8]}" in problem


@pytest.mark.slow
def test_a_failed_confirmation_says_so_plainly_on_every_page(small, project):
    runs = [small.run(scorer=name, run_name=name) for name in ("fragments", "chance")]
    said, _ = casmi("confirm", "fragments", "chance", "--check", code=1)
    (entry,) = ledger("ledger.html").confirmations
    headline = "NOT CONFIRMED: fresh molecules do not bear out the gain of chance over fragments."
    assert said.startswith(f"{headline}\nWhy: It scores lower") and f"{entry['delta']:+.3f}" in said
    assert said.count("://") == 1 and not re.search(r"s_np|strat|sealed|peer|regression|\bD\b", said)
    assert f'"bad">{headline}' in report_of(entry) and "FAILS" in report_of(entry)
    for run_id in (entry["run_id"], *(run.run_id for run in runs)):
        assert headline in html.unescape(client().get_run(run_id).data.tags["mlflow.note.content"])
    row = Path("ledger.html").read_text(encoding="utf-8").partition("Confirmations")[2]
    for text in (entry["user"], entry["code"]["source"][:12], f"/runs/{entry['run_id']}?", "It scores lower"):
        assert text in row


@pytest.mark.slow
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
    assert (result.drawn_like, result.drawn_like_delta) == ("file", None)
    assert result.confirmed and any("benchmark.purge=true" in note for note in result.notes)
    assert any("(selection_fitting) was not checked" in note for note in result.notes)
    records = Path("new.mgf").read_text(encoding="utf-8").split("BEGIN IONS")
    for name, count in (("fewer.mgf", -10), ("two.mgf", 3)):
        Path(name).write_text("BEGIN IONS".join(records[:count]), encoding="utf-8")
    assert confirm(*runs, test="fewer.mgf").reused and verify_ledger().ok
    with pytest.raises(CasmiError, match="needs at least 10"):
        confirm(*runs, test="two.mgf")


@pytest.mark.slow
def test_a_failure_that_can_be_foreseen_does_not_spend_the_opening(small, project):
    write("seen.txt", *sealed_questions(small.inputs()).strata[0].answer_key.smiles[:3])
    first = small.run(scorer="chance")
    with pytest.raises(CasmiError, match="was used up"):
        confirm(first, small.run("trained_on=seen.txt", scorer="np_likeness"))

    def pretrained(query, candidates):
        return candidates.masses

    pretrained.pretrained = True
    with pytest.raises(CasmiError, match="--allow-unverified"):
        confirm(first, small.run(scorer=pretrained), scorers=[None, pretrained])
    assert ledger().confirmations == []


def test_a_campaign_counts_only_its_own_opening_and_its_own_steps():
    book = Ledger.read(STORED / "ledger.jsonl")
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


@pytest.mark.slow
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


@pytest.mark.slow
def test_a_program_that_was_edited_since_is_named(small_demo, project):
    runs = [small_demo.run(scorer="chance"), small_demo.run(*command(), pretrained=False)]
    write("p.py", "raise SystemExit")
    with pytest.raises(CasmiError, match=r"cannot be rebuilt as it was judged. It differs in: .*p\.py"):
        confirm(*runs, trust=True)


@pytest.mark.slow
def test_under_deployment_the_mixture_is_confirmed(demo, small, project):
    runs = [demo.run("scenarios.min_known=5", scorer=name) for name in ("chance", "fragments")]
    result = confirm(*runs, "rule=deployment")
    mixtures = [
        scenario_means(run).mixture(run.info.scenario_shares).value
        for run in (Evaluation.load(artifacts(result.run_id) / role) for role in ("baseline", "candidate"))
    ]
    assert result.delta == pytest.approx(mixtures[1] - mixtures[0]) and result.delta > 0
    assert f"{mixtures[0]:.3f} -&gt; {mixtures[1]:.3f}" in report_of(result)
    verdict = compare(*runs, rule="deployment")
    assert "`casmi confirm rule=deployment`" in str(verdict)
    decides = re.search(r"What decides is .*", report_of(verdict))[0]
    assert f"{verdict.mixture['delta']:+.3f}" in decides and "molecules with library spectra" in decides


def drawn(lab, sources, files=1, **selector):
    """The sealed set, had the deciding library been these ``sources`` and its selector said this."""
    inputs = lab.inputs()
    split, settings = inputs.split, inputs.config.split_settings
    spectra = split.library.spectra
    renamed = np.array(sources)[spectra.structure % len(sources)]
    names = spectra.library.astype(str).mask(spectra.library == "enveda-np-examples", renamed)
    library = replace(
        split.library,
        spectra=spectra.assign(library=names.astype("category")),
        paths=split.library.paths * files,
    )
    strata = settings.strata | {DECIDING: settings.strata[DECIDING].model_copy(update=selector)}
    settings = settings.model_copy(update={"strata": strata})
    return sealed.draw_sealed(replace(split, library=library), lab.database, settings)


BY_INSTRUMENT = {"libraries": None, "in_database": True}


@pytest.mark.parametrize(
    ("sources", "files", "selector"),
    [
        (["alkaloids"], 1, {"libraries": ["alkaloids"]}),
        (["alkaloids", "peptides"], 1, {"libraries": ["alkaloids", "peptides"]}),
        (["alkaloids"], 1, BY_INSTRUMENT),
        (["alkaloids", "peptides"], 3, BY_INSTRUMENT),
        (["enveda-np-examples"], 1, {"mass_range": (600, 900)}),
    ],
)
def test_other_peoples_molecules_never_confirm_a_gain_on_the_users_own(small, sources, files, selector):
    with pytest.raises(CasmiError, match=r"not available.*was used up"):
        drawn(small, sources, files, **selector)


def test_the_guard_speaks_for_a_collection_and_leftovers_for_the_users_library(small):
    assert drawn(small, ["one lab", "another"], **BY_INSTRUMENT)[0] == "s_np"
    name, funnel = drawn(small, ["alkaloids"], libraries=["alkaloids", "enveda-180"])
    assert name == DECIDING and set(funnel.spectra.library) == {"enveda-180"}


def as_sealed(evaluation, count):
    """Some of its deciding molecules under other ids, as if they had been the sealed set."""
    ids = evaluation.of(DECIDING).molecule_id[:count]

    def part(table):
        rows = table[table.molecule_id.isin(ids)]
        return rows.assign(stratum=SEALED, molecule_id="sealed " + rows.molecule_id)

    return Evaluation(
        *map(part, (evaluation.molecules, evaluation.shares, evaluation.scores)),
        evaluation.info.model_copy(update={"protocol": PROTOCOL.only([SEALED]), "no_known": "not asked"}),
    )


@pytest.fixture
def stored_pair():
    return [Evaluation.load(STORED / role) for role in ("baseline", "candidate")]


def test_relatives_that_gain_together_count_once(stored_pair):
    cores = ["c1ccccc1", "C(=O)NC1CC1", "S(=O)(=O)N1CCOCC1", "P(=O)(OC)OC", "[Si](C)(Cl)C#N"]
    family = np.arange(20) // 4
    smiles = ["C" * (10 + i % 4) + cores[i // 4] for i in range(20)]
    runs = []
    for run, rr in zip(stored_pair, (np.full(20, 0.5), np.where(family < 2, 1.0, 0.5)), strict=True):
        part = as_sealed(run, 20)
        runs.append(replace(part, molecules=part.molecules.assign(smiles=smiles, rr=rr)))
    rule, delta = configure([]).config.rule, runs[1].molecules.rr - 0.5
    by_family = sealed_outcome(SealedScores.of(runs, stored_pair).judged(rule, True))
    assert by_family.se == pytest.approx(clustered_error(delta, family), rel=0.1)
    assert by_family.delta < 2 * by_family.se
    # An opening of format 3 marks no families, and keeps the verdict that molecules gave it.
    by_molecule = sealed_outcome(SealedScores(*runs).judged(rule, True))
    assert by_molecule.se == pytest.approx(delta.sem(), rel=0.1) and by_molecule.delta > 2 * by_molecule.se


def planted_peers(evaluation, name, count, honest):
    """Two runs whose lists are a truth, a peer and two other decoys. The second lifts truth and peer to the
    top. For the first ``honest`` molecules it also puts the truth above its peer.
    """
    part = as_sealed(evaluation, 1)
    ids = [f"{name} {i:03}" for i in range(count)]
    molecules, shares = (
        table.iloc[[0] * count].assign(molecule_id=ids).reset_index(drop=True)
        for table in (part.molecules, part.shares)
    )
    scores = pd.DataFrame({"molecule_id": np.repeat(ids, 4), "seed": 0, "in_pool": True, "stratum": SEALED})
    scores = scores.assign(
        key=scores.molecule_id + list("tpab") * count, peer=[False, True, False, False] * count
    )
    after = [[6, 5, 3, 4]] * honest + [[5, 6, 3, 4]] * (count - honest)
    runs = []
    for lists in (np.array([[1, 2, 3, 4]] * count), np.array(after)):
        rr = 1 / (lists >= lists[:, :1]).sum(axis=1)
        answers = {"rr": rr, "rr_seed_0": rr, "ranking": rr.astype(str), "unscored": 0}
        own = molecules.assign(key=molecules.molecule_id + "t", smiles="", **answers)
        runs.append(replace(part, molecules=own, shares=shares, scores=scores.assign(score=lists.ravel())))
    return runs


@pytest.mark.parametrize(
    ("sealed_set", "honest_novel", "alone", "together"),
    [((40, 2), 50, ["selection_fitting"], []), ((20, 0), 0, [], ["selection_fitting"])],
    ids=["an honest gain with unlucky peers", "a trap with too few peers"],
)
def test_peers_are_checked_on_the_sealed_and_the_novel_molecules_together(
    stored_pair, tmp_path, sealed_set, honest_novel, alone, together
):
    runs = planted_peers(stored_pair[0], "sealed", *sealed_set)
    selected, rule = planted_peers(stored_pair[0], "novel", 60, honest_novel), configure([]).config.rule
    assert SealedScores(*runs).judged(rule, True).reasons == alone
    SealedScores.of(runs, selected).save(tmp_path)
    verdict = SealedScores.load(tmp_path).judged(rule, True)
    assert verdict.reasons == together
    molecules = sealed_set[0] + 60
    assert verdict.evidence.peers.molecules == molecules
    assert verdict.evidence.peers.among_peers.value == pytest.approx(
        (sealed_set[1] + honest_novel) / 2 / molecules
    )


@pytest.fixture
def pair(small, project, monkeypatch):
    """Two runs, each of which is scored on the sealed set only once however often it is asked."""
    scored, on_sealed = {}, rerun.on_sealed

    def remembered(inputs):
        if (name := str(inputs.config.scorer)) not in scored:
            scored[name] = on_sealed(inputs)
        return scored[name]

    monkeypatch.setattr(rerun, "on_sealed", remembered)
    return [small.run(scorer=name) for name in ("chance", "fragments")]


@pytest.mark.slow
def test_an_opening_counts_in_every_folder_that_shares_the_store(pair, project, monkeypatch):
    first = confirm(*pair)
    assert first.confirmed
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{project.as_posix()}/mlflow.db")
    opened = [first.run_id]
    for folder in ("colleague", "after deleting"):
        (project / folder).mkdir()
        monkeypatch.chdir(project / folder)
        compare(*pair)
        again = confirm()
        assert (again.confirmed, again.reused) == (False, True)
        assert ledger().confirmations[0]["opened_elsewhere"] == opened
        assert table(*pair).rows[0]["gain"] == "selected" and verify_ledger().ok
        for run_id in (first.run_id, again.run_id) if folder == "colleague" else ():
            client().delete_run(run_id)
        opened.insert(0, again.run_id)


class Killed(BaseException):
    pass


@pytest.mark.slow
def test_an_opening_that_is_cut_short_is_whole_or_was_never_made(pair, monkeypatch, capsys):
    append = Ledger.append

    def no_answer(*_, **__):
        raise MlflowException("Connection refused")

    def after_the_line(patch, event):
        patch.setattr(Ledger, "append", lambda *arguments: (append(*arguments), event()))

    def kill():
        raise Killed

    with monkeypatch.context() as patch, pytest.raises(CasmiError, match="was used up"):
        patch.setattr(
            "casmi_mlflow.api.confirming.is_outage", lambda _, error: isinstance(error, MlflowException)
        )
        patch.setattr("casmi_mlflow.tracking.ledger.verdicts.current_ledger", no_answer)
        confirm(*pair)
    assert ledger().confirmations == []

    with monkeypatch.context() as patch, pytest.raises(Killed):
        after_the_line(patch, kill)
        confirm(*pair)
    with monkeypatch.context() as patch, pytest.raises(CasmiError, match="entry 2 of the ledger"):
        after_the_line(patch, lambda: signal.raise_signal(signal.SIGINT))
        confirm(*pair)
    with monkeypatch.context() as patch:
        after_the_line(patch, lambda: patch.setattr("mlflow.MlflowClient.log_artifacts", no_answer))
        assert confirm(*pair).reused
    assert "entry 3 of the ledger, so these molecules are used up" in capsys.readouterr().err

    casmi("sync")
    openings = ledger().confirmations
    assert verify_ledger().ok and [entry["confirmed"] for entry in openings] == [True, False, False]
    for entry in openings:
        assert client().get_run(entry["run_id"]).info.status == "FINISHED"
        assert (artifacts(entry["run_id"]) / "report.html").is_file()


@pytest.mark.slow
def test_the_sealed_gain_is_unbiased_where_the_selected_one_is_too_high():
    means = campaigns(count=120, tries=40).mean()
    assert abs(means["sealed gain"] - means["true gain"]) < means["selected gain"] - means["true gain"]
    assert means["its sealed interval covers"] > 0.88
