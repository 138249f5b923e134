"""From a scorer's config to a fresh scorer, and from a Python object to its config."""

import copy
import functools
import inspect
import json
import pkgutil
from collections.abc import Collection, Mapping
from typing import Any

from pydantic import BaseModel, TypeAdapter, ValidationError

from casmi_mlflow.runtime.digests import digest
from casmi_mlflow.runtime.messages import CasmiError
from casmi_mlflow.runtime.settings import flatten, validation_message
from casmi_mlflow.scorers.framework.contract import Borrowed
from casmi_mlflow.scorers.framework.identity import SEEDS, TARGET
from casmi_mlflow.scorers.framework.survey import Survey, is_scorer

_PLAIN = (str, int, float, bool, type(None))
_LONGEST = 1000  # characters of an attribute; a longer one is described by its digest


def build(tree: Mapping[str, Any], instance: Any = None, where: str = "scorer") -> Any:
    """Build the scorer that ``tree`` describes. ``instance`` is the Python object, if it came as one."""
    if TARGET not in tree:
        raise CasmiError(f"{where} needs `_target_: module.Name`, naming a scorer class or function.")
    settings = {name: value for name, value in tree.items() if name not in (TARGET, "_partial_")}
    try:
        target = _resolve(tree[TARGET], where) if instance is None else instance
        is_declared = "pretrained" in settings and "pretrained" not in _names_taken(target)
        stated = settings.pop("pretrained") if is_declared else None
        declared = TypeAdapter(bool | None).validate_python(stated)
        if _takes_arguments(target):
            arguments = {name: _argument(value, f"{where}.{name}") for name, value in settings.items()}
            scorer = _called(target, arguments, tree[TARGET], where)
        else:
            scorer = _adjusted(target, settings, where)
        if is_declared:
            scorer.pretrained = getattr(scorer, "pretrained", None) or declared
        return scorer
    except CasmiError:
        raise
    except ValidationError as error:
        raise CasmiError(validation_message(error, where)) from error
    except (Exception, SystemExit) as error:
        raise CasmiError(
            f"Cannot create {where} ({tree[TARGET]}): {type(error).__name__}: {error}"
        ) from error


def _names_taken(target: Any) -> Collection[str]:
    return inspect.signature(target).parameters if _takes_arguments(target) else describe(target)


def defaults(tree: Mapping[str, Any]) -> dict[str, Any]:
    """Return, by config key, the defaults of each class and function that a scorer's config names."""
    found: dict[str, Any] = {}
    for key, name in flatten({"scorer": tree}).items():
        if key.endswith(TARGET) and _takes_arguments(target := _resolve(name, key)):
            stated = {p.name: p.default for p in inspect.signature(target).parameters.values()}
            found |= flatten({key.removesuffix(f".{TARGET}"): _all_described(stated)})
    return found


def describe(scorer: Any) -> dict[str, Any]:
    """Return the config of a class, a function or an instance: its name, and the arguments that it takes."""
    scorer = _unwrapped(scorer)
    if _takes_arguments(scorer):
        named = getattr(scorer, "func", scorer)
        defaults = {p.name: p.default for p in inspect.signature(scorer).parameters.values()}
        values = {name: value for name, value in defaults.items() if isinstance(value, _PLAIN)}
    else:
        named = type(scorer)
        values = _arguments(scorer) | {name: getattr(scorer, name) for name in SEEDS if hasattr(scorer, name)}
    return {TARGET: f"{named.__module__}.{named.__qualname__}", **_all_described(values)}


def other_attributes(scorer: Any) -> dict[str, Any]:
    """Return an instance's attributes that are no parameters, and that an override may set all the same."""
    has_none = _takes_arguments(scorer) or hasattr(scorer, "constructor_arguments")
    own, held = describe(scorer), {} if has_none else getattr(scorer, "__dict__", {})
    return _all_described({name: value for name, value in held.items() if name not in own})


def _arguments(instance: Any) -> dict[str, Any]:
    """Read its constructor's arguments, and those passed on to its bases, from their attributes."""
    if hasattr(instance, "constructor_arguments"):
        return instance.constructor_arguments
    names: list[str] = []
    for base in type(instance).__mro__[:-1]:
        try:
            takes = inspect.signature(base).parameters.values()
        except ValueError:  # a compiled class
            break
        names += [p.name for p in takes if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
        if not any(p.kind == p.VAR_KEYWORD for p in takes):
            break
    if not names:  # then only its attributes can be set, or have been swept
        return {name: value for name, value in getattr(instance, "__dict__", {}).items() if name[0] != "_"}
    return {name: getattr(instance, name) for name in names if hasattr(instance, name)}


def _all_described(values: Mapping[str, Any]) -> dict[str, Any]:
    shown = {str(name): _described(value) for name, value in values.items()}
    return {name: value for name, value in shown.items() if value is not ... and not name.startswith("_")}


def _unwrapped(scorer: Any) -> Any:
    return scorer.target if isinstance(scorer, Borrowed) else scorer


def _holds_scorer(value: Any) -> bool:
    if isinstance(value, Mapping):
        return any(map(_holds_scorer, value.values()))
    if isinstance(value, list | tuple):
        return any(map(_holds_scorer, value))
    return is_scorer(value)


def _described(value: Any) -> Any:
    """Return a value as a config shows it, or Ellipsis for what has no place in a config."""
    if isinstance(value, BaseModel):
        return value.model_dump(mode="json")
    if is_scorer(value):
        return describe(value)
    if _holds_scorer(value):
        return _all_described(_named(value))
    try:
        text = json.dumps(value)
    except (TypeError, ValueError):
        return ...
    return json.loads(text) if len(text) <= _LONGEST else digest(text)


def _named(parts: Any) -> Mapping[str, Any]:
    return parts if isinstance(parts, Mapping) else {f"part_{i}": part for i, part in enumerate(parts)}


def _takes_arguments(scorer: Any) -> bool:
    """Tell whether its parameters are passed to it, and not set as attributes."""
    return isinstance(scorer, functools.partial) or inspect.isclass(scorer) or inspect.isroutine(scorer)


def _argument(value: Any, where: str) -> Any:
    if isinstance(value, list):
        return [_argument(item, f"{where}.{i}") for i, item in enumerate(value)]
    if isinstance(value, dict) and TARGET in value:
        return build(value, where=where)
    if isinstance(value, dict):
        return {name: _argument(item, f"{where}.{name}") for name, item in value.items()}
    return value


def _adjusted(instance: Any, settings: Mapping[str, Any], where: str) -> Any:
    """Return a copy, so that nothing learnt from one stratum's training set can reach another."""
    fresh = copy.deepcopy(instance)
    arguments, own = _arguments(fresh), describe(instance) | other_attributes(instance)
    if strange := settings.keys() - own.keys():
        raise CasmiError(f"{where}.{min(strange)} is no parameter of {own[TARGET]}, so it cannot be set.")
    changes = {}
    for name, value in settings.items():
        if value != own[name]:
            held = arguments[name] if name in arguments else getattr(fresh, name)
            changes[name] = _changed(held, value, f"{where}.{name}")
    if changes and changes.keys() <= arguments.keys() and _is_as_constructed(instance):
        return type(instance)(**arguments | changes)  # so that what it derives from them follows
    for name, value in changes.items():
        setattr(fresh, name, value)
    return fresh


def _changed(held: Any, wanted: Any, where: str) -> Any:
    """Return the value that ``wanted`` describes, with the scorers and settings objects that ``held`` has."""
    if isinstance(held, BaseModel):
        return type(held).model_validate(wanted)
    if is_scorer(held) and wanted is not None:
        return build(wanted, _unwrapped(held), where)
    if not _holds_scorer(held):
        return wanted
    named = _named(held).items()
    parts = {name: _changed(part, wanted.get(name, part), f"{where}.{name}") for name, part in named}
    return parts if isinstance(held, Mapping) else list(parts.values())


def _is_as_constructed(instance: Any) -> bool:
    """Tell whether an instance has been given nothing since it was made, such as trained weights."""
    try:
        fresh = type(instance)(**_arguments(instance))
        return Survey().add("scorer", fresh).values == Survey().add("scorer", instance).values
    except (TypeError, ValueError):
        return False


def _resolve(name: str, where: str) -> Any:
    try:
        module, _, attribute = str(name).rpartition(".")
        try:
            # Named apart, a module that fails to import gives its own error and not "no attribute".
            return pkgutil.resolve_name(f"{module}:{attribute}")
        except ModuleNotFoundError as error:
            if error.name != module or "." not in module:
                raise
            return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise CasmiError(
            f"{where}._target_={name} cannot be imported: {error}. Its module must be installed, in the "
            "working folder, or beside its YAML file."
        ) from error


def _called(target: Any, arguments: dict[str, Any], name: str, where: str) -> Any:
    """Return a class's instance, a factory's product, or a scoring function with its parameters filled in."""
    takes = list(inspect.signature(target).parameters.values())
    known = [p.name for p in takes if p.kind != p.VAR_POSITIONAL]
    takes_any = any(p.kind == p.VAR_KEYWORD for p in takes)
    if (unknown := arguments.keys() - known) and not takes_any:
        raise CasmiError(f"Unknown config key {where}.{min(unknown)}. {name} takes: {', '.join(known)}.")
    required = {p.name for p in takes if p.default is p.empty and p.kind != p.VAR_KEYWORD}
    if inspect.isclass(target) or required <= arguments.keys():  # with nothing left to take, it is a factory
        return target(**arguments)
    return functools.update_wrapper(functools.partial(target, **arguments), target)
