"""No edit, file or id that a user's own code brings leads to a stale or a wrongly trusted result."""

import importlib
import os
import random
import shlex
import sys
import uuid
import zlib
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from scipy.stats import norm

from casmi_mlflow import Scorer, Traits, fingerprints
from casmi_mlflow.comparison.differences import config_difference
from casmi_mlflow.evaluation.method import Method
from casmi_mlflow.evaluation.validation.checks import is_too_good, training_check
from casmi_mlflow.runtime.journal import Journal, keeping
from casmi_mlflow.scorers.framework.answering import ask
from casmi_mlflow.scorers.framework.building import describe
from casmi_mlflow.scorers.framework.identity import Identity
from casmi_mlflow.scorers.fusion import Fusion
from tests.support import DECIDING, verdict

MODEL = """
import functools, numpy as np, pyarrow.parquet as pq
import helper
AT_IMPORT = float(open("at_import.txt").read())
@functools.cache
def lazily():
    return float(open("lazy" + os.extsep + "txt").read())
import os
class Model:
    def __init__(self, path, unnamed):
        self.path, self.unnamed, self.idle = path, unnamed, 0
    def fit(self, training):
        lazily()
        def train():
            print(file=open("fits.log", "a"))
            computed = np.loadtxt("-".join(["by", "name"]))
            native = pq.read_table("native.parquet")["x"][0].as_py()
            files = AT_IMPORT + lazily() + computed + native + np.loadtxt(self.path)
            return 1 + helper.VALUE + self.extra() + files
        self.fitted = training.cached(train, version=1, path=self.path)
        saved = training.folder() / "checkpoint"
        if not saved.exists():
            saved.write_text(open("for" + "_folder").read())
        self.fitted += float(saved.read_text())
    def extra(self):
        return self.unnamed
    def score(self, query, candidates):
        return np.full(len(candidates), self.fitted)
"""
PROGRAM = """
import csv, sys
from tool import constants
print(file=open("launches", "a"))
value = constants.VALUE + float(open("hidden").read())
rows = [(row["molecule_id"], row["smiles"], value) for row in csv.DictReader(open(sys.argv[2]))]
csv.writer(open(sys.argv[3], "w", newline="")).writerows([("molecule_id", "smiles", "score"), *rows])
"""


def saved(name, text):
    """As if before this process began. A new time, so that Python does not take its bytecode for current."""
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(str(text), encoding="utf-8")
    os.utime(name, (zlib.crc32(str(text).encode()) % 10**9,) * 2)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    yield tmp_path
    forget_modules()


def forget_modules():
    for name in ("model", "helper"):
        sys.modules.pop(name, None)
    importlib.invalidate_caches()


def one_command(lab, method, fits):
    """Fit and answer as a new command would, with this folder for its fits. Return one score."""
    forget_modules()
    questions = lab.prepared.questions(DECIDING)
    catalogue = replace(questions.catalogue, resources=replace(questions.resources, own_fits_dir=Path(fits)))
    questions = replace(questions.only(questions.answer_key[:2]), catalogue=catalogue, _views={})
    with keeping(Journal()), method.watched():
        return ask(method.fitted(questions, 0), questions)[0][0].scores[0]


def lines(name):
    return len(Path(name).read_text(encoding="utf-8").splitlines())


def python_model():
    state = {"unnamed": 0}
    edits = {
        "source": lambda n: saved("model.py", MODEL.replace("return 1 +", f"return {n} +")),
        "module": lambda n: saved("helper.py", f"VALUE = {n}"),
        "native": lambda n: pd.DataFrame({"x": [n]}).to_parquet("native.parquet"),
        "setting": lambda n: state.update(unnamed=n),
    }
    for name in ("at_import.txt", "lazy.txt", "by-name", "weights", "for_folder"):
        edits[name] = lambda n, name=name: saved(name, n)
    return edits, lambda: Method({"_target_": "model.Model", "path": "weights", **state})


def program(line, files):
    edits = {
        "program": lambda n: saved("tool/__main__.py", PROGRAM.replace("value = ", f"value = {n} + ")),
        "module": lambda n: saved("tool/constants.py", f"VALUE = {n}"),
        "hidden": lambda n: saved("hidden", n),
    }
    answer = shlex.join([sys.executable, "-S", *line, "{test}", "{candidates}", "{out}"])
    config = {"_target_": "casmi_mlflow.scorers.command.Command", "answer": answer, "format": "mgf"}
    return edits, lambda: Method(config | {"files": files})


@pytest.mark.parametrize(
    "setup",
    [python_model, lambda: program(["-m", "tool"], []), lambda: program(["-m", "tool"], ["hidden"])],
    ids=["python", "program", "program with files"],
)
def test_after_random_edits_a_warm_cache_gives_what_a_cold_one_does(small_demo, folder, setup):
    (edits, method), draw = setup(), random.Random(0)
    values = dict.fromkeys(edits, 1)
    for edit in edits.values():
        edit(1)
    for name in [None, *draw.sample(list(edits), len(edits))]:
        if name:
            values[name] = draw.randint(2, 99)
            edits[name](values[name])
        assert one_command(small_demo, method(), "warm") == sum(values.values()), name
    assert one_command(small_demo, method(), "cold") == sum(values.values())


def test_a_fit_is_reused_while_nothing_changes_and_its_files_still_count(small_demo, folder, capsys):
    edits, method = python_model()
    for edit in edits.values():
        edit(1)
    first, second = method(), method()
    one_command(small_demo, first, "fits")
    forget_modules()
    one_command(small_demo, second, "fits")
    assert lines("fits.log") == 1 and first.identity.parts == second.identity.parts
    assert {"file by-name", "file at_import.txt", "version of pyarrow"} < first.identity.parts.keys()
    assert not [name for name in first.identity.parts if "fits.log" in name or "torch" in name]
    edits["by-name"](2)
    assert method().identity.changes_since(first.identity.parts) == ["file by-name"]
    one_command(small_demo, method(), "fits")
    assert f"afresh for {DECIDING}, as by-name changed" in capsys.readouterr().err


@pytest.mark.parametrize(("files", "launches"), [([], 2), (["hidden"], 1)])
def test_a_launch_outlives_its_command_only_with_files(small_demo, folder, files, launches):
    edits, method = program(["-m", "tool"], files)
    for edit in edits.values():
        edit(1)
    for _ in range(2):
        one_command(small_demo, before := method(), "fits")
    assert lines("launches") == launches
    parts = before.identity.parts
    edits["module"](2)
    assert method().identity.changes_since(parts) == ["file tool/constants.py"]


def test_a_model_folder_survives_a_fit_that_was_cut_short_and_no_finished_one(small_demo, folder):
    edits, method = program(["-m", "tool"], [])
    for edit in edits.values():
        edit(1)
    saved("fit.py", "import os, sys\nprint(os.listdir(sys.argv[1]), file=open('seen', 'a'))\n"
          "open(sys.argv[1] + '/epoch', 'w')\nsys.exit(os.path.exists('stop'))")  # fmt: skip
    config = method().scorer | {"fit": shlex.join([sys.executable, "-S", "fit.py", "{model}"])}
    Path("stop").touch()
    with pytest.raises(Exception, match="fit step failed"):
        one_command(small_demo, Method(config), "fits")
    Path("stop").unlink()
    for _ in range(2):
        one_command(small_demo, Method(config), "fits")
    assert Path("seen").read_text(encoding="utf-8").split() == ["[]", "['epoch']", "[]"]


class Loading(Scorer):
    def __init__(self, how):
        self.how = how

    def fit(self, training):
        name = "check" + "point"
        if self.how == "numpy":
            np.load(f"{name}.npy")
        elif self.how == "arrow":
            pq.read_table("table.parquet")
        elif self.how == "its own file":
            Path(name).write_text("1", encoding="utf-8")
            Path(name).read_text(encoding="utf-8")

    def score(self, query, candidates):
        if self.how == "while scoring":
            np.load("".join(["checkpoint.", "npy"]))
        return candidates.masses


class Declared(Loading):
    traits = Traits(pretrained=False)


def holding(value):
    return lambda query, candidates: candidates.masses * len(value)


def status(lab, scorer, **settings):
    method = Method(describe(scorer), scorer, **settings)
    one_command(lab, method, "fits")
    return training_check(method, lab.prepared.question_sets([DECIDING]))


@pytest.mark.parametrize(
    ("scorer", "named"),
    [
        (Loading("numpy"), "reads checkpoint.npy"),
        (Loading("while scoring"), "reads checkpoint.npy"),
        (Loading("arrow"), "reads table.parquet"),
        (holding(np.ones(500)), "data in `value`"),
        (holding({str(n): n for n in range(500)}), "data in `value`"),
        (Fusion({"a": Declared("numpy"), "b": holding(np.ones(500))}, {"a": 1, "b": 1}, "scores"), "reads"),
        (Fusion({"a": Declared("numpy")}, {"a": 1}, "scores"), None),
        (Declared("numpy"), None),
        (Loading("its own file"), None),
        (holding(np.array([18.0106, 17.0265])), None),
    ],
)
def test_unknown_training_is_unverified_until_it_is_declared(small_demo, folder, scorer, named):
    np.save("checkpoint.npy", np.ones(3))
    if named == "reads table.parquet":
        pd.DataFrame({"x": [1]}).to_parquet("table.parquet")
    check = status(small_demo, scorer)
    assert check.status == ("unverified" if named else "clean")
    assert not named or (named in check.why and "pretrained=false" in check.why)
    assert status(small_demo, scorer, pretrained=False).status == "clean"


def test_a_program_is_unverified_and_can_be_declared_in_its_yaml(small_demo, folder):
    config, sets = program(["-m", "tool"], [])[1]().scorer, small_demo.prepared.question_sets([DECIDING])
    assert "runs the program" in training_check(Method(config), sets).why
    assert training_check(Method(config | {"pretrained": False}), sets).status == "clean"


@pytest.mark.parametrize(
    ("novel", "known", "too_good"),
    [(0.85, None, True), (0.83, None, False), (0.9, 0.9, True), (0.9, 1, False)],
)
def test_the_backstop_starts_at_four_fifths_of_the_way_from_chance(novel, known, too_good):
    ids, noise = list(map(str, range(100))), np.resize([0.05, -0.05], 100)
    molecules = pd.DataFrame({"molecule_id": ids, "rr": novel + noise, "blind_rr_chance": 0.2})
    scenarios = known and pd.DataFrame({"molecule_id": ids, "rr": known, "scenario": "known"})
    assert is_too_good(molecules, scenarios) == too_good


def test_a_score_that_is_too_good_is_unverified_whatever_is_declared(small_demo):
    check = small_demo.evaluation("pretrained=false", scorer=small_demo.planted(50)).info.training_check
    assert check.status == "unverified" and "Look for the leak" in check.why


MEMO = {}


class Memoising(Scorer):
    """Its scores depend on the fit, on the peaks and on the order of the candidates."""

    def __init__(self, by):
        self.by = by

    def fit(self, training):
        self.size = len(training)

    def score(self, query, candidates):
        peaks = query.spectra[0].mz.tobytes()
        scores = [zlib.crc32(key.encode() + peaks, self.size) for key in candidates.keys]
        return MEMO.setdefault(getattr(query, self.by), scores) if self.by else scores


def test_memoising_by_either_id_is_harmless(demo):
    settings = ["strata.s_tims=null", "split.swaps=1"]
    plain = demo.evaluation(*settings, scorer=Memoising(None))
    for by in ("query_id", "molecule_id"):
        memoised = demo.evaluation(*settings, scorer=Memoising(by))
        pd.testing.assert_frame_equal(memoised.molecules, plain.molecules)
        pd.testing.assert_frame_equal(memoised.scenarios, plain.scenarios)
        assert memoised.info.batch_check.status == "passed" and memoised.info.training_check.status == "clean"
    assert (plain.scenarios.scenario == "known").any()


def test_noise_that_is_drawn_from_the_id_passes_the_batch_check(small_demo):
    def noise(query, candidates):
        return [zlib.crc32((query.query_id + key).encode()) for key in candidates.keys]

    first, second = (small_demo.evaluation(scorer=noise) for _ in range(2))
    assert first.info.batch_check.status == "passed" and first.molecules.equals(second.molecules)


@pytest.mark.parametrize("luck", ["the environment", "a generator"])
def test_the_same_method_twice_is_never_accepted(small_demo, monkeypatch, luck):
    weak, strong, generator = small_demo.planted(0), small_demo.planted(2), np.random.default_rng()

    class Lucky(Scorer):
        pretrained = False

        def fit(self, training):
            generator.random(1 if luck == "a generator" else 0)
            self.own = replace(strong if os.environ["LUCK"] == "good" else weak)
            self.own.fit(training)

        def score(self, query, candidates):
            return self.own.score(query, candidates)

    runs = []
    for value in ("bad", "good"):
        monkeypatch.setenv("LUCK", value)
        runs.append(small_demo.evaluation(scorer=Lucky()))
    judged = verdict(*runs)
    assert judged.evidence.deciding.value > 4 * judged.evidence.deciding.se and not config_difference(*runs)
    assert judged.reasons == ["noise"] and "same method" in judged.notes[0]


def test_version_is_one_more_parameter(small_demo):
    tag = uuid.uuid4().hex
    made = [small_demo.view().cached(lambda: uuid.uuid4(), version=(tag, n)) for n in (1, 1, 2)]
    assert made[0] == made[1] != made[2]


def test_a_setting_that_the_fit_changes_still_counts(small_demo):
    def fitted(layers):
        def train():
            layers.append(1)
            return sum(layers)

        return small_demo.view().cached(train)

    assert [fitted([]), fitted([64]), fitted([128])] == [1, 65, 129]


def test_the_arguments_of_a_partial_count_whoever_wrote_its_function(small_demo):
    cached = small_demo.view().cached
    for smiles in (["CCO"], ["CCN"]):
        assert (cached(partial(fingerprints, smiles)) == fingerprints(smiles)).all()
    assert [cached(partial(np.shape, np.zeros(shape))) for shape in ((2, 3), (3, 2))] == [(2, 3), (3, 2)]


RATE = 0.1


def test_a_folder_is_kept_apart_by_the_globals_of_its_caller(small_demo, monkeypatch):
    def fit(training):
        return training.folder(), RATE

    first, again = fit(small_demo.view()), fit(small_demo.view())
    monkeypatch.setitem(globals(), "RATE", 0.2)
    assert first[0] == again[0] != fit(small_demo.view())[0]


def test_a_built_in_does_not_read_a_file_that_is_named_like_its_setting(folder):
    Path("chance").touch()
    config = {"_target_": "casmi_mlflow.scorers.blind.Blind", "name": "chance"}
    assert Method(config).identity.outside_knowledge is None
    assert Identity.of(describe(Loading("chance")), Loading("chance")).outside_knowledge == "reads chance"


@pytest.mark.parametrize("tool", [norm, norm(0, 5), np.random.rand, np.arange(0, 1000, 0.1)])
def test_a_distribution_or_a_grid_of_bins_is_no_training_data(tool):
    scorer = holding(tool)
    assert Method(describe(scorer), scorer).identity.outside_knowledge is None
