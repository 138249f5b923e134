"""A program in its own environment, as a scorer."""

import json
import os
import re
import shlex
import shutil
import signal
import sys
import uuid
from collections import defaultdict
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest

from casmi_mlflow import CasmiError, Scorer, compare, predict, reproduce, sweep
from casmi_mlflow.api.splitting import export
from casmi_mlflow.data.queries import read_unknowns, records_of
from casmi_mlflow.data.readers.records import structure_of
from casmi_mlflow.evaluation.value import Evaluation
from casmi_mlflow.scorers.command import Command
from examples import program
from tests.support import DECIDING, ROOT, all_runs, artifacts, casmi, output_of, start, wait_for

#: It ranks by np_likeness. Its mode says what else to do, and each launch is noted in `launches`.
PROGRAM = """
import csv, os, sys, time
test, candidates, out, mode, *more = sys.argv[1:]
print(os.getpid(), *more, file=open("launches", "a"), flush=True)
print("working on it")
if mode == "hang": time.sleep(600)
if mode == "fail": sys.exit("out of luck")
rows = [(r["molecule_id"], r["smiles"], float(r["np_likeness"])) for r in csv.DictReader(open(candidates))]
if mode == "partial": rows = [row for row in rows if row[0] != rows[0][0]]
if mode == "other_ids": rows = [("x", *row[1:]) for row in rows]
if mode == "other_structures": rows = [(name, "CCO", score) for name, _, score in rows]
if mode == "order": rows = [(name, smiles, i) for i, (name, smiles, _) in enumerate(rows)]
if mode == "guesses":
    lists = {}
    for name, smiles, _ in sorted(rows, key=lambda row: (-row[2], row[1])):
        lists.setdefault(name, []).append(smiles)
    table = [("molecule_id", "smiles"), *((name, ";".join(["C", *own[:24]])) for name, own in lists.items())]
else:
    table = [("molecule_id", "smiles", "score"), *rows]
if mode != "silent": csv.writer(open(out, "w", newline="")).writerows(table)
"""


def command(mode="scores", *more, source=PROGRAM):
    """Each has a text of its own, since the tests share a cache."""
    Path("p.py").write_text(f"{source}# {uuid.uuid4()}", encoding="utf-8")
    line = shlex.join([sys.executable, "-S", "p.py", "{test}", "{candidates}", "{out}", mode, *more])
    return ["scorer=command", "scorer.format=mgf", f"scorer.answer={line}"]


def launches():
    return Path("launches").read_text(encoding="utf-8").splitlines() if Path("launches").exists() else []


class InProcess(Scorer):
    def fit(self, training):
        examples, peaks = defaultdict(set), training.peaks(np.arange(len(training)))
        smiles = training.structures.smiles[training.spectra.structure]
        for i, (text, precursor) in enumerate(zip(smiles, training.spectra.precursor_mz, strict=True)):
            examples[text] |= program.features(zip(*peaks[i], strict=True), precursor)
        self.weights = program.learn(examples)

    def score(self, query, candidates):
        own = (program.features(zip(s.mz, s.intensity, strict=True), s.precursor_mz) for s in query.spectra)
        seen = set().union(*own)
        return [program.score(self.weights, seen, text, 0.5) for text in candidates.smiles]


@pytest.mark.slow
def test_the_example_gets_both_verdicts_from_few_launches_and_scores_as_in_process(
    demo, project, monkeypatch
):
    shutil.copytree(ROOT / "examples", "examples")
    with open("examples/program.py", "a", encoding="utf-8") as file:
        file.write(f"# {uuid.uuid4()}")
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    out, err = casmi("evaluate", *demo.settings, "scorer=examples/program.yaml", "--json")
    run = json.loads(out)
    assert err.count("Running the program") == 11 and "  | Learnt" in err and run["batch_check"] == "passed"
    assert len(list((artifacts(run["run_id"]) / "program").iterdir())) == 11
    inside = demo.deciding_only(scorer=InProcess).of(DECIDING)
    outside = Evaluation.load(artifacts(run["run_id"])).of(DECIDING)
    pd.testing.assert_frame_equal(outside[["rr", "blind_rr_swapped"]], inside[["rr", "blind_rr_swapped"]])
    assert inside.rr.nunique() > 5
    assert "Running the program" not in casmi("evaluate", *demo.settings, "scorer=examples/program.yaml")[1]
    before = demo.run(scorer="chance")
    for rule in ("strata", "deployment"):
        assert "unverified" not in compare(before, run["run_id"], rule=rule).reasons


@pytest.mark.parametrize(
    ("mode", "cause"),
    [
        ("fail", "exited with code 1.*out of luck"),
        ("partial", "lacks 1 of the 120"),
        ("other_ids", "answers no query.*'x'.*'q_.* is molecule_id"),
        ("other_structures", "matches no candidate.*'CCO' in the column smiles"),
        ("silent", "wrote no answer"),
    ],
)
def test_a_failure_names_the_step_the_folder_and_the_last_lines(small_demo, project, mode, cause):
    with pytest.raises(
        CasmiError, match=f"(?s)answer step failed for s_np_tims, in the folder .*{cause}"
    ) as error:
        small_demo.run(*command(mode))
    assert "working on it" in str(error.value)
    assert list((artifacts(all_runs()[0].info.run_id) / "program").iterdir())


@pytest.mark.slow
def test_words_stay_words_and_only_trust_runs_a_stored_command(small_demo, project):
    text = "$(touch x); ${y} 'z {out} {other}"
    run = small_demo.run(*command("scores", "{params.word}"), scorer={"params": {"word": text}})
    assert launches()[0].split(" ", 1)[1] == text and not Path("x").exists()
    assert run.strata[DECIDING]["mrr"] == pytest.approx(run.strata[DECIDING]["blind"]["np_likeness"])
    count, test = len(launches()), small_demo.folder / "test.parquet"
    assert "the command `" in reproduce(run).missing[0]
    with pytest.raises(CasmiError, match="--trust"):
        predict(from_run=run, test=test, out="out.csv")
    assert len(launches()) == count
    pd.read_parquet(test).head(5).to_parquet("few.parquet")
    assert not predict(from_run=run, test="few.parquet", out="out.csv", trust=True).unanswered
    assert reproduce(run, f"cache_dir={small_demo.cache}", trust=True).reproduced


@pytest.mark.slow
def test_guesses_follow_the_official_rules_and_order_dependence_is_found(small_demo, project):
    guessed = small_demo.evaluation(*command("guesses"))
    assert guessed.molecules.rr.max() == 0.5 and guessed.info.batch_check.status == "passed"
    assert small_demo.evaluation(*command("order")).info.batch_check.status == "failed"


@pytest.mark.slow
def test_a_command_is_a_part_of_a_fusion_and_can_be_swept(small_demo, project):
    _, kind, line = command("scores", "{params.x}")
    part = [text.replace("scorer.", "scorer.parts.second.", 1) for text in (kind, line, "scorer.params.x=1")]
    fused = small_demo.evaluation("scorer=fusion", "scorer@scorer.parts.second=command", *part)
    plain = small_demo.evaluation("scorer=fusion", "scorer@scorer.parts.second=np_likeness")
    assert fused.molecules.rr.equals(plain.molecules.rr) and len(launches()) == 2
    grid = ["sweep.grid=true", "+sweep.space.scorer.params.x={type:categorical,choices:[7,8]}"]
    sweep(small_demo.settings, "scorer=command", kind, line, "scorer.params.x=1", grid)
    assert {line.split()[1] for line in launches()} == {"1", "7", "8"}


@pytest.mark.slow
def test_a_program_that_uses_the_database_proposes_and_finds_no_truth_there(small_demo, project):
    proposing = PROGRAM.replace(
        'if mode == "partial"',
        """masses = {r["molecule_id"]: float(r["mass"]) for r in csv.DictReader(open(candidates))}
known = [(r["smiles"], float(r["mass"])) for r in csv.DictReader(open(more[0]))]
rows += [(name, text, -9) for name, mass in masses.items() for text, own in known if abs(own - mass) < 1e-3]
rows += [(name, "C1CC", -9) for name in masses]
if mode == "partial\"""",
    )
    found = small_demo.evaluation(*command("scores", "{database}", source=proposing))
    unlisted = found.scenarios[found.scenarios.scenario == "unlisted"]
    assert len(unlisted) == 60 and not unlisted.rr.any() and not unlisted.blind_rr_swapped.isna().any()
    assert found.info.proposal_counts["unreadable"] >= 120 and found.molecules.rr.any()


@pytest.mark.slow
def test_ctrl_c_ends_the_program(small_demo, project):
    process = start("evaluate", *small_demo.settings, *command("hang"))
    wait_for(launches, process)
    child = psutil.Process(int(launches()[0]))
    process.send_signal(signal.SIGINT)
    output_of(process, 130)
    assert not child.is_running()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"answer": "p {test}"}, "lacks {out}"),
        ({"answer": "p {test} {out} {train}"}, "holds {train}"),
        ({"answer": "p {test} {out} {params.x}"}, "holds {params.x}"),
        ({"answer": "p {test} {out}", "files": ["gone"]}, "does not exist"),
    ],
)
def test_a_mistake_in_a_command_is_named_before_any_work(arguments, message):
    with pytest.raises(CasmiError, match=re.escape(message)):
        Command(**arguments)


def test_an_export_as_mgf_holds_the_same_as_one_in_parquet(small_demo, project):
    for kind in ("parquet", "mgf"):
        export(small_demo.settings, f"export.format={kind}", out=kind)
    first, second = (
        read_unknowns(Path(kind, DECIDING, f"test_swapped.{kind}")) for kind in ("parquet", "mgf")
    )
    pd.testing.assert_frame_equal(first.spectra, second.spectra)
    assert np.array_equal(first.peaks.mz, second.peaks.mz)
    train = pd.read_parquet(f"parquet/{DECIDING}/train.parquet")
    assert list(map(structure_of, records_of(Path(f"mgf/{DECIDING}/train.mgf")))) == list(
        train.normalized_smiles
    )
    listed = pd.read_parquet(f"parquet/{DECIDING}/candidates.parquet")
    pd.testing.assert_frame_equal(pd.read_csv(f"mgf/{DECIDING}/candidates.csv"), listed)
