"""Damaged caches, kills, a full disk, input past the limits, and text that must stay text."""

import errno
import gzip
import json
import os
import shutil
import signal
import socket
import sqlite3
import subprocess
import sys
import tempfile
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest

import casmi_mlflow
from casmi_mlflow import CasmiError
from casmi_mlflow.chem.key_cache import KEYS, identify_all
from casmi_mlflow.config.composition import configure
from casmi_mlflow.data import indexing
from casmi_mlflow.data.readers import libraries, opening
from casmi_mlflow.data.readers.structures import read_structures
from casmi_mlflow.data.spectral_library import open_library
from casmi_mlflow.runtime.cache import CONTENTS, KeyValueStore, Resources, cached_folder, in_use
from casmi_mlflow.runtime.files import remove_abandoned, replacing, scratch_folder
from casmi_mlflow.runtime.messages import machine_fault
from casmi_mlflow.runtime.processes import has_died, process_mark, uninterrupted
from tests.support import all_runs, artifacts, casmi, free_port, listening, start, wait_for, write_scorer


def flip_a_bit(path):
    data, status = bytearray(path.read_bytes()), path.stat()
    data[len(data) // 2] ^= 1
    path.write_bytes(data)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


DAMAGE = {
    "cut": lambda path: os.truncate(path, path.stat().st_size // 2),
    "gone": Path.unlink,
    "flipped": flip_a_bit,
}


@pytest.mark.parametrize("name", ["value", CONTENTS])
@pytest.mark.parametrize("damage", DAMAGE)
def test_a_cache_entry_notices_damage_and_rebuilds_itself(tmp_path, damage, name):
    builds = []

    def build(folder):
        builds.append((folder / "value").write_bytes(b"0123456789"))

    for _ in range(2):
        folder = cached_folder(tmp_path / "entry", build)
    assert len(builds) == 1
    DAMAGE[damage](folder / name)
    assert (cached_folder(folder, build) / "value").read_bytes() == b"0123456789" and len(builds) == 2


@pytest.mark.slow
def test_an_evaluation_gives_the_same_rankings_with_every_kind_of_entry_damaged(demo, tmp_path):
    cache = tmp_path / "cache"
    demo.evaluation(scorer="library")
    shutil.copytree(demo.cache / "demo", cache / "demo", ignore=shutil.ignore_patterns("*.partial"))
    for path in demo.cache.glob("*.sqlite"):
        with closing(sqlite3.connect(path)) as source, closing(sqlite3.connect(cache / path.name)) as copy:
            source.backup(copy)
    before = demo.deciding_only(f"cache_dir={cache}")
    kinds = [
        "libraries/*/peaks.bin",
        "splits/*/*.parquet",
        "pools/*/*.pickle",
        "databases/*/*.parquet",
        "fits/*/*.pickle",
    ]
    for pattern in [*kinds, "fits/*.sqlite", "files.sqlite"]:
        assert [DAMAGE["cut"](path) for path in cache.glob(pattern)], pattern
    assert demo.deciding_only(f"cache_dir={cache}").molecules.ranking.equals(before.molecules.ranking)


def test_a_damaged_value_counts_as_absent(tmp_path):
    store = KeyValueStore(tmp_path / "values.sqlite")
    store.put([("a", "LFQSCWFLJHTTHZ"), ("b", b"bytes"), ("c", 1.5), ("d", float("nan"))])
    store.path.write_bytes(store.path.read_bytes().replace(b"LFQSC", b"XFQSC"))
    assert store.get(list("abcd")) == {"b": b"bytes", "c": 1.5, "d": None}


def test_workers_that_meet_a_damaged_file_together_empty_it_once(tmp_path):
    names = list(map(str, range(8)))
    for trial in range(10):
        store = KeyValueStore(tmp_path / f"{trial}.sqlite")
        store.path.write_bytes(b"no database" * 500)
        with ThreadPoolExecutor(len(names)) as workers:
            list(workers.map(store.put, [[(name, "value")] for name in names]))
        assert sorted(store.names()) == names


def small_library(demo, folder):
    path = folder / "small.parquet"
    pd.read_parquet(demo.folder / "train.parquet")[:100].to_parquet(path, row_group_size=35)
    return path


def test_cut_peaks_are_never_read_even_if_they_are_cut_while_in_use(demo, tmp_path):
    arguments = [small_library(demo, tmp_path)], 20, Resources(tmp_path)
    library = open_library(*arguments)
    rows = np.arange(len(library.spectra))
    whole = library.peaks(rows).mz
    DAMAGE["cut"](library.folder / "peaks.bin")
    with pytest.raises(CasmiError, match="damaged"):
        library.peaks(rows)
    assert (open_library(*arguments).peaks(rows).mz == whole).all()


def test_indexing_resumes_after_an_interruption(demo, tmp_path, monkeypatch):
    path, stage, staged = small_library(demo, tmp_path), indexing._stage, []
    monkeypatch.setattr(libraries, "BATCH_ROWS", 20)
    whole = open_library([path], 20, Resources(tmp_path / "whole"))

    def interrupted_once(batch, first, start):
        staged.append(first)
        if len(staged) == 4:
            raise KeyboardInterrupt
        return stage(batch, first, start)

    monkeypatch.setattr(indexing, "_stage", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        open_library([path], 20, Resources(tmp_path / "cut"))
    with next(tmp_path.glob("cut/libraries/*.partial/peaks.bin")).open("ab") as peaks:
        peaks.write(b"half a batch")
    resumed = open_library([path], 20, Resources(tmp_path / "cut"))
    assert staged == [0, 20, 35, 55, 55, 70, 90]
    pd.testing.assert_frame_equal(resumed.spectra, whole.spectra)
    assert (resumed.folder / "peaks.bin").read_bytes() == (whole.folder / "peaks.bin").read_bytes()


def test_pruning_spares_keys_and_strangers_and_keys_travel_as_one_file(demo, project):
    library = open_library([small_library(demo, project)], 20, Resources(project / "runs" / "cache"))
    (stranger := library.folder.parent / "my notes.txt").touch()
    before = json.loads(casmi("cache", "--json")[0])
    assert casmi_mlflow.cache("prune", older_than=1)["bytes"] == before["bytes"]
    after = json.loads(casmi("cache", "prune", "--json")[0])
    assert (
        after["freed"] == before["kinds"]["libraries"] > 0
        and after["kinds"]["keys"] > 0
        and stranger.exists()
    )

    casmi("cache", "export-keys", "keys.parquet")
    casmi("cache", "import-keys", "keys.parquet", "cache_dir=theirs")
    written = Resources(project / "runs" / "cache").store(KEYS).names()
    assert Resources(project / "theirs").store(KEYS).get(written) == Resources(project / "runs/cache").store(
        KEYS
    ).get(written)
    assert len(identify_all(written, Resources(project / "theirs"))) > 5

    import pyarrow.parquet as pq

    table = pq.read_table("keys.parquet")
    pq.write_table(table.set_column(1, "key", [["A" * 14] * len(table)]), "wrong.parquet")
    assert "wrong key" in casmi("cache", "import-keys", "wrong.parquet", code=2)[1]
    assert casmi_mlflow.cache("prune", everything=True)["kinds"]["keys"] == 0


HANGS = """import os, pathlib, time
from casmi_mlflow.runtime.compute import Compute
from casmi_mlflow.runtime.files import replacing

def hang(_, task):
    pathlib.Path(f"worker {os.getpid()}").touch()
    time.sleep(600)

def score(query, candidates):
    with replacing(pathlib.Path("out.csv")) as scratch:
        scratch.touch()
        list(Compute(workers=2).map(hang, None, [0, 1], ""))
"""


def are_gone(processes):
    return not psutil.wait_procs([p for p in processes if p.is_running() and p.status() != "zombie"], 0)[1]


@pytest.mark.slow
def test_after_a_kill_workers_end_and_the_next_command_tidies_up(small_demo, project):
    process = start("evaluate", *small_demo.settings, write_scorer(HANGS))
    wait_for(lambda: len(list(project.glob("worker *"))) == 2, process)
    workers = psutil.Process(process.pid).children(recursive=True)
    casmi_mlflow.sync()
    assert [run.info.status for run in all_runs()] == ["RUNNING"]
    process.kill()
    process.communicate(timeout=60)  # the workers hold its pipes
    wait_for(lambda: are_gone(workers))
    casmi_mlflow.sync()
    assert [run.info.status for run in all_runs()] == ["KILLED"] and list(project.glob(".*.partial*"))
    with replacing(Path("out.csv")) as scratch:
        scratch.touch()
    assert not list(project.glob(".*.partial*"))


GUARDED = "import sys; from casmi_mlflow.runtime.processes import call_guarded; call_guarded(sys.argv[1:])"


def test_a_guarded_server_ends_even_with_a_kill_that_cannot_be_caught(tmp_path):
    port = free_port()
    server = [sys.executable, "-m", "http.server", "--bind", "127.0.0.1", "--directory", tmp_path, str(port)]
    process = subprocess.Popen([sys.executable, "-c", GUARDED, *server])
    wait_for(lambda: listening(port), process)
    process.kill()
    wait_for(lambda: not listening(port), seconds=60)


def test_ctrl_c_waits_for_the_end_of_a_database_call(project):
    from sqlalchemy import Engine, event

    from tests.support import client

    run_id, sent = client().create_run("0").info.run_id, []

    def interrupt(_connection, _cursor, statement, *_):
        if statement.startswith("INSERT") and not sent:
            sent.append(signal.raise_signal(signal.SIGINT))

    event.listen(Engine, "after_cursor_execute", interrupt)
    try:
        with pytest.raises(KeyboardInterrupt):
            client().set_tag(run_id, "written", "whole")
    finally:
        event.remove(Engine, "after_cursor_execute", interrupt)
    assert client().get_run(run_id).data.tags["written"] == "whole"
    with uninterrupted():
        pass
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("_exit(0)", "os._exit(0)"),
        (f"raise OSError({errno.ENOSPC}, 'No space left on device')", "Error: The disk is full"),
    ],
)
def test_a_scorers_exit_and_a_full_disk_get_one_line(small_demo, project, body, message):
    scorer = write_scorer(f"from os import _exit\ndef score(query, candidates):\n    {body}")
    out, err = casmi("evaluate", *small_demo.settings, scorer, "--json", code=2)
    assert not out and message in err.splitlines()[-1] and all_runs()[0].info.status == "FAILED"


@pytest.mark.parametrize("name", ["a.mgf", "a.msp", "a.json", "a.tsv", "a.txt", "a.smi", "a.sdf", "a.csv"])
def test_an_endless_line_is_refused(tmp_path, name):
    path = tmp_path / f"{name}.gz"
    path.write_bytes(gzip.compress(b'["') + gzip.compress(b"C" * opening.MAX_LINE, 1) * 200)
    with pytest.raises(CasmiError, match=f"{opening.MAX_LINE:,} characters"):
        read_structures(path) if name[2:] in ("smi", "sdf", "csv") else list(libraries.library_batches(path))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a: " + "[" * 5000 + "]" * 5000, "too deep"),
        ("a: &a [*a]", "refers to itself"),
        (
            "a0: &a0 [x]\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}]\n" for i in range(30)),
            "too many values",
        ),
        ("a: ${.a}", "Bad configuration"),
        ("defaults: [mine]", "Bad configuration"),
    ],
    ids=["deep", "alias", "expanding", "interpolation", "defaults"],
)
@pytest.mark.parametrize("option", ["mine", "conf/scorer/mine.yaml"])
def test_yaml_past_the_limits_is_refused(tmp_path, monkeypatch, text, message, option):
    monkeypatch.chdir(tmp_path)
    Path("conf/scorer").mkdir(parents=True)
    Path("conf/scorer/mine.yaml").write_text(text, encoding="utf-8")
    with pytest.raises(CasmiError, match=message):
        configure([f"scorer={option}"])


@pytest.mark.parametrize(
    "setting", [f"seeds=[{2**63}]", "seeds=[-1]", "data.demo.seed=-1", "seeds=" + "[" * 99]
)
def test_a_seed_out_of_range_is_refused(setting):
    with pytest.raises(CasmiError, match="seed"):
        configure(["data=demo", setting])


@pytest.mark.parametrize("name", ["${oc.env:HOME}", "???", "a\\${b", "${"])
def test_a_run_name_is_never_interpolated(name):
    requests = (
        configure([f"run_name={name}"]),
        configure([f"run_name='{name}'"]),
        configure([], {"run_name": name}),
    )
    assert [request.config.run_name for request in requests] == [name] * 3


def test_escapes_are_shown_and_passwords_are_masked(small_demo, project):
    assert (
        "a\\x1b[2Jb"
        in casmi("evaluate", "data=massbank", "pool.path=a\x1b[2Jb", "data.path=a\x1b[2Jb", code=2)[1]
    )
    storage = "sweep.storage=postgresql://me:hunter2@127.0.0.1/studies?password=hunter3"
    printed = casmi("sweep", storage, "--config")[0] + casmi("sweep", storage, "--config", "--json")[0]
    assert "me:***@" in printed and "hunter" not in printed
    scorer = write_scorer(
        "def score(query, candidates, api_key):\n    return candidates.masses * len(api_key)",
        api_key="hunter4",
    )
    result = small_demo.run(storage, scorer)
    stored = [Path("mlflow.db"), *filter(Path.is_file, artifacts(result.run_id).rglob("*"))]
    assert not any(b"hunter" in path.read_bytes() for path in stored)
    assert "scorer.api_key=VALUE" in casmi_mlflow.reproduce(result, trust=True)["missing"][0]


def test_a_watchdog_ends_its_process_while_exits_are_being_refused():
    script = """
import time
from casmi_mlflow.runtime.processes import exit_with, running_a_scorer, process_mark
host, pid, _ = process_mark().split("-")
with running_a_scorer():
    exit_with(f"{host}-{pid}-0")  # an owner that had this number before
    time.sleep(30)
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 1


@pytest.mark.slow
def test_pruning_spares_a_cache_that_a_running_command_uses(small_demo, project):
    seen = []

    def prunes(query, candidates):
        if not seen:
            seen.append(casmi("cache", "prune", "cache_dir=cache")[1])
        return candidates.columns["np_likeness"]

    small_demo.run("data.demo.scale=0.3", cache_dir="cache", scorer=prunes)
    assert "nothing was removed" in seen[0] and any(Path("cache/libraries").glob("*/*"))
    casmi("cache", "prune", "cache_dir=cache")
    assert not any(Path("cache/libraries").glob("*/*"))


@pytest.mark.skipif(not psutil.LINUX, reason="only Linux dates a process by the clock")
def test_a_step_of_the_clock_kills_no_process(monkeypatch):
    mark, create_time = process_mark(), psutil.Process.create_time
    monkeypatch.setattr(psutil.Process, "create_time", lambda process: create_time(process) + 3600)
    assert not has_died(mark) and has_died(f"{mark.rpartition('-')[0]}-0")


def test_no_earlier_release_takes_our_work_for_abandoned_and_we_clear_up_theirs(tmp_path):
    """They act on a mark only if it begins with their name for this machine, which is made as here."""
    namespace = os.stat("/proc/self/ns/pid").st_ino if psutil.LINUX else 0
    theirs = f"{zlib.crc32(f'{socket.gethostname()} {namespace}'.encode()):08x}"
    with scratch_folder() as folder:
        assert theirs not in folder.name and theirs not in process_mark()
    births = {"dead": 0, "running": round(psutil.Process().create_time())}
    for name, born in births.items():
        (tmp_path / f"casmi-{theirs}-{os.getpid()}-{born}-{name}").mkdir()
    remove_abandoned(tmp_path)
    assert [path.name.rpartition("-")[2] for path in tmp_path.iterdir()] == ["running"]


@pytest.mark.skipif(not psutil.LINUX, reason="it needs /dev/full, and /dev/shm as a second disk")
@pytest.mark.parametrize("holds_the_cache", [False, True])
def test_a_full_disk_is_named_and_pruning_is_advised_only_where_it_helps(
    tmp_path, monkeypatch, holds_the_cache
):
    monkeypatch.setattr("casmi_mlflow.runtime.messages.CACHES", caches := set(), raising=False)
    monkeypatch.setattr("casmi_mlflow.runtime.cache.CACHES", caches, raising=False)
    with tempfile.TemporaryDirectory(dir="/dev/shm") as other_disk:
        cache = tmp_path / "cache" if holds_the_cache else Path(other_disk)
        with pytest.raises(OSError) as raised, in_use(cache), replacing(tmp_path / "out.csv"):
            Path("/dev/full").write_bytes(b"a row")
        message = machine_fault(raised.value)
    assert str(tmp_path / "out.csv") in message and ("prune" in message) == holds_the_cache
