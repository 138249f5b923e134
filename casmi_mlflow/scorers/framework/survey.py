"""What a Python function or object runs on: the code, the values and the files that it can reach.

A notebook's cells have no file to read, and a function's values stand in no file. Names of cells and line
numbers are left out, so running the same cell again changes nothing.
"""

import dis
import functools
import inspect
import io
import os
import pickle
import random
import re
import sys
from collections.abc import Collection, Iterator, Mapping
from itertools import pairwise
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import pandas as pd

from casmi_mlflow.runtime.digests import digest
from casmi_mlflow.runtime.files import Stamp
from casmi_mlflow.scorers.framework.code_digests import is_ours, is_users
from casmi_mlflow.scorers.framework.reads import CHECKPOINTS, read_earlier_by
from casmi_mlflow.scorers.framework.values import ID_MARK

PLAIN = (str, int, float, complex, bool, type(None), type(...), np.generic, np.dtype)
#: More values than these are data, and no longer constants that somebody typed.
_ARRAY_OF_CONSTANTS, _LIST_OF_CONSTANTS, _BYTES_OF_CONSTANTS = 32, 100, 10_000
_BOOKKEEPING = {"__dict__", "__weakref__", "__doc__", "__firstlineno__", "__slotnames__", "_abc_impl"}
_FILE_NAME = re.compile(r"[^\n\0]{1,250}\.[A-Za-z]\w{0,11}")
_RANDOM = (np.random.Generator, np.random.RandomState, random.Random)
#: Objects of these packages cannot be pickled, and hold nothing that was learnt.
_TOOLS = ("rdkit", "_thread", "_io", "_contextvars")


class Survey:
    """A survey follows what it is given through the user's own code, and takes a library's code by its name.

    Unless it is ``exact``, the state of a random generator is left out.
    """

    def __init__(self, exact: bool = True) -> None:
        self.exact = exact
        #: A digest of each value, by the name that the code knows it under.
        self.values: dict[str, str] = {}
        #: The names of those values that are empty or zero, as a log and a counter are before their use.
        self.empty: set[str] = set()
        #: The names of those that hold data, and of those that cannot be looked into.
        self.data: list[str] = []
        self.opaque: list[str] = []
        #: The user's modules that were reached, and the libraries' modules that those use.
        self.modules: set[str] = set()
        self.libraries: set[str] = set()
        #: The files that a text among the values names, and those that a memoised function has read.
        self.named_files: set[Path] = set()
        self.files_read: dict[Path, Stamp] = {}
        self._name, self._folder = "", Path()
        # The objects are held, so that no other takes the id of one that was seen.
        self._seen: dict[Any, tuple[Any, str]] = {}

    def add(self, name: str, value: Any) -> "Survey":
        outer, self._name = self._name, name
        own = self._digest(value)
        self.values[name] = digest(self.values[name], own) if name in self.values else own
        self._name = outer
        if isinstance(value, list | set | dict | int) and not value:
            self.empty.add(name)
        return self

    def _digest(self, value: Any) -> str:
        if isinstance(value, os.PathLike):
            value = os.fspath(value)
        if isinstance(value, str):
            return self._text(value)
        if isinstance(value, PLAIN):
            return repr(value)
        if id(value) not in self._seen:
            self._seen[id(value)] = value, "itself"
            self._seen[id(value)] = value, digest(type(value).__name__, *self._content(value))
        return self._seen[id(value)][1]

    def _text(self, text: str) -> str:
        if len(text) > _BYTES_OF_CONSTANTS:
            self.data.append(self._name)
        elif CHECKPOINTS.match(text):  # its name changes with settings that a fit need not use
            return CHECKPOINTS.sub("", text)
        elif _FILE_NAME.fullmatch(text):
            places = (os.path.expanduser(text), os.path.join(self._folder, text))
            self.named_files |= {Path(os.path.abspath(place)) for place in places if os.path.isfile(place)}
        return repr(text)

    def _content(self, value: Any) -> list[Any]:
        if hasattr(type(value), "detach") and hasattr(type(value), "numpy"):  # a tensor
            value = value.detach().cpu().double().numpy()
        if isinstance(value, Mapping) and ID_MARK.search(str(next(iter(value), ""))):
            return []  # a memo by the ids of earlier fits, which will not be asked again
        if _is_data(value):
            self.data.append(self._name)
        if isinstance(value, bytes):
            return [value]
        if isinstance(value, np.ndarray) and value.dtype != object:
            return [value, value.shape, str(value.dtype)]
        if isinstance(value, set | frozenset):
            return sorted(map(self._digest, value))
        if isinstance(value, ModuleType):
            (self.modules if is_users(value.__name__) else self.libraries).add(value.__name__)
            return [value.__name__]
        if isinstance(value, _RANDOM):
            return [pickle.dumps(value)] if self.exact else []
        if isinstance(value, FunctionType | type):
            return self._definition(value)
        if (parts := self._parts(value)) is not None:
            return list(map(self._digest, parts))
        return self._whole(value)

    def _parts(self, value: Any) -> Collection[Any] | None:
        """Return what a value is made of, or None for one that is taken whole."""
        if isinstance(value, list | tuple):
            return value
        if isinstance(value, Mapping):
            return [] if value is os.environ else [part for item in value.items() for part in item]
        if isinstance(value, np.ndarray):
            return value.ravel().tolist()
        if isinstance(value, pd.DataFrame | pd.Series):
            frame = pd.DataFrame(value)
            columns = (column.to_numpy() for _, column in frame.items())
            return [list(frame.columns), frame.index.to_numpy(), *columns]
        if isinstance(value, CodeType):
            return [digest(value.co_code, value.co_names, value.co_varnames), *value.co_consts]
        if isinstance(value, MethodType) and isinstance(value.__func__, FunctionType):
            self._method(value.__func__, value.__self__)
            return [value.__func__]
        if isinstance(value, functools.partial):
            for name, argument in [*enumerate(value.args), *value.keywords.items()]:
                self.add(f"argument {name}", argument)
            return [value.func]
        if isinstance(value, property | functools.cached_property):
            return [_getter(value)]
        if inspect.getattr_static(value, "__wrapped__", None):  # a classmethod, lru_cache, numba and the like
            if hasattr(value, "cache_info") and hasattr(value.__wrapped__, "__code__"):
                self.files_read |= read_earlier_by(value.__wrapped__.__code__)
            return [value.__wrapped__]
        return self._parts_of_instance(value)

    def _parts_of_instance(self, value: Any) -> Collection[Any] | None:
        module = type(value).__module__
        if is_ours(module) and isinstance(getattr(value, "digest", None), str):
            return [value.digest]
        if not hasattr(value, "__dict__"):
            return None
        if _is_a_model(value):
            for name, held in vars(value).items():
                self.add(f"{type(value).__name__}.{name}", held)
            return [type(value)]
        is_network = hasattr(type(value), "state_dict")  # a pickle of it would hold addresses in memory
        return [type(value), vars(value)] if is_network or is_users(module) or is_ours(module) else None

    def _whole(self, value: Any) -> list[bytes]:
        try:
            _Pickler(file := io.BytesIO()).dump(value)
        except Exception:  # whatever the object's own hooks raise
            is_code = inspect.isroutine(value) or inspect.isdatadescriptor(value)
            if not is_code and not type(value).__module__.startswith(_TOOLS):
                self.opaque.append(self._name)
            return []
        pickled = file.getvalue()
        if b"ndarray" in pickled or len(pickled) > _BYTES_OF_CONSTANTS:
            self.data.append(self._name)
        return [pickled]

    def _definition(self, value: Any) -> list[Any]:
        module = value.__module__ or ""
        if not is_users(module):
            self.libraries.add(module)
            return [module, value.__qualname__, self._digest(getattr(value, "__wrapped__", None))]
        self.modules.add(module)
        if isinstance(value, type):
            for name, member in vars(value).items():
                if name not in _BOOKKEEPING and not name.startswith(("__dataclass", "__pydantic", "__ann")):
                    self.add(f"{value.__name__}.{name}", member)
            return [value.__qualname__, self._digest(value.__bases__)]
        outer, self._folder = self._folder, Path(value.__globals__.get("__file__") or "").parent
        self._add_what_is_used_by(value)
        parts = [self._digest(part) for part in (value.__code__, value.__defaults__, value.__kwdefaults__)]
        self._folder = outer
        return parts

    def _add_what_is_used_by(self, function: FunctionType) -> None:
        codes = list(_with_nested(function.__code__))
        names = sorted({name for code in codes for name in code.co_names})
        for name in names:
            if name in function.__globals__ and not name.startswith("__"):
                self.add(name, function.__globals__[name])
            module = function.__globals__.get(name, sys.modules.get(name))
            if isinstance(module, ModuleType) and is_users(module.__name__):
                for attribute in (each for each in names if each in vars(module)):
                    self.add(f"{name}.{attribute}", vars(module)[attribute])
        if self.exact and {"environ", "getenv"} & set(names):
            texts = [text for code in codes for text in code.co_consts if isinstance(text, str)]
            self.values |= {f"${text}": digest(os.environ[text]) for text in texts if text in os.environ}
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            try:
                value = cell.cell_contents
            except ValueError:  # it is assigned later
                continue
            self._variable(function.__code__, name, value)

    def _variable(self, code: CodeType, name: str, value: Any) -> None:
        """Of a scorer, only the attributes that the code uses count, so a fit outlives a change to others."""
        if not _is_a_model(value) or (used := _attributes_used(code, name)) is None:
            self.add(name, value)
            return
        self.modules |= {base.__module__ for base in type(value).__mro__ if is_users(base.__module__)}
        for attribute in sorted(used):
            found = _getter(inspect.getattr_static(value, attribute, None))
            is_method = isinstance(found, FunctionType) and attribute not in getattr(value, "__dict__", ())
            held = found if is_method else getattr(value, attribute, None)
            self.add(f"{type(value).__name__}.{attribute}", held)
            if is_method:
                self._method(found, value)

    def _method(self, function: FunctionType, owner: Any) -> None:
        if (key := (id(function), id(owner))) not in self._seen:
            self._seen[key] = owner, ""
            self._variable(function.__code__, next(iter(function.__code__.co_varnames), "self"), owner)


class _Pickler(pickle.Pickler):
    """NumPy's global generator, which each SciPy distribution holds, is nothing that was learnt."""

    def persistent_id(self, value: Any) -> str | None:
        return "global generator" if value is np.random.mtrand._rand else None


def is_scorer(value: Any) -> bool:
    """A scorer may have the methods without inheriting them. A scikit-learn model's `score` is not ours."""
    has_score = hasattr(type(value), "score") and not hasattr(type(value), "get_params")
    return has_score or hasattr(type(value), "score_batch")


def _is_a_model(value: Any) -> bool:
    return is_scorer(value) or (hasattr(type(value), "fit") and is_users(type(value).__module__))


def _is_data(value: Any) -> bool:
    if isinstance(value, np.ndarray | pd.DataFrame | pd.Series):
        return value.size > _ARRAY_OF_CONSTANTS and not _is_a_grid(np.asarray(value))
    if isinstance(value, bytes):
        return len(value) > _BYTES_OF_CONSTANTS
    if isinstance(value, list | tuple | set | frozenset | dict):
        entries = value.values() if isinstance(value, dict) else value
        nested = (len(entry) if isinstance(entry, list | tuple | set | dict) else 1 for entry in entries)
        return sum(nested) > _LIST_OF_CONSTANTS
    return False


def _is_a_grid(values: np.ndarray) -> bool:
    """Tell whether numbers ascend in even steps, as the edges of bins do."""
    if values.ndim != 1 or values.dtype.kind not in "iuf":
        return False
    steps = np.diff(values)
    return bool(steps[0] > 0 and np.allclose(steps, steps[0], rtol=1e-4, atol=0))


def _getter(member: Any) -> Any:
    if isinstance(member, property):
        return member.fget
    return member.func if isinstance(member, functools.cached_property) else member


def _with_nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_nested(constant)


def _attributes_used(code: CodeType, variable: str) -> set[str] | None:
    """Return the attributes that are read from a variable, or None if it is passed on whole."""
    used = set()
    for each in _with_nested(code):
        if {"super", "locals", "eval"} & set(each.co_names):
            return None
        steps = (step for step in dis.get_instructions(each) if step.opname != "EXTENDED_ARG")
        for step, following in pairwise(steps):
            loaded = step.argval if isinstance(step.argval, tuple) else (step.argval,)
            if not ("LOAD_FAST" in step.opname or step.opname == "LOAD_DEREF") or variable not in loaded:
                continue
            if loaded[-1] != variable or following.opname not in ("LOAD_ATTR", "LOAD_METHOD", "STORE_ATTR"):
                return None
            if following.opname != "STORE_ATTR":
                used.add(following.argval)
    return used
