"""Helpers that the tests share."""

import io
import json
import os
import socket
import subprocess
import time
import zlib
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

import casmi_mlflow
from casmi_mlflow import cli
from casmi_mlflow.comparison.verdict import judge_change
from casmi_mlflow.config.composition import configure
from casmi_mlflow.config.inputs import Inputs
from casmi_mlflow.runtime.digests import seed_from
from casmi_mlflow.scorers.framework.values import plain_id
from casmi_mlflow.stats.protocol import PROTOCOL
from tests.forking import python

ROOT = Path(__file__).parent.parent
DECIDING, STRATA = PROTOCOL.deciding, PROTOCOL.names
#: `mlflow`, for a server whose log nobody reads, and would fill a pipe.
QUIET_MLFLOW = """
import os, mlflow.cli
os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
os.dup2(1, 2)
mlflow.cli.cli()
"""


@dataclass
class Lab:
    """One data set. `evaluation` skips MLflow, which is most of the time that a small run takes."""

    cache: Path
    base: list
    _shared: dict = field(default_factory=dict, init=False)

    @property
    def settings(self):
        return [*self.base, f"cache_dir={self.cache}"]

    def inputs(self, *overrides, **settings):
        return Inputs(configure([*self.settings, *overrides], settings))

    @cached_property
    def prepared(self):
        return self.inputs().prepared()

    @cached_property
    def database(self):
        return self.inputs().reference_database()

    @cached_property
    def folder(self):
        return self.inputs().demo

    @cached_property
    def traps(self):
        return json.loads((self.folder / "traps.json").read_text(encoding="utf-8"))

    @cached_property
    def truths(self):
        return dict(
            zip(self.prepared.split.molecules.molecule_id, self.prepared.split.molecules.key, strict=True)
        )

    def evaluation(self, *overrides, **settings):
        """Those of a built-in or a planted scorer, with no other setting, are shared between tests."""
        name = settings.get("scorer", "analog")
        if type(name) is Planted and name.truths is self.truths:
            name = tuple(value for value in vars(name).values() if not isinstance(value, dict))
        if overrides or set(settings) - {"scorer"} or not isinstance(name, str | tuple):
            return self._evaluate(overrides, settings)
        if name not in self._shared:
            self._shared[name] = self._evaluate(overrides, settings)
        return self._shared[name]

    def _evaluate(self, overrides, settings):
        inputs = self.inputs(*overrides, **settings)
        return inputs.evaluate(inputs.method(), inputs.prepared())

    def deciding_only(self, *overrides, **settings):
        """An evaluation of one stratum, where a test needs no more."""
        inputs = self.inputs(*overrides, **settings)
        return inputs.evaluate(inputs.method(), inputs.prepared(), [DECIDING])

    def view(self, seed=0):
        return self.prepared.questions(DECIDING).view(seed)

    @property
    def candidates(self):
        return self.prepared.questions(DECIDING).candidates

    @cached_property
    def own_peaks(self):
        strata = self.prepared.split.strata
        queries = (query for stratum in strata for query in self.prepared.questions(stratum).queries())
        return {plain_id(query.molecule_id): peaks_of(query) for query in queries}

    def run(self, *overrides, **settings):
        return casmi_mlflow.evaluate(self.settings, overrides, **settings)

    def planted(self, skill=1.0, **options):
        return Planted(
            self.truths, self.own_peaks, *(skill if isinstance(skill, tuple) else [skill] * 3), **options
        )

    def files(self, train=None, pool=None):
        """Overrides that read the demo as ordinary files, either of which may be replaced."""
        paths = [
            f"data.path={train or self.folder / 'train.parquet'}",
            f"pool.path={pool or self.folder / 'pool.csv'}",
        ]
        return ["data.demo=null", *paths]

    def thinned_pool(self, folder):
        """Overrides for a pool that has lost most of its decoys, on the same split."""
        pool = pd.read_csv(self.folder / "pool.csv")
        pool[pool.index % 48 < 10].to_csv(folder / "thin.csv", index=False)
        return [f"pool.path={folder / 'thin.csv'}", f"pool.reference={self.folder / 'pool.csv'}"]


def peaks_of(query):
    return zlib.crc32(b"".join(spectrum.mz.tobytes() for spectrum in query.spectra))


@dataclass
class Planted:
    """Noise, plus a known lift for the truth. Skill needs its own peaks; ``popularity`` does not."""

    truths: dict
    own_peaks: dict
    s_tims: float
    s_np: float
    s_np_tims: float
    popularity: float = 0.0
    seed: int = 0
    coarse: bool = False
    only: frozenset | None = field(default=None, repr=False)
    known: float = 1.0
    deterministic, pretrained = True, False

    def fit(self, training):
        self._skill = self.known if training.stratum == "known" else getattr(self, training.stratum)

    def score(self, query, candidates):
        noise = np.random.default_rng(seed_from(plain_id(query.molecule_id), self.seed)).normal(
            size=len(candidates)
        )
        noise = noise[np.argsort(np.argsort(candidates.keys))]
        skill = self._skill if self.only is None or plain_id(query.molecule_id) in self.only else 1.0
        lift = self.popularity + skill * (peaks_of(query) == self.own_peaks[plain_id(query.molecule_id)])
        scores = noise + lift * (candidates.keys == self.truths[plain_id(query.molecule_id)])
        return np.floor(scores / 2) if self.coarse else scores


def verdict(baseline, candidate, *overrides, allow_unverified=False):
    return judge_change(baseline, candidate, configure(overrides).config.rule, allow_unverified)


def mrr(evaluation, stratum=DECIDING):
    return evaluation.of(stratum).rr.mean()


def client():
    from casmi_mlflow.tracking.store import open_store

    return open_store().client


def all_runs():
    from casmi_mlflow.tracking.store import open_store

    return list(open_store().search(""))


def run_id(name):
    return next(run.info.run_id for run in all_runs() if run.info.run_name == name)


def git(*arguments):
    who = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    return subprocess.run(["git", *who, *map(str, arguments)], check=True, capture_output=True).stdout


@contextmanager
def mlflow_server(folder, port):
    """A tracking server on loopback, for the store in this folder."""
    options = ["--host", "127.0.0.1", "--port", str(port), "--workers", "1"]
    variables = {name: value for name, value in os.environ.items() if name != "MLFLOW_TRACKING_URI"}
    variables["MLFLOW_SERVER_ENABLE_JOB_EXECUTION"] = "false"
    server = python("-c", QUIET_MLFLOW, "server", *options, cwd=folder, env=variables)
    try:
        wait_for(lambda: listening(port), server)
        yield server
    finally:
        if server.poll() is None:
            kill_tree(server)


def artifacts(run_id):
    return Path("runs", "artifacts", run_id, "artifacts")


def model_folder(run_id):
    (model,) = client().get_run(run_id).outputs.model_outputs
    return Path("runs", "artifacts", "models", model.model_id, "artifacts")


def start(*arguments, **options):
    """Start the command in a process of its own. Its figures are rendered only with ``renders``."""
    return python("-m", "casmi_mlflow", *arguments, **options)


def output_of(process, code=0):
    out, err = process.communicate(timeout=600)
    assert process.returncode == code, err
    return out, err


def casmi(*arguments, code=0):
    """Run the command in this process, and return its stdout and stderr."""
    with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as err:
        returned = cli.run(list(map(str, arguments)))
    assert returned == code, err.getvalue()
    return out.getvalue(), err.getvalue()


def casmi_process(*arguments, code=0, **options):
    """The same in a process of its own."""
    out, err = output_of(start(*arguments, **options), code)
    assert "Traceback" not in err
    return out, err


def wait_for(condition, process=None, seconds=180):
    deadline = time.monotonic() + seconds
    while not condition():
        assert process is None or process.poll() is None, process.communicate()
        assert time.monotonic() < deadline
        time.sleep(0.02)


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def kill_tree(process):
    import psutil

    for each in [*psutil.Process(process.pid).children(recursive=True), process]:
        try:
            each.kill()
        except psutil.NoSuchProcess:
            continue
    process.wait()


def write(path, *lines):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")


def mgf(records):
    """From pairs of fields and peaks."""
    return "".join(
        "BEGIN IONS\n"
        + "".join(f"{name}={value}\n" for name, value in fields.items())
        + "".join(f"{mz} {intensity}\n" for mz, intensity in peaks)
        + "END IONS\n"
        for fields, peaks in records
    )


def write_scorer(source, **parameters):
    """A user's scorer in the working folder, under a module name that no other test has imported."""
    module = f"mine_{os.urandom(4).hex()}"
    Path(f"{module}.py").write_text(source, encoding="utf-8")
    Path("mine.yaml").write_text(json.dumps({"_target_": f"{module}.score", **parameters}), encoding="utf-8")
    return "scorer=mine.yaml"


def write_submissions(lab, folder, guesses, swapped=False):
    """``guesses`` gives the text of a molecule's row."""
    for stratum in STRATA:
        molecules = lab.prepared.split.of(stratum)
        table = pd.DataFrame(
            {"molecule_id": molecules.molecule_id, "smiles": list(map(guesses, molecules.itertuples()))}
        )
        (folder / stratum).mkdir(parents=True, exist_ok=True)
        table.to_csv(folder / stratum / "submission.csv", index=False)
        if swapped:
            ids = [f"{name}_s{swap}" for name in table.molecule_id for swap in range(1, 6)]
            pd.DataFrame({"molecule_id": ids, "smiles": "C"}).to_csv(
                folder / stratum / "submission_swapped.csv"
            )
    return ["scorer=submission", f"scorer.path={folder}", "pretrained=false"]
