"""Real processes without the seconds of imports: each is forked from a server that has done those.

A test of what a new interpreter imports or finds uses `subprocess` instead.
"""

import gc
import multiprocessing
import os
import runpy
import signal
import subprocess
import sys
import threading
from concurrent.futures import Future
from pathlib import Path
from types import ModuleType

API = Path(__file__).parent.parent / "casmi_mlflow" / "api"
IMPORTED = [
    "casmi_mlflow.cli",
    *(f"casmi_mlflow.api.{path.stem}" for path in sorted(API.glob("[!_]*.py"))),
    "casmi_mlflow.scorers.analog",
    "matplotlib.backends.backend_agg",
    "matplotlib.figure",
    "mlflow.cli",
    "mlflow.store.tracking.sqlalchemy_store",
    "mlflow.store.model_registry.sqlalchemy_store",
    "numba.np.arraymath",
    "scipy.linalg",
]


class Undrawn:
    """Stands in for a figure and all of its parts, and ignores what it is told."""

    def __getattr__(self, _name):
        return self

    def __getitem__(self, _name):
        return self

    def __call__(self, *_, **__):
        return self

    def __iter__(self):
        return iter(())


def leave_undrawn(set_attribute=setattr):
    from casmi_mlflow.report import figures

    for name in ("Figure", "ScalarMappable"):
        set_attribute(figures, name, Undrawn())


def python(*arguments, cwd=None, env=None, renders=False):
    """Start `python -m MODULE ...` or `python -c CODE ...`, with its output in text pipes."""
    arguments = list(map(str, arguments))
    if "forkserver" in multiprocessing.get_all_start_methods():
        return Forked(arguments, os.path.abspath(cwd or "."), dict(env or os.environ), renders)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen([sys.executable, *arguments], cwd=cwd, env=env, text=True, **pipes)


class Forked:
    """As much of `subprocess.Popen` as the tests use."""

    def __init__(self, arguments, cwd, env, renders):
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(IMPORTED)
        ours, theirs = zip(context.Pipe(duplex=False), context.Pipe(duplex=False), strict=True)
        # As a daemon, it ends with the tests.
        self._process = context.Process(
            target=_main, args=(arguments, cwd, env, renders, theirs), daemon=True
        )
        self._process.start()
        self.pid = self._process.pid
        self.stdout, stderr = (os.fdopen(os.dup(end.fileno()), encoding="utf-8") for end in ours)
        for end in (*ours, *theirs):
            end.close()
        self._out, self._err = None, _read_aside(stderr)  # at once, or a server's log would fill the pipe

    @property
    def returncode(self):
        return self._process.exitcode

    def poll(self):
        return self.returncode

    def wait(self, timeout=None):
        self._process.join(timeout)
        assert self.returncode is not None, f"still running after {timeout} s"
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)

    def kill(self):
        self.send_signal(signal.SIGKILL)

    def communicate(self, timeout=None):
        self._out = self._out or _read_aside(self.stdout)
        texts = self._out.result(timeout), self._err.result(timeout)
        self.wait(timeout)
        return texts


def _read_aside(pipe):
    def read():
        with pipe:
            text.set_result(pipe.read())

    text = Future()
    threading.Thread(target=read, daemon=True).start()
    return text


def _main(arguments, cwd, env, renders, pipes):
    gc.freeze()
    multiprocessing.current_process().daemon = False  # or it could start no workers
    for number, pipe in enumerate(pipes, 1):
        os.dup2(pipe.fileno(), number)
        pipe.close()
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    if not renders:
        leave_undrawn()
    option, what, *sys.argv[1:] = arguments
    sys.path.insert(0, cwd)
    if option == "-m":
        runpy.run_module(what, run_name="__main__", alter_sys=True)
    else:
        sys.modules["__main__"] = main = ModuleType("__main__")
        exec(what, vars(main))
