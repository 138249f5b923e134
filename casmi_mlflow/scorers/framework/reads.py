"""The files that a user's scorer opens, as Python's audit hook reports them.

The hook cannot see a file that compiled code opens by itself (Arrow, HDF5, ONNX Runtime), one that a process
of the scorer's own opens, or a download.
"""

import os
import re
import sys
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from types import CodeType, FrameType

from casmi_mlflow.runtime.digests import digest
from casmi_mlflow.runtime.files import Stamp, stamp_of
from casmi_mlflow.scorers.framework.code_digests import INSTALLED, is_users

ABSENT = "absent"
_OUR_FOLDER = str(Path(__file__).parents[2]) + os.sep
_FILE_EVENTS = {"open", "sqlite3.connect", "os.listdir", "os.scandir"}
_PROGRAM_EVENTS = {"subprocess.Popen", "os.system"}
#: These read code, settings or their own caches on a scorer's behalf, and never its data.
_HOUSEKEEPING = ("importlib", "_frozen_importlib", "linecache", "tokenize", "tempfile", "numba", "matplotlib")
_SYSTEM_FOLDERS = ("/proc/", "/sys/", "/dev/", "/etc/", "/usr/share/")
#: A path within a folder that `TrainingView.folder` gave, up to the end of that folder's name.
CHECKPOINTS = re.compile(r".*[0-9a-f]{32}\.files\b")
#: A library's smaller files are its tables, which its version stands for. A larger one may be a model.
_LIBRARY_TABLE_BYTES = 1_000_000


@dataclass(eq=False)
class Reads:
    """This holds what a scorer has read, written and launched. It belongs to the installed ``packages``."""

    packages: set[str] = field(default_factory=set)
    files: dict[Path, Stamp] = field(default_factory=dict)
    written: set[Path] = field(default_factory=set)
    programs: set[str] = field(default_factory=set)
    _made_in_this_fit: set[Path] = field(default_factory=set)
    _listeners: list[Callable[["Reads"], None]] = field(default_factory=list)

    def begin_fit(self) -> None:
        """From here on, a file that an earlier fit wrote is outside knowledge like any other."""
        self._made_in_this_fit, self._listeners = set(), []

    def add_read(self, path: Path, stamp: Stamp) -> None:
        if path not in self._made_in_this_fit and path not in self.files:
            self.files[path] = stamp
            self._tell()

    def add_write(self, path: Path, starts_afresh: bool) -> None:
        if starts_afresh:
            self._made_in_this_fit.add(path)
        if path not in self.written:
            self.written.add(path)
            self._tell()

    def _tell(self) -> None:
        for listener in self._listeners:
            listener(self)


_watchers: list[Reads] = []
#: What a module read when it was imported, and a function when it ran. Neither need happen again.
_read_by: defaultdict[str | CodeType, dict[Path, Stamp]] = defaultdict(dict)


@contextmanager
def watching(reads: Reads) -> Iterator[Reads]:
    """Add to ``reads`` all that a user's code opens during the block, in any thread."""
    _install_hook()
    _watchers.append(reads)
    try:
        yield reads
    finally:
        _watchers.remove(reads)


def report(reads: Reads) -> None:
    """Tell every watcher of what was read in another process, or for a result that is now reused."""
    for watcher in _watchers:
        for path, stamp in reads.files.items():
            watcher.add_read(path, stamp)
        for path in reads.written:
            watcher.add_write(path, starts_afresh=False)
        watcher.programs |= reads.programs


def follow_this_fit(listener: Callable[[Reads], None]) -> None:
    """Show ``listener`` the method's reads now, and whenever they grow before its next fit."""
    reads = _watchers[0] if _watchers else Reads()
    reads._listeners.append(listener)
    listener(reads)


def read_earlier_by(reader: str | CodeType) -> dict[Path, Stamp]:
    """Return the files that this module or function has read in this process."""
    return _read_by.get(reader, {})


def digest_as_read(path: Path, stamp: Stamp, content_digest: Callable[[Path], str]) -> str:
    """Return a digest of a file's bytes or a folder's names. If it has changed since, none will match."""
    if stamp_of(path) != stamp:
        return uuid.uuid4().hex
    if stamp is None:
        return ABSENT
    return digest(sorted(os.listdir(path))) if path.is_dir() else content_digest(path)


@cache
def _install_hook() -> None:
    sys.addaudithook(_on_event)


def _on_event(event: str, arguments: tuple) -> None:
    if not _watchers or (event not in _FILE_EVENTS and event not in _PROGRAM_EVENTS):
        return
    libraries, users = _callers(sys._getframe().f_back)
    if not users or any(map(_is_housekeeping, libraries)) or _only_logs(libraries):
        return
    if event in _PROGRAM_EVENTS:
        # Libraries launch programs to count cores or to find a compiler.
        if all(_package(frame) in sys.stdlib_module_names for frame in libraries):
            report(Reads(programs={os.fsdecode(arguments[0] or "a program").split()[0]}))
    elif isinstance(arguments[0], str | bytes | os.PathLike):
        _note_file(os.fsdecode(arguments[0]), arguments[2] if event == "open" else os.O_RDONLY, users)


def _note_file(name: str, flags: int, users: list[FrameType]) -> None:
    name = os.path.abspath(name)
    is_the_systems = name.startswith(_SYSTEM_FOLDERS) and not name.startswith("/dev/shm/")
    if is_the_systems or CHECKPOINTS.match(name):
        return
    path, starts_afresh = Path(name), bool(flags & (os.O_TRUNC | os.O_EXCL))
    if starts_afresh or flags & os.O_WRONLY:
        for watcher in _watchers:
            watcher.add_write(path, starts_afresh)
        return
    stamp = stamp_of(path)
    in_a_library = name.startswith(INSTALLED) and not name.startswith(_OUR_FOLDER)
    is_the_scorers = any(watcher.packages & set(path.parts) for watcher in _watchers)
    if in_a_library and not is_the_scorers and (not stamp or stamp[0] < _LIBRARY_TABLE_BYTES):
        return
    for frame in users:
        is_import = frame.f_code.co_name == "<module>"
        _read_by[frame.f_globals["__name__"] if is_import else frame.f_code][path] = stamp
    report(Reads(files={path: stamp}))


def _callers(frame: FrameType | None) -> tuple[list[FrameType], list[FrameType]]:
    """Return, innermost first, the libraries' frames that the user's code called, and the user's own.

    The search ends at this package, so what we read for a scorer has no user's frame.
    """
    libraries: list[FrameType] = []
    users: list[FrameType] = []
    packages = {name for watcher in _watchers for name in watcher.packages}
    while frame and not str(frame.f_globals.get("__file__")).startswith(_OUR_FOLDER):
        if _package(frame) in packages or _is_users(frame):
            users.append(frame)
        elif not users:
            libraries.append(frame)
        frame = frame.f_back
    return libraries, users


def _is_users(frame: FrameType) -> bool:
    file, module = frame.f_globals.get("__file__"), frame.f_globals.get("__name__")
    if file:
        return not file.startswith(INSTALLED)
    return module in sys.modules and is_users(module)


def _package(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def _is_housekeeping(frame: FrameType) -> bool:
    reads_package_data = str(frame.f_globals.get("__name__")).startswith("importlib.resources")
    return _package(frame) in _HOUSEKEEPING and not reads_package_data


def _only_logs(libraries: list[FrameType]) -> bool:
    """MLflow opens its store to log a metric, which teaches the scorer nothing. Loading a model does."""
    called = [frame.f_code.co_name for frame in libraries if _package(frame) == "mlflow"]
    return bool(called) and not any(name.startswith(("load_", "download_")) for name in called[-3:])
