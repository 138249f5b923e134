import json
import os
import random
import shlex
from collections import Counter
from pathlib import Path
from typing import ClassVar

import numpy as np
import pandas as pd
import pytest
import yaml
from optuna.storages import InMemoryStorage

from casmi_mlflow import CasmiError, Scorer, compare, ledger, sweep, verify_ledger
from casmi_mlflow.evaluation.marking import marked_rounds, mean_over
from casmi_mlflow.scorers import analog
from casmi_mlflow.scorers.framework.values import plain_id
from casmi_mlflow.tuning.crossfit import WINNER_FOR, objectives, run_studies
from casmi_mlflow.tuning.space import read_space
from tests.support import (
    DECIDING,
    Lab,
    all_runs,
    artifacts,
    casmi,
    casmi_process,
    client,
    start,
    wait_for,
    write_scorer,
)

X = "+sweep.space.scorer.x={type:float,low:0,high:1}"


def children(parent):
    return [run for run in all_runs() if run.data.tags.get("mlflow.parentRunId") == parent]


class Peaked:
    """Best at x = 0.7."""

    deterministic, pretrained = True, False

    def __init__(self, planted, x=0.0, y=0.0):
        self._planted, self.x, self.y = planted, x, y

    def score(self, query, candidates):
        self._planted._skill = 1.8 - 5 * (self.x - 0.7) ** 2 + self.y
        return self._planted.score(query, candidates)


@pytest.mark.slow
def test_a_planted_optimum_is_found_and_accepted_and_the_back_door_is_shut(small_demo, project):
    scorer = Peaked(small_demo.planted())
    small_demo.run(scorer=scorer, run_name="base")
    small_demo.run("scorer.x=0.3", scorer=scorer, run_name="before")
    result = sweep(small_demo.settings, X, "sweep.trials=10", scorer=scorer)
    assert result["best_params"]["scorer.x"] == pytest.approx(0.7, abs=0.12)
    # Each study's winner, run afresh and read on the fold that the study never saw.
    unseen = [
        small_demo.deciding_only(
            f"scorer.x={result['studies'][f'fold_{1 - fold}']['params']['scorer.x']}", scorer=scorer
        )
        .molecules.query(f"fold == {fold}")
        .rr
        for fold in (0, 1)
    ]
    assert result["mrr_out_of_fold"] == pytest.approx(pd.concat(unseen).mean())
    assert compare("base", result)["verdict"] == "accept"
    trials = children(result.run_id)
    assert len(trials) == 30 and sum("swapped" in run.data.metrics for run in trials) == 3
    assert {"best.yaml", "history.png", "importance.png"} <= set(os.listdir(artifacts(result.run_id)))

    inflated = f"from_sweep={result.run_id} instead"
    assert inflated in small_demo.run("scorer.x=0.7", scorer=scorer, run_name="copy")["warnings"][-1]
    with pytest.raises(CasmiError, match=f"scorer.x from 0.0 to 0.7.*from_sweep={result.run_id}"):
        compare("base", "copy")
    assert compare("base", "before")["tuned_on_deciding"] == []
    compare("base", "copy", allow_swept=True)
    entry = ledger()["entries"][-1]
    assert entry["flags"]["allow_swept"] and entry["tuned_on_deciding"][0]["key"] == "scorer.x"

    same = small_demo.run(f"from_sweep={result.run_id}", scorer=scorer)
    assert compare(result, same)["reasons"] == ["no_change"]
    assert inflated not in " ".join([*result["warnings"], *same["warnings"]])
    assert compare("champion", small_demo.run(f"from_sweep={result.run_id}", "scorer.y=0.7", scorer=scorer))[
        "promoted"
    ]
    for overrides, message in (
        (["scorer.x=1"], "set by from_sweep"),
        (["strata.s_np_tims.size=50"], "another split"),
    ):
        with pytest.raises(CasmiError, match=message):
            small_demo.run(f"from_sweep={result.run_id}", *overrides, scorer=scorer)
    assert verify_ledger()["ok"]
    lab = Lab(small_demo.cache, [*small_demo.base, "purge.scope=joint"])  # another split, the same molecules
    joint = lab.run("scorer.x=0.7", scorer=Peaked(lab.planted()))
    with pytest.raises(CasmiError, match="from_sweep"):
        compare(joint, joint)
    client().delete_run(result.run_id)
    with pytest.raises(CasmiError, match="from_sweep"):
        compare("before", "copy")


@pytest.mark.slow
def test_a_noise_seed_fools_the_best_trial_and_not_the_out_of_fold_result(demo, project, monkeypatch):
    """Real studies, on each seed's reciprocal ranks scored once beforehand."""
    monkeypatch.setattr("casmi_mlflow.tuning.studies.open_storage", lambda *_: InMemoryStorage())
    inputs = demo.inputs("+sweep.space.scorer.seed={type:int,low:0,high:149}", scorer=demo.planted(1.5))
    method, config, truths = inputs.method(), inputs.config, demo.prepared.split.of(DECIDING)
    questions, fold = demo.prepared.questions(DECIDING), truths.fold.to_numpy()
    fits = (method.fitted(questions, 0, changes={"scorer.seed": seed}) for seed in range(150))
    rr = np.array([mean_over(marked_rounds(fit, questions, [0])) for fit in fits])
    rows = {part: goal.questions.answer_key.index for part, goal in objectives(demo.prepared, method).items()}
    goals = {
        part: lambda params, own=own: rr[params["scorer.seed"], own].mean() for part, own in rows.items()
    }
    space, passed, sweeps = read_space(config.sweep.space, config.scorer), Counter(), 20
    for repeat in range(sweeps):
        settings = config.sweep.model_copy(update={"trials": 25, "seed": repeat})
        studies = run_studies(f"noise-{repeat}", goals, space, settings, lambda *_: None)
        seed = {WINNER_FOR[part]: study.best().params["scorer.seed"] for part, study in studies.items()}
        for name, result in (
            ("best", rr[seed[-1]]),
            ("out_of_fold", np.where(fold == 0, rr[seed[0]], rr[seed[1]])),
        ):
            gain = config.bootstrap.mean(result - rr[repeat], DECIDING)
            passed[name] += gain.value > 2 * gain.se
    assert passed["best"] >= 0.2 * sweeps and passed["out_of_fold"] <= 0.05 * sweeps, passed


class Recording(Scorer):
    calls: ClassVar[list] = []

    def __init__(self, x=0.0):
        self.x = x

    def score(self, query, candidates):
        self.calls.append((self.x, plain_id(query.molecule_id)))
        return np.sin(self.x * 99 * candidates.columns["np_likeness"])


@pytest.fixture
def unshared(monkeypatch):
    monkeypatch.setattr("casmi_mlflow.tuning.space.RANDOM_TRIALS", 0)


class Counting(Recording):
    fits: ClassVar[list] = []

    def fit(self, training):
        self.fits.append((training.stratum, self.x))


@pytest.mark.parametrize("grid", [True, False])
def test_three_points_make_three_fits_and_each_half_gets_the_others_best(small_demo, project, grid):
    Counting.fits.clear()
    points = ["sweep.grid=true", "+sweep.space.scorer.x={type:categorical,choices:[0.1,0.5,0.9]}"]
    result = sweep(small_demo.settings, points if grid else [X, "sweep.trials=3"], scorer=Counting)
    tried = [x for stratum, x in Counting.fits if stratum == DECIDING]
    assert len(tried) == len(set(tried)) == 3 and len(result.tables["trials"]) == 9
    ranks = pd.DataFrame({x: small_demo.deciding_only(scorer=Recording(x)).molecules.rr for x in tried})
    half = small_demo.prepared.split.of(DECIDING).fold
    crossed = [ranks[half == own][ranks[half != own].mean().idxmax()] for own in (0, 1)]
    assert result.mrr_out_of_fold == pytest.approx(pd.concat(crossed).mean())


def test_the_sweep_that_a_refused_multirun_prints_can_be_run(small_demo, project):
    error = casmi("evaluate", "-m", *small_demo.settings, "scorer=analog", "scorer.power=2,3", code=2)[1]
    result = json.loads(casmi(*shlex.split(error.splitlines()[-1])[1:], "--json")[0])
    assert result["studies"]["all"]["trials"] == 2 and result["best_params"]["scorer.power"] in (2, 3)


@pytest.mark.slow
def test_each_molecule_is_scored_by_a_winner_that_never_saw_it(demo, project, unshared):
    result = sweep(demo.settings, X, "sweep.trials=3", scorer=Recording)
    molecules, calls = (
        demo.prepared.split.molecules.set_index("molecule_id"),
        pd.DataFrame(Recording.calls, columns=["x", "id"]),
    )
    folds = calls.id.map(molecules.fold).groupby(calls.x).agg(set)  # the other strata are fold -1
    winners = {study["params"]["scorer.x"] for study in result["studies"].values()}
    for _, trial in result.tables["trials"].iterrows():
        if trial["scorer.x"] not in winners:
            assert folds[trial["scorer.x"]] == {"fold_0": {0}, "fold_1": {1}, "all": {0, 1}}[trial.study]
    for part, fold in WINNER_FOR.items():
        plain = demo.evaluation(
            f"scorer.x={result['studies'][part]['params']['scorer.x']}", scorer=Recording
        ).molecules
        assert result.tables["molecules"].rr[plain.fold == fold].equals(plain.rr[plain.fold == fold])


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("purge.mces=8", "weaker than the protocol"),
        ("purge.tanimoto=null", "weaker than the protocol"),
        ("purge.rung=key", "leaky ladder rung"),
        *(
            (f"+sweep.space.{key}={{type:int,low:1,high:9}}", "only keys under scorer")
            for key in ("data.demo.seed", "strata.s_np_tims.size", "pool.ppm", "casemix.rare")
        ),
        ("+sweep.space.scorer._target_={type:categorical,choices:[a]}", "which the scorer lacks"),
        ("+sweep.objective=s_np", "Unknown config key sweep.objective"),
        ("sweep.space.scorer.power.low=99", "low at most high"),
        ("scorer=chance", "no search space"),
        ("trained_on=seen.smi", "contaminated model cannot be swept"),
        ("sweep.storage=sqlite:///mlflow.db", "cannot share"),
    ],
)
def test_refusals_come_before_any_trial(demo, project, override, message):
    Path("seen.smi").write_text(demo.prepared.split.of(DECIDING).smiles[0], encoding="utf-8")
    with pytest.raises(CasmiError, match=message):
        sweep(demo.settings, override)
    assert [run.info.status for run in all_runs()] == ["FAILED"]


@pytest.mark.renders
def test_a_failed_trial_is_recorded_and_only_all_failing_is_fatal(small_demo, project):
    scorer = write_scorer(
        "def score(query, candidates, x):\n    assert x < 0.5, 'too big'\n    return candidates.masses", x=0.1
    )
    result = sweep(small_demo.settings, scorer, X, "sweep.trials=5")
    failed = [run for run in children(result.run_id) if run.info.status == "FAILED"]
    assert len(failed) == (result.tables["trials"]["scorer.x"] >= 0.5).sum() > 0
    assert "too big" in failed[0].data.tags["casmi.error"]
    with pytest.raises(CasmiError, match=r"All 2 trials failed.*too big"):
        sweep(small_demo.settings, scorer, X, "sweep.space.scorer.x.low=0.6", "sweep.trials=2")


@pytest.mark.slow
def test_trials_repeat_no_search_and_the_best_config_is_ready_to_use(demo, project, monkeypatch):
    searched, search = Counter(), analog.query_references
    monkeypatch.setattr(
        analog,
        "query_references",
        lambda q, settings: searched.update([plain_id(q.query_id)]) or search(q, settings),
    )
    result = sweep(
        demo.settings,
        "sweep.trials=3",
        f"scorer.search.noise={0.011 + random.random() / 1e6}",
        "checks.batch_sample=1",
        "scenarios.known=false",
    )
    assert len(searched) == 140 * 6 and sum(count > 1 for count in searched.values()) == 4  # the batch checks
    shipped = demo.deciding_only(f"scorer={artifacts(result.run_id) / 'best.yaml'}")
    assert shipped.of(DECIDING).rr.mean() == pytest.approx(result["mrr_best_trial"])


# Notes each trial as it starts, and waits while a file tells it to.
WATCHED = """
import os, pathlib, time
import numpy as np
class score:
    def __init__(self, x):
        self.x = x
    def fit(self, training):
        with open("started", "a") as file:
            print(os.getpid(), self.x, file=file)
        while WAIT:
            time.sleep(0.05)
    def score(self, query, candidates):
        return np.sin(self.x * 99 * candidates.columns["np_likeness"])
"""


def started():
    return (
        [line.split() for line in Path("started").read_text(encoding="utf-8").splitlines()]
        if Path("started").exists()
        else []
    )


@pytest.mark.slow
def test_a_killed_sweep_resumes_with_no_lost_or_repeated_trial(small_demo, project):
    hang = "os.path.exists('hang') and len(pathlib.Path('started').read_text().splitlines()) == 3"
    settings = [*small_demo.settings, write_scorer(WATCHED.replace("WAIT", hang), x=0.0), X, "sweep.trials=4"]
    Path("hang").touch()
    process = start("sweep", *settings)
    wait_for(lambda: len(started()) == 3, process)
    process.kill()
    process.communicate()
    Path("hang").unlink()
    (parent,) = (run.info.run_id for run in all_runs() if "casmi.sweep" in run.data.tags)
    result = json.loads(casmi_process("sweep", *settings, "--json")[0])
    tried = [float(x) for _, x in started()[:5]]
    assert result["run_id"] == parent and tried[2] == tried[3] and len(children(parent)) == 12
    recorded = pd.read_csv(artifacts(parent) / "trials.csv")["scorer.x"].tolist()
    assert recorded == pytest.approx((tried[:3] + tried[4:]) * 3)
    assert json.loads(casmi_process("sweep", *settings, "--json")[0]) == result and len(all_runs()) == 13


@pytest.mark.parametrize(
    "storage", ["null", "sqlite:///studies.db", *filter(None, [os.environ.get("CASMI_TEST_STORAGE")])]
)
@pytest.mark.slow
def test_two_workers_share_one_study(small_demo, project, storage):
    alone = "len({line.split()[0] for line in open('started')}) < 2"
    settings = [
        *small_demo.settings,
        write_scorer(WATCHED.replace("WAIT", alone), x=0.0),
        X,
        "sweep.trials=6",
    ]
    workers = [start("sweep", *settings, f"sweep.storage={storage}", "--json") for _ in range(2)]
    outputs = [worker.communicate(timeout=600) for worker in workers]
    assert [worker.returncode for worker in workers] == [0, 0], outputs
    first, second = (json.loads(out) for out, _ in outputs)
    assert first == second and len(children(first["run_id"])) == 18 and len(all_runs()) == 19
    assert len({pid for pid, _ in started()}) == 2 and len({x for _, x in started()}) == 6


@pytest.mark.slow
def test_a_committed_best_config_scores_as_its_sweep_did_and_opens_no_back_door(small_demo, project):
    source = WATCHED.replace(
        "while WAIT", "__import__('mlflow').log_metric('loss', self.x)\n        while False"
    )
    untuned = small_demo.run(scorer := write_scorer(source, x=0.0))
    swept = sweep(small_demo.settings, scorer, X, "sweep.trials=3")
    best = yaml.safe_load((artifacts(swept.run_id) / "best.yaml").read_text(encoding="utf-8"))

    fits = [run for run in children(swept.run_id) if run.data.tags["casmi.kind"] == "fit"]
    assert len({run.info.run_name for run in fits}) == 3
    assert all(float(run.data.params["scorer.x"]) == run.data.metrics["loss"] for run in fits)

    def committed(config, *overrides):
        Path("best.yaml").write_text(yaml.safe_dump(config), encoding="utf-8")
        return small_demo.run("scorer=best.yaml", *overrides)

    run = committed(best)
    assert run.strata[DECIDING]["mrr"] == pytest.approx(swept.mrr_out_of_fold) != swept.mrr_best_trial
    assert compare(untuned, run)["tuned_on_deciding"] == []
    with pytest.raises(CasmiError, match="after a sweep"):
        compare(untuned, committed(best | {"x": best["x"] + 1e-6}))
    best["_sweep_"]["parameters"][0]["values"] = dict.fromkeys(["0", "1", "-1"], best["x"])
    with pytest.raises(CasmiError, match="_sweep_ was edited"):
        committed(best)
