import gc
import io
import os
import pickle
import re
import shutil
import signal
import sqlite3
import sys
from contextlib import suppress
from dataclasses import replace
from functools import cache, wraps
from pathlib import Path

import pytest

from tests.forking import leave_undrawn

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
for name in ("MLFLOW_TRACKING_URI", "MLFLOW_EXPERIMENT_NAME", "MLFLOW_EXPERIMENT_ID", "CASMI_DEBUG"):
    os.environ.pop(name, None)
# The test workers already fill the cores. Tests of parallel work set compute.workers.
for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "LOKY_MAX_CPU_COUNT"):
    os.environ.setdefault(name, "1")
gc.set_threshold(50_000)
# A shell's background job ignores Ctrl-C, and so would every process that a test starts.
signal.signal(signal.SIGINT, signal.default_int_handler)

PACKAGE = Path(__file__).parent.parent / "casmi_mlflow"
#: A test that uses one of these needs real data at size, a server or torch, and belongs to `make test-slow`.
SLOW_FIXTURES = {"example", "real_data", "server_folder", "postgresql", "cluster", "network"}


def pytest_ignore_collect(collection_path):
    """Every worker would import a module to look for doctests, and some modules import torch."""
    if collection_path.suffix == ".py" and collection_path.is_relative_to(PACKAGE):
        return b">>>" not in collection_path.read_bytes() or None


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Mark the slow tests. One worker takes those on the example, so that no other waits for their split.

    The doctests and other quick tests go last, so that the workers finish together.
    """
    items.sort(key=lambda item: not {"demo", "example", "project"} & set(item.fixturenames))
    for item in items:
        on_the_example = "example" in item.fixturenames or "[example]" in item.name
        if on_the_example or SLOW_FIXTURES & set(item.fixturenames):
            item.add_marker(pytest.mark.slow)
        if on_the_example and not item.get_closest_marker("xdist_group"):
            item.add_marker(pytest.mark.xdist_group("example"))


def pytest_collection_finish():
    """The imported libraries are millions of objects, which every full collection would walk again."""
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def composed_once():
    """Hydra takes a third of a second to merge the files, which depend on the chosen groups alone.

    Its own last step then sets the values. A user's folder is always read, and test_config.py goes without.
    """
    from hydra._internal.config_loader_impl import ConfigLoaderImpl
    from hydra.core.override_parser.overrides_parser import OverridesParser
    from omegaconf import OmegaConf

    from casmi_mlflow.config.composition import GROUP, _Search

    compose, known = _Search.composed, {}
    parse = cache(OverridesParser.create().parse_override)

    def sets_a_value(override):
        key = override.partition("=")[0]
        return re.fullmatch(r"\+*[\w.]+", key) and not GROUP.fullmatch(key.lstrip("+"))

    @wraps(compose)
    def composed(search):
        if any(folder.is_dir() for folder in search.folders):
            return compose(search)
        groups = [override for override in search.overrides if not sets_a_value(override)]
        files = {path: path.read_text(encoding="utf-8") for path in sorted(search.scratch.rglob("*.yaml"))}
        scorer = None
        if len(files) == 1 and not any("scorer@" in override for override in groups):
            ((path, text),) = files.items()
            if [one for one in groups if one.startswith("scorer=")] == [
                f"scorer={path.stem}"
            ] and not re.search("defaults|@package", text):
                scorer = files.pop(path)  # which is all of its section, and changes no other
        question = (*groups, *files.values())
        if question not in known:
            known[question] = pickle.dumps(compose(replace(search, overrides=groups)))
        config = pickle.loads(known[question])
        if scorer:
            config.scorer = OmegaConf.create(scorer)
        values = list(map(parse, filter(sets_a_value, search.overrides)))
        ConfigLoaderImpl._apply_overrides_to_config(values, config)
        return config

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_Search, "composed", composed)
        yield


@pytest.fixture(scope="session", autouse=True)
def parsed_once():
    """A third of a new composition goes into parsing the same YAML texts."""
    from omegaconf import OmegaConf

    load, known = OmegaConf.load, {}

    def loaded(file):
        if not isinstance(file, io.TextIOBase):
            return load(file)
        start, text = file.tell(), file.read()
        if text not in known:
            file.seek(start)
            known[text] = pickle.dumps(load(file))
        return pickle.loads(known[text])

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(OmegaConf, "load", staticmethod(loaded))
        yield


@pytest.fixture(scope="session", autouse=True)
def unsynced_stores():
    """A run commits a hundred times, and each would wait for the disk. Only a power cut could tell."""
    from sqlalchemy import Engine, event

    @event.listens_for(Engine, "connect")
    def unsynced(connection, _record):
        if isinstance(connection, sqlite3.Connection):
            with suppress(sqlite3.DatabaseError):  # a store that a test has damaged
                connection.execute("PRAGMA synchronous=OFF")


@pytest.fixture(autouse=True)
def undrawn_figures(request, monkeypatch):
    """Figures are half of a small run. Their data is worked out, but drawn only under the mark `renders`."""
    if not request.node.get_closest_marker("renders"):
        leave_undrawn(monkeypatch.setattr)


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("CASMI_TEST_DATA"):
        pytest.skip("set CASMI_TEST_DATA to the folder of real data")
    return Path(os.environ["CASMI_TEST_DATA"]).resolve()


@pytest.fixture(scope="session")
def shared(tmp_path_factory):
    """A folder that all test workers have in common. One that is kept saves minutes on each later run."""
    if kept := os.environ.get("CASMI_TEST_SHARED"):
        return Path(kept).resolve()
    base = tmp_path_factory.getbasetemp()
    return base.parent if "PYTEST_XDIST_WORKER" in os.environ else base


@pytest.fixture(scope="session")
def demo(shared):
    from tests.support import Lab

    sizes = ["strata.s_tims.size=40", "strata.s_np.size=40"]
    return Lab(shared / "cache", ["data=demo", "data.demo.scale=0.6", *sizes, "bootstrap.resamples=1000"])


@pytest.fixture(scope="session")
def small_demo(demo):
    """One stratum and one swap, for methods that are slow."""
    from tests.support import Lab

    fewer = ["strata.s_tims=null", "strata.s_np=null", "split.swaps=1", "scenarios.known=false"]
    return Lab(demo.cache, [*demo.base, *fewer])


@pytest.fixture(scope="session")
def example(shared):
    """The real spectra that come with the package, in their default split."""
    from tests.support import Lab

    return Lab(shared / "cache", ["data=example", "bootstrap.resamples=1000"])


@pytest.fixture(scope="session")
def empty_store(shared):
    import mlflow

    from benchmarks.folders import built_once

    def create(folder):
        mlflow.MlflowClient(f"sqlite:///{folder.as_posix()}/mlflow.db").search_experiments()

    return built_once(shared / "store", create) / "mlflow.db"


@pytest.fixture
def project(tmp_path, monkeypatch, empty_store):
    """An empty working folder. Its store is a copy, as creating one takes seconds."""
    shutil.copyfile(empty_store, tmp_path / "mlflow.db")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    return tmp_path
