"""Keeping what a scorer computes from a training set, for as long as nothing that it rests on changes."""

import functools
import inspect
import json
import os
import pickle
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import CellType, FrameType, FunctionType
from typing import Any, TypeVar

from casmi_mlflow.runtime.cache import KeyValueStore, Resources, is_whole, pickled_once
from casmi_mlflow.runtime.cost import Spent, charge, metered
from casmi_mlflow.runtime.digests import digest
from casmi_mlflow.runtime.files import Stamp, locked, remove, stamp_of
from casmi_mlflow.runtime.journal import journal
from casmi_mlflow.runtime.messages import say, some_of
from casmi_mlflow.runtime.settings import Record, flatten
from casmi_mlflow.scorers.framework.building import describe
from casmi_mlflow.scorers.framework.code_digests import is_ours, sources
from casmi_mlflow.scorers.framework.identity import named_paths, portable_name
from casmi_mlflow.scorers.framework.reads import (
    Reads,
    digest_as_read,
    follow_this_fit,
    read_earlier_by,
    report,
    watching,
)
from casmi_mlflow.scorers.framework.survey import Survey

T = TypeVar("T")
_HELD_BYTES = 1_000_000_000
#: A fold's search indexes are not stored. They are quick to build, and `ranker` would fill a disk with them.
_INDEXES = ("casmi_mlflow.scorers.analog.Analog.fit", "casmi_mlflow.scorers.library.LibrarySearch.fit")
#: This joins the name of a result whose inputs we cannot know, so that no other process finds it.
THIS_PROCESS = uuid.uuid4().hex
#: The name and digest of each log or counter, as a step of this process has left it.
_logs_left: set[tuple[str, str]] = set()


@dataclass
class Memo:
    """These are per-query results, kept in memory and on disk, so that no search runs twice."""

    _store: KeyValueStore | None
    #: By a query's digest, its result and what that cost.
    _known: dict[str, tuple[Any, Spent]] = field(default_factory=dict)
    digest = "memo"  # what it holds changes no result

    def fetch(self, queries: Sequence[Any], search: Callable[[list[Any]], Sequence[T]]) -> list[T]:
        """Return one result per query. ``search`` is called with those that have none yet."""
        if self._store is None:
            return list(search(list(queries)))
        names = [query.digest for query in queries]
        with metered(memory=False):  # looking up and storing are no cost of the method
            if absent := [name for name in names if name not in self._known]:
                stored = self._store.get(absent)
                self._known.update((name, pickle.loads(blob)) for name, blob in stored.items())
            if new := {name: q for name, q in zip(names, queries, strict=True) if name not in self._known}:
                with metered() as spent:
                    results = list(search(list(new.values())))
                each = replace(spent, seconds=spent.seconds / len(new))
                searched = {name: (result, each) for name, result in zip(new, results, strict=True)}
                self._store.put((name, pickle.dumps(entry)) for name, entry in searched.items())
                self._known.update(searched)
        for name in names:
            charge(self._known[name][1])
        return [self._known[name][0] for name in names]


class Trace(Record):
    """Only running a step shows the files that it reads, what it changes, and whether it uses lists."""

    read: Sequence[str] = ()
    written: Sequence[str] = ()
    #: The logs and counters that it adds to.
    changed_values: Sequence[str] = ()
    uses_lists: bool = False


@dataclass
class Step:
    """This is a piece of a fit, by all that is known of it before it runs."""

    maker: str
    #: Digests of its source and its named parameters, and the versions of its libraries.
    stated: dict[str, str]
    #: The values and files that its code can reach, whether or not it names them.
    survey: Survey
    files: dict[Path, Stamp]
    #: Why it cannot be known by a later command, if that is so.
    unknown: str | None

    @property
    def name(self) -> str:
        return digest(self.maker, self.stated, self.unknown and THIS_PROCESS)

    @property
    def possible_logs(self) -> set[str]:
        """These values hold nothing but what steps put in them. Any other may be a setting."""
        return self.survey.empty | {name for name, _ in self.survey.values.items() & _logs_left}


@dataclass
class ListUse:
    """This notes whether a view or a subset has given lists, which depend on the pool and the purge too."""

    digest: Callable[[], str]
    seen: bool = False


@dataclass
class FitCache:
    """This is the cache of one training set, whose digest is ``training``, for one seed."""

    training: str
    stratum: str
    seed: int
    resources: Resources
    lists: ListUse
    is_fold: bool = False
    _held: dict[str, Any] = field(default_factory=dict)
    _sizes: dict[str, int] = field(default_factory=dict)

    def cached(self, build: Callable[[], T], seeded: bool, parameters: Mapping[str, Any]) -> T:
        with metered(memory=False):  # looking up and storing are no cost of the method
            step = self._step_of(build, seeded, parameters)
            if not (name := self._found(step)):
                with locked(self.resources.fits_dir / digest(step.name, "building")):
                    name = self._found(step) or self._build(step, build)  # another process may have built it
            journal().cached(name, is_new=False)
            value = self._held[name] if name in self._held else self._hold(name, build)
            cost = Spent(**self._recall(digest(name, "cost")))
        charge(cost)
        return value

    def folder(self, caller: FrameType, seeded: bool, parameters: Mapping[str, Any]) -> Path:
        """Return the folder of the function that ``caller`` runs, for the values that it runs on."""
        code, module = caller.f_code, caller.f_globals.get("__name__", "")
        survey = Survey() if is_ours(module) else _survey_of_call(caller)
        maker, owner = f"{module}:{code.co_qualname}", caller.f_locals.get("self")
        return self._folder_of(self._step(maker, owner, survey, seeded, parameters))

    def memo(self, search: Callable[..., Any], seeded: bool, parameters: Mapping[str, Any]) -> Memo:
        with metered(memory=False):
            file = self._folder_of(self._step_of(search, seeded, parameters)) / "results.sqlite"
        journal().cached(file.parent.name, is_new=not file.exists())
        if not file.exists():
            self._held.pop(str(file), None)
        return self._held.setdefault(str(file), Memo(KeyValueStore(file)))

    @contextmanager
    def recomputing(self) -> Iterator[None]:
        """Switch the memos off, so that a check sees fresh results."""
        memos = [(memo, memo._store) for memo in self._held.values() if isinstance(memo, Memo)]
        for memo, _ in memos:
            memo._store = None
        try:
            yield
        finally:
            for memo, store in memos:
                memo._store = store

    def _step_of(self, work: Callable[..., Any], seeded: bool, parameters: Mapping[str, Any]) -> Step:
        function: Any = inspect.unwrap(work.func if isinstance(work, functools.partial) else work)
        owner = getattr(function, "__self__", None)
        if inspect.isfunction(function) and "self" in (outer := function.__code__.co_freevars):
            owner = (function.__closure__ or ())[outer.index("self")].cell_contents
        # Our own steps name all their parameters. A partial is the user's, whoever wrote its function.
        is_our_own = is_ours(function.__module__) and not isinstance(work, functools.partial)
        survey = Survey() if is_our_own else Survey().add("its code", work)
        name = getattr(function, "__qualname__", type(function).__qualname__)
        return self._step(f"{function.__module__}:{name}", owner, survey, seeded, parameters)

    def _step(
        self, maker: str, owner: Any, survey: Survey, seeded: bool, parameters: Mapping[str, Any]
    ) -> Step:
        """Subclasses share an inherited method, so the classes of its ``owner`` count too."""
        module, _, function = maker.partition(":")
        classes = type(owner).__mro__[:-1] if owner is not None else ()
        modules = [module, *sorted(survey.modules), *(base.__module__ for base in classes)]
        code = sources(modules, survey.libraries)
        stated = {f"the source of {name}": value for name, value in code.parts.items()}
        stated |= {f"the version of {name}": version for name, version in code.libraries.items()}
        named = Survey()
        for name, value in {"the seed": self.seed if seeded else None, **parameters}.items():
            named.add(name, value)
        stated |= named.values
        stated |= {"the training set": self.training, "the class": digest(list(map(str, classes)))}
        paths = named_paths(flatten(parameters))
        stated |= {f"the file of {key}": self.resources.content_digest(path) for key, path in paths}
        files = {path: stamp_of(path) for path in survey.named_files} | survey.files_read
        files |= {path: stamp for name in code.parts for path, stamp in read_earlier_by(name).items()}
        unknown = None if code.settled else "its code was edited while Python ran"
        if opaque := [*survey.opaque, *named.opaque]:
            unknown = f"we cannot tell whether `{opaque[0]}` has changed"
        return Step(f"{module}.{function.partition('.<')[0]}", stated, survey, files, unknown)

    @property
    def _index(self) -> KeyValueStore:
        return KeyValueStore(self.resources.fits_dir / "makers.sqlite")

    def _recall(self, name: str) -> Any:
        return json.loads(self._index.get([name]).get(name, "{}"))

    def _parts(self, step: Step, trace: Trace, stamps: Mapping[Path, Stamp]) -> dict[str, str]:
        """Return all that a result of the step rests on, if it runs as ``trace`` says."""
        logs = step.possible_logs.intersection(trace.changed_values)
        values = {name: one for name, one in step.survey.values.items() if name not in logs}
        files = {
            path: stamp for path, stamp in step.files.items() if portable_name(path) not in trace.written
        }
        read = self._digests(files | dict(stamps))
        lists = {"the lists": self.lists.digest()} if trace.uses_lists or self.lists.seen else {}
        return step.stated | {f"`{name}`": one for name, one in values.items()} | read | lists

    def _found(self, step: Step) -> str | None:
        """Return the name of a kept result that would come out again, and report what making it read."""
        trace = Trace(**self._recall(step.name))
        stamps = _stamps(trace.read)
        name = digest(step.name, self._parts(step, trace, stamps))
        if name not in self._held and not is_whole(self.resources.fits_dir / name):
            return None
        self.lists.seen |= trace.uses_lists
        report(Reads(files=stamps, written=set(_stamps(trace.written))))
        return name

    def _build(self, step: Step, build: Callable[[], Any]) -> str:
        """Run the step, hold its result, and return the name that it is held under."""
        self._say_why_it_is_new(step)
        with watching(Reads()) as reads, metered() as spent:
            value = build()
        after = Survey().add("its code", build).values if step.possible_logs else {}
        logs = sorted(name for name in step.possible_logs if after.get(name) != step.survey.values[name])
        _logs_left.update((name, after.get(name, "")) for name in logs)
        read, written = list(map(portable_name, reads.files)), list(map(portable_name, reads.written))
        trace = Trace(read=read, written=written, changed_values=logs, uses_lists=self.lists.seen)
        parts = self._parts(step, trace, reads.files)
        name = digest(step.name, parts)
        journal().cached(name, is_new=True)
        cost = Spent(0, spent.steps | {name: spent.seconds}, spent.megabytes)
        notes = {step.name: trace.to_json(), self._history(step): parts, digest(name, "cost"): vars(cost)}
        self._index.put((key, json.dumps(note)) for key, note in notes.items())
        if step.unknown or reads.programs or (self.is_fold and step.maker in _INDEXES):
            self._held.setdefault(name, value)
        else:
            self._hold(name, lambda: value)
        return name

    def _hold(self, name: str, build: Callable[[], T]) -> T:
        while sum(self._sizes.values()) > _HELD_BYTES:  # a sweep may ask for many large fits
            oldest = next(iter(self._sizes))
            del self._sizes[oldest], self._held[oldest]
        self._held[name], self._sizes[name] = pickled_once(self.resources.fits_dir / name, build)
        return self._held[name]

    def _history(self, step: Step) -> str:
        return digest(self.training, step.maker, "latest")

    def _say_why_it_is_new(self, step: Step) -> None:
        if is_ours(step.maker):
            return
        trace, then = Trace(**self._recall(step.name)), self._recall(self._history(step))
        now = self._parts(step, trace, _stamps(trace.read))
        changed = [name for name in now if then.get(name, now[name]) != now[name]]
        if why := step.unknown or (changed and f"{some_of(changed)} changed"):
            say(f"Fitting {step.maker} afresh for {self.stratum}, as {why}.")

    def _folder_of(self, step: Step) -> Path:
        name = digest(step.name, self._parts(replace(step, files={}), Trace(), {}))
        folder = self.resources.fits_dir / f"{name}.files"
        if not is_ours(step.maker):
            self._empty_if_stale(folder, step)
        folder.mkdir(parents=True, exist_ok=True)
        os.utime(folder)  # pruning goes by the time of last use
        return folder

    def _empty_if_stale(self, folder: Path, step: Step) -> None:
        """Empty the folder if a file has changed that the scorer read while it was in use.

        Each file is noted as it is opened, since a kill leaves no later chance.
        """
        noted = self._recall(folder.name)
        stamps = _stamps(noted)
        if self._digests(stamps) != noted:
            remove(folder)
            noted, stamps = {}, {}
        report(Reads(files={path: stamp for path, stamp in stamps.items() if path not in step.files}))

        def note(reads: Reads) -> None:
            for path in reads.written - reads.files.keys():
                noted.pop(portable_name(path), None)
            named = {path: stamp for path, stamp in step.files.items() if path not in reads.written}
            new = {
                path: stamp
                for path, stamp in (named | reads.files).items()
                if portable_name(path) not in noted
            }
            noted.update(self._digests(new))
            self._index.put([(folder.name, json.dumps(noted))])

        follow_this_fit(note)

    def _digests(self, files: Mapping[Path, Stamp]) -> dict[str, str]:
        content = self.resources.content_digest
        return {portable_name(path): digest_as_read(path, stamp, content) for path, stamp in files.items()}


def _stamps(names: Iterable[str]) -> dict[Path, Stamp]:
    return {path: stamp_of(path) for path in (Path(name).absolute() for name in names)}


def _survey_of_call(frame: FrameType) -> Survey:
    """Survey a running function, with its arguments. A scorer counts by its settings, not its state."""
    code, variables, survey = frame.f_code, frame.f_locals, Survey()
    for name in code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]:
        value = variables.get(name)
        survey.add(name, describe(value) if name == "self" else value)
    closure = tuple(CellType(variables.get(name)) for name in code.co_freevars)
    return survey.add("its code", FunctionType(code, frame.f_globals, closure=closure))
