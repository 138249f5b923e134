"""A digest of a scorer that is given as a Python object, from the code and the values that it runs on.

A notebook's cells have no file to read, and a file may have been edited since it was imported. Names of cells
and line numbers are left out, so running the same cell again changes nothing.
"""

import functools
import inspect
import pickle
from collections.abc import Collection, Iterator, Mapping
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import pandas as pd

from casmi_mlflow.runtime.digests import digest
from casmi_mlflow.scorers.framework.code_digests import is_users, sources

SEEDS = ("seed", "random_state")
_PLAIN = (str, int, float, complex, bool, type(None), type(...))
_BOOKKEEPING = {"__dict__", "__weakref__", "__doc__", "__firstlineno__", "__slotnames__", "_abc_impl"}


def object_digest(scorer: Any, configured: Collection[str]) -> str:
    """``configured`` names the attributes or arguments whose values stand in the config instead."""
    walk = _Walk()
    if isinstance(scorer, functools.partial):
        keywords = {name: value for name, value in scorer.keywords.items() if name not in configured}
        return walk.digest((scorer.func, scorer.args, keywords))
    if inspect.isroutine(scorer) or inspect.isclass(scorer) or not hasattr(scorer, "__dict__"):
        return walk.digest(scorer)
    # A number or a text is all there in the config. Of a nested scorer, the config has only a description.
    rest = {k: v for k, v in vars(scorer).items() if k not in configured or not isinstance(v, _PLAIN)}
    return walk.digest((type(scorer), rest))


class _Walk:
    def __init__(self) -> None:
        # The objects are held, so that no other takes the id of one that was seen.
        self._seen: dict[int, tuple[Any, str]] = {}

    def digest(self, value: Any) -> str:
        if isinstance(value, _PLAIN):
            return repr(value)
        if id(value) not in self._seen:
            self._seen[id(value)] = value, "itself"
            self._seen[id(value)] = value, digest(type(value).__name__, *self._content(value))
        return self._seen[id(value)][1]

    def _content(self, value: Any) -> list[Any]:
        if isinstance(value, bytes) or (isinstance(value, np.ndarray) and value.dtype != object):
            return [value]
        if isinstance(value, set | frozenset):
            return sorted(map(self.digest, value))
        if isinstance(value, ModuleType):
            return [value.__name__, is_users(value.__name__) and sources([value.__name__]).digest]
        if (parts := _parts(value)) is not None:
            return list(map(self.digest, parts))
        try:
            return [pickle.dumps(value)]
        except Exception:  # whatever the object's own hooks raise; it then counts by its type alone
            return []


def _parts(value: Any) -> Collection[Any] | None:
    """What a value is made of, or None for one that is taken whole."""
    if isinstance(value, list | tuple):
        return value
    if isinstance(value, Mapping):
        return [part for item in value.items() for part in item]
    if isinstance(value, np.ndarray):
        return value.ravel().tolist()
    if isinstance(value, pd.DataFrame | pd.Series):
        frame = pd.DataFrame(value)
        return [
            list(frame.columns),
            frame.index.to_numpy(),
            *(column.to_numpy() for _, column in frame.items()),
        ]
    if isinstance(value, CodeType):
        return [value.co_code, value.co_consts, value.co_names, value.co_varnames]
    if isinstance(value, MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, property):
        return [value.fget]
    if isinstance(value, functools.cached_property):
        return [value.func]
    if isinstance(value, FunctionType | type):
        return _definition(value)
    if inspect.getattr_static(value, "__wrapped__", None):  # a classmethod, lru_cache, numba and the like
        return [value.__wrapped__]
    is_scorer = any(hasattr(type(value), name) for name in ("score", "score_batch"))
    if hasattr(value, "__dict__") and (is_scorer or is_users(type(value).__module__)):
        return [type(value), {name: held for name, held in vars(value).items() if not _is_seed(name, held)}]
    return None


def _is_seed(name: str, value: Any) -> bool:
    """A nested scorer's seed stands in the config, where a change of seed alone is recognised."""
    return name in SEEDS and isinstance(value, int)


def _definition(value: Any) -> list[Any]:
    if not is_users(value.__module__ or ""):
        return [value.__module__, value.__qualname__, getattr(value, "__wrapped__", None)]
    if isinstance(value, type):
        members = {name: member for name, member in vars(value).items() if name not in _BOOKKEEPING}
        return [value.__qualname__, value.__bases__, members]
    used = {name: value.__globals__[name] for name in _names(value.__code__) if name in value.__globals__}
    enclosed = inspect.getclosurevars(value).nonlocals
    return [value.__code__, value.__defaults__, value.__kwdefaults__, enclosed, used]


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)
