import os
import random
import subprocess
import sys

import pandas as pd
import pytest

from casmi_mlflow import CasmiError
from casmi_mlflow.chem import analogs
from casmi_mlflow.chem.key_cache import load_keys, save_keys
from casmi_mlflow.runtime.compute import Compute
from tests.support import Lab, free_port, kill_tree, listening, wait_for, write_scorer

# Kills the first worker that runs it, and notes every process that does.
FATAL = """
import os, signal
class score:
    parallel = True
    def __init__(self, folder, caller):
        self.folder, self.caller = folder, caller
    def score(self, query, candidates):
        if os.getpid() != self.caller:
            open(f"{self.folder}/{os.getpid()}", "w").close()
            try:
                open(f"{self.folder}/killed", "x").close()
            except FileExistsError:
                pass
            else:
                os.kill(os.getpid(), signal.SIGKILL)
        return candidates.columns["np_likeness"]
"""


@pytest.fixture
def cluster(project):
    pytest.importorskip("distributed")
    port, quiet = free_port(), {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    dask, local = (
        [sys.executable, "-m", "dask"],
        ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"],
    )
    processes = [subprocess.Popen([*dask, "scheduler", "--port", str(port), *local], **quiet)]
    wait_for(lambda: listening(port), processes[0])
    worker = [*dask, "worker", f"tcp://127.0.0.1:{port}", "--nthreads", "1", "--no-nanny", *local]
    processes += [subprocess.Popen(worker, **quiet) for _ in range(2)]
    yield ["compute=dask", f"compute.address=tcp://127.0.0.1:{port}"], processes[1:]
    for process in processes:
        if process.poll() is None:
            kill_tree(process)


def test_dask_gives_the_same_digests_and_metrics_even_when_a_worker_is_killed(demo, cluster, project):
    settings, workers = cluster
    local = demo.evaluation()
    fresh = Lab(project / "cache", [*demo.base, *demo.files(), *settings])
    # All but some keys are handed over, which leaves the workers enough to do.
    written = [
        *pd.read_csv(demo.folder / "pool.csv").canonical_smiles,
        *demo.prepared.split.library.written().written,
    ]
    save_keys(project / "keys.parquet", demo.prepared.resources, sorted(written)[400:])
    load_keys(project / "keys.parquet", fresh.inputs().resources)
    remote = fresh.evaluation()
    assert (remote.info.split, remote.info.pool) == (local.info.split, local.info.pool)
    pd.testing.assert_frame_equal(remote.molecules, local.molecules)

    (project / "marks").mkdir()
    molecules = fresh.evaluation(
        write_scorer(FATAL, folder=str(project / "marks"), caller=os.getpid())
    ).molecules
    assert sorted(worker.poll() is None for worker in workers) == [False, True]
    assert {str(worker.pid) for worker in workers} <= set(os.listdir("marks"))
    assert molecules.rr.equals(local.molecules.blind_rr_np_likeness)


def test_a_missing_scheduler_is_named(monkeypatch):
    pytest.importorskip("distributed")
    monkeypatch.setattr("casmi_mlflow.runtime.compute._CONNECT_SECONDS", 0.2)
    with pytest.raises(CasmiError, match="No Dask scheduler answers"):
        list(Compute(backend="dask", address=f"tcp://127.0.0.1:{free_port()}").map(max, 1, [2], "Work"))


@pytest.mark.slow
def test_threads_and_processes_give_the_same_scores_as_one(demo, monkeypatch):
    monkeypatch.setattr("casmi_mlflow.scorers.framework.answering._WORTH_PROCESSES", 0)
    monkeypatch.setattr("casmi_mlflow.runtime.compute._MAPPED_BYTES", 10_000)
    alone, threads = (demo.evaluation("scorer=library", f"compute.workers={n}") for n in (1, 2))
    monkeypatch.setattr("casmi_mlflow.scorers.library.LibrarySearch.threads", False)
    processes = demo.deciding_only("scorer=library", "compute.workers=2")
    assert alone.scores.equals(threads.scores)
    deciding = alone.scores.tail(len(processes.scores)).reset_index(drop=True)
    assert deciding.drop(columns="peer").equals(processes.scores)


@pytest.mark.slow
def test_an_interrupted_split_resumes_near_where_it_stopped(demo, monkeypatch):
    calls, judge = [], analogs._judge_chunk

    def interrupted(job, chunk):
        calls.append(chunk[0])
        if len(calls) == 3:
            raise KeyboardInterrupt
        return judge(job, chunk)

    monkeypatch.setattr(analogs, "_judge_chunk", interrupted)
    # A split that no test has cached, even in a folder that is kept.
    settings = [f"purge.max_nodes={random.randrange(100_001, 200_000)}", "compute.workers=1"]
    with pytest.raises(KeyboardInterrupt):
        demo.inputs(*settings).prepared()
    assert demo.inputs(*settings).split.digest == demo.prepared.split.digest
    assert len(calls) == len(set(calls)) + 1 > 3
