"""Training inside the run: its logs, its validation fold, its checkpoints and its proposals."""

import json
import os
import shutil
import uuid
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import mlflow
import numpy as np
import pytest
from rdkit import Chem

from casmi_mlflow import Scorer, find_analogs, metric_key, sweep
from casmi_mlflow.chem.key_cache import identify_all, with_readable_forms
from casmi_mlflow.chem.keys import parse
from casmi_mlflow.scorers.framework.proposals import Proposals
from tests.support import DECIDING, ROOT, all_runs, casmi_process, client, output_of, start


@pytest.fixture
def fluent(project, monkeypatch):
    """MLflow remembers its first default store, where a user's process has only one."""
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{project.as_posix()}/mlflow.db")


class Logging(Scorer):
    def __init__(self, tag="", own_run=False):
        self.tag, self.own_run = tag, own_run

    def fit(self, training):
        def build():
            with mlflow.start_run() if self.own_run else nullcontext():
                mlflow.log_param("spectra", len(training))
                for step in range(3):
                    mlflow.log_metric("loss", training.seed - step, step=step)

        training.cached(build, version=self.tag)

    def score(self, query, candidates):
        return candidates.masses


def fit_runs():
    return [run for run in all_runs() if run.data.tags.get("casmi.kind") == "fit"]


@pytest.mark.parametrize("style", ["plain", "own run", "within the caller's run"])
@pytest.mark.slow
def test_what_a_fit_logs_lands_in_a_child_run_that_a_cache_hit_links_to(small_demo, fluent, style):
    scorer = Logging(uuid.uuid4().hex, own_run=style == "own run")
    with mlflow.start_run() if "caller" in style else nullcontext():
        first = small_demo.run(scorer=scorer, seeds=[0, 1])
    assert {(run.info.run_name, run.data.metrics["loss"], run.info.status) for run in fit_runs()} == {
        (f"fit-{DECIDING}-seed_{seed}", seed - 2, "FINISHED") for seed in (0, 1)
    }
    assert {run.data.tags["mlflow.parentRunId"] for run in fit_runs()} == {first.run_id}
    second = small_demo.run(scorer=scorer, seeds=[0, 1])
    assert second.fits == [fit | {"cached": True} for fit in first.fits] and len(fit_runs()) == 2
    assert mlflow.active_run() is None
    metrics = client().get_run(second.run_id).data.metrics
    assert metrics["cost/fit_seconds"] == second.cost["fit_seconds"] > 0 < metrics["cost/query_seconds"]
    assert next(iter(metrics)) == f"1_mrr/{DECIDING}"  # which the compare view's chart opens on


@pytest.mark.slow
def test_a_sweeps_fits_have_the_values_of_their_trials(small_demo, fluent):
    tags = [f"t{uuid.uuid4().hex}" for _ in range(2)]
    space = f"+sweep.space.scorer.tag={{type:categorical,choices:[{','.join(tags)}]}}"
    sweep(small_demo.settings, "sweep.grid=true", space, scorer=Logging())
    assert {(run.info.run_name, run.data.params.get("scorer.tag")) for run in fit_runs()} == {
        (f"fit-{DECIDING}-seed_0 tag={tag}", tag) for tag in tags
    }


def test_the_validation_fold_is_purged_and_scores_as_the_metric_does(demo, capsys):
    fold = demo.view().validation(10)
    assert "of the training spectra" in capsys.readouterr().err
    truths = demo.view().structures.set_index("key").smiles[fold.truth]
    assert not find_analogs(list(truths), list(fold.training.structures.smiles)).any()
    key_of = {query.molecule_id: key for query, key in zip(fold.queries, fold.truth, strict=True)}
    assert fold.mrr(lambda query, options: options.keys == key_of[query.molecule_id]) == np.mean(
        list(map(any, fold.labels))
    )
    chance = [sum(1 / np.arange(1, 26)[: len(own)]) / len(own) * own.any() for own in fold.labels]
    assert fold.mrr(lambda _, options: np.zeros(len(options))) == pytest.approx(np.mean(chance))


def test_no_two_training_sets_seeds_or_shapes_share_a_folder(demo):
    def folders():
        views = [
            demo.view(),
            demo.view(1),
            demo.view().subset([0, 1]),
            demo.prepared.questions("s_np").view(0),
        ]
        return [view.folder(width=width) for view in views for width in (1, 2)]

    assert len(set(folders())) == 8 and folders() == folders()


def test_a_refit_says_what_changed(demo, capsys):
    for width in (uuid.uuid4().hex, uuid.uuid4().hex):
        demo.view().cached(lambda: 1, version=1, width=width)
    assert f"afresh for {DECIDING}, as width changed" in capsys.readouterr().err


@pytest.mark.slow
def test_the_network_example_stops_early_resumes_and_survives_an_edit(small_demo, fluent):
    shutil.copytree(ROOT / "examples", "examples")
    trainer, source = Path("examples/network_training.py"), Path("examples/network.py")
    kill = "        if len(mrrs) == 2 and not os.path.exists('killed'):\n"
    kill += "            os.mkdir('killed')\n            os.kill(os.getpid(), 9)\n        mrrs.append("
    text = trainer.read_text(encoding="utf-8").replace("        mrrs.append(", kill)
    trainer.write_text(f"{text}import os  # {uuid.uuid4()}", encoding="utf-8")
    for path in Path("examples").glob("*.py"):
        os.utime(path, (1, 1))
    text = source.read_text(encoding="utf-8")
    settings = [
        *small_demo.settings,
        "scorer=examples/network.yaml",
        "scorer.hidden=8",
        "scorer.steps=2",
        "--json",
    ]
    output_of(start("evaluate", *settings), -9)
    first = json.loads(casmi_process("evaluate", *settings)[0])
    steps = [
        point.step for point in client().get_metric_history(first["fits"][0]["run_id"], "validation_mrr")
    ]
    assert steps[0] == 3 and steps[-1] < 30
    source.write_text(text.replace("np.sqrt(bits.sum(axis=1) + 1)", "-1"), encoding="utf-8")
    second = json.loads(casmi_process("evaluate", *settings)[0])
    assert (
        second["fits"][0]["cached"] and second["strata"][DECIDING]["mrr"] != first["strata"][DECIDING]["mrr"]
    )


def test_a_scorer_chooses_its_batch_size(small_demo):
    sizes = []

    class Batched(Scorer):
        def __init__(self, size):
            self.size = self.queries_per_batch = size

        def score_batch(self, queries, candidates):
            sizes.append((self.size, len(queries)))
            return [own.masses for own in candidates]

    for size in (7, None):
        small_demo.evaluation(scorer=Batched(size))
    assert max(n for size, n in sizes if size) == 7 and (None, 120) in sizes


def test_proposals_come_in_any_usual_form_and_each_loss_is_counted(demo):
    questions = demo.prepared.questions(DECIDING)
    query = max(questions.queries(), key=lambda one: len(questions.candidates_of(one)))
    listed = questions.candidates_of(query)
    kept, new = listed.take(np.arange(3)), listed.smiles[3:7]
    respelt = [Chem.MolToSmiles(parse(text), canonical=False, rootedAtAtom=5) for text in kept.smiles]
    catalogue = replace(
        questions.catalogue, settings=questions.catalogue.settings.model_copy(update={"max_proposals": 3})
    )
    proposals = Proposals(catalogue)
    offered = [*respelt, "C1CC", 5, "CCO", parse(new[0]), (new[1], 0.5), new[1], new[2], new[3]]
    assert set(proposals.joined(query, kept, offered).keys) == set(listed.keys[:6])
    assert proposals.counts == {
        "kept": 3, "candidate": 3, "unreadable": 2, "outside_window": 1, "repeated": 1, "over_limit": 1
    }  # fmt: skip


def test_every_smiles_that_is_handed_out_can_be_read(example):
    odd = identify_all(["NC(CC[P+](=O)O)C(=O)O"], example.prepared.resources)
    assert parse(odd.smiles.iloc[0]) is None
    assert metric_key(with_readable_forms(odd).smiles.iloc[0]) == odd.key.iloc[0]
    assert all(map(parse, example.prepared.split.library.readable_structures.smiles))
    assert example.prepared.pool.fingerprints.any(axis=1).all()
