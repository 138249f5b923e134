"""Processes that must not outlive their owner, and blocks of work in which this one behaves otherwise."""

import ctypes
import os
import re
import signal
import socket
import subprocess
import sys
import threading
import time
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout, suppress
from importlib import import_module
from itertools import takewhile
from pathlib import Path
from types import ModuleType
from typing import Any, NoReturn

import psutil

#: As in a shell, a command that a signal ended has this exit code plus the signal's number.
BY_SIGNAL = 128
_SET_CHILD_SUBREAPER = 36
_POLL_SECONDS = 0.3
_GRACE_SECONDS = 5
_EXIT = os._exit  # as it is before `running_a_scorer` replaces it
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


def process_mark() -> str:
    """Name this process, in a form that fits a file name or a tag."""
    return f"{machine_mark()}-{os.getpid()}-{_birth(psutil.Process())}"


def is_of_this_machine(mark: str) -> bool:
    return mark.startswith((f"{machine_mark()}-", f"{machine_mark(edition='')}-"))


def has_died(mark: str) -> bool:
    """Tell whether a process is known to have died. Of another machine's, nothing is known."""
    if not is_of_this_machine(mark):
        return False
    pid, born = map(int, mark.split("-")[1:])
    try:
        process = psutil.Process(pid)
        is_same = born == _birth(process) or abs(process.create_time() - born) <= 5  # as 0.2.0 marked it
        return not is_same or process.status() == psutil.STATUS_ZOMBIE
    except (psutil.NoSuchProcess, FileNotFoundError, ProcessLookupError):
        return True
    except (psutil.AccessDenied, PermissionError):
        return False


def _birth(process: psutil.Process) -> int:
    """Linux derives a process's date from the clock, which can be set. Its ticks since boot stay."""
    if psutil.LINUX:
        return int(Path(f"/proc/{process.pid}/stat").read_bytes().rpartition(b")")[2].split()[19])
    return round(process.create_time())


def machine_mark(edition: str = "ticks") -> str:
    """Name this machine. Change the ``edition`` with the meaning of a mark: an earlier release then takes
    our processes for another machine's, and not for dead ones whose files it may remove.
    """
    # Containers can share a host name, and yet not see each other's processes.
    namespace = os.stat("/proc/self/ns/pid").st_ino if os.path.exists("/proc/self/ns/pid") else 0
    return f"{zlib.crc32(f'{socket.gethostname()} {namespace}{edition}'.encode()):08x}"


def exit_with(owner: str) -> None:
    """End this process once the one with this mark has died, however that happened."""

    def watch() -> None:
        while not has_died(owner):
            time.sleep(_POLL_SECONDS)
        _EXIT(1)

    threading.Thread(target=watch, daemon=True).start()


def call_guarded(command: Sequence[str], meanwhile: Callable[[], object] = object, **options: Any) -> int:
    """Run a command whose whole tree of processes ends with this one, even after `kill -9`.

    ``meanwhile`` is called a few times a second, and ``options`` are those of `subprocess.Popen`.
    """
    guard = subprocess.Popen([sys.executable, "-m", __name__, process_mark(), *command], **options)
    try:
        while not _ends_soon(guard):
            meanwhile()
        return guard.returncode
    finally:
        if guard.poll() is None:
            _stop(_descendants(guard.pid))
            guard.wait()


def _guard(owner: str, words: Sequence[str]) -> int:
    variables, command = leading_variables(words)
    if psutil.LINUX:  # so that what the command leaves behind becomes our child
        ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    try:
        child = subprocess.Popen(command, env=os.environ | variables)
    except OSError as error:
        sys.exit(f"{command[0]} cannot be started: {error.strerror}")
    seen: list[psutil.Process] = []
    with suppress(KeyboardInterrupt):
        while not _ends_soon(child) and not has_died(owner):
            if not psutil.LINUX:
                seen = list({*filter(psutil.Process.is_running, seen), *_descendants(os.getpid())})
    _stop([*seen, *_descendants(os.getpid())])
    code = child.wait()
    return BY_SIGNAL - code if code < 0 else code


def leading_variables(words: Sequence[str]) -> tuple[dict[str, str], list[str]]:
    """Part the words ``NAME=value`` that begin a command line from the command."""
    settings = list(takewhile(re.compile(r"[A-Za-z_]\w*=").match, words[:-1]))
    return dict(word.split("=", 1) for word in settings), list(words[len(settings) :])


def _ends_soon(process: subprocess.Popen[bytes]) -> bool:
    with suppress(subprocess.TimeoutExpired):
        process.wait(_POLL_SECONDS)
    return process.returncode is not None


def _descendants(pid: int) -> list[psutil.Process]:
    return psutil.Process(pid).children(recursive=True)


def _stop(processes: list[psutil.Process]) -> None:
    for process in processes:
        with suppress(psutil.Error):
            process.terminate()
    for process in psutil.wait_procs(processes, timeout=_GRACE_SECONDS)[1]:
        with suppress(psutil.Error):
            process.kill()


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Put off Ctrl-C and `kill` until the block ends. Cut short, a database transaction keeps its lock."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    waiting: list[int] = []
    handlers: dict[int, Any] = {n: signal.getsignal(n) for n in _STOP_SIGNALS if signal.getsignal(n)}
    for number in handlers:
        signal.signal(number, lambda received, _frame: waiting.append(received))
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        if waiting:
            signal.raise_signal(waiting[0])


@contextmanager
def running_a_scorer() -> Iterator[None]:
    """Keep a scorer from printing to stdout, and from `os._exit`, which with status 0 passes for success."""
    real, pid = os._exit, os.getpid()
    active = True

    def refusing(status: int) -> NoReturn:
        if active and os.getpid() == pid:  # a forked child ends this way
            raise SystemExit(f"it called os._exit({status})")
        real(status)

    os._exit = refusing
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        os._exit, active = real, False


@contextmanager
def environment(variables: Mapping[str, str]) -> Iterator[None]:
    """Set these variables for one block only, since the process may be the user's."""
    before = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


class _ImportedOnUse(ModuleType):
    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):  # asked by the import system, and by whatever walks all modules
            raise AttributeError(name)
        return getattr(import_module(self.__name__), name)


@contextmanager
def importing_matchms() -> Iterator[None]:
    """Put off matchms's import of pynndescent, which compiles for most of a minute, until it is used."""
    stand_in = _ImportedOnUse("pynndescent")
    sys.modules.setdefault("pynndescent", stand_in)
    try:
        yield
    finally:
        if sys.modules.get("pynndescent") is stand_in:
            del sys.modules["pynndescent"]


if __name__ == "__main__":
    sys.exit(_guard(sys.argv[1], sys.argv[2:]))
