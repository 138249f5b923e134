"""Composing the config from conf/, the user's files and the overrides."""

import os
import re
import sys
import tempfile
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import yaml
from hydra import compose, initialize_config_dir
from hydra.core.global_hydra import GlobalHydra
from hydra.errors import HydraException
from hydra.initialize import get_gh_backup, restore_gh_from_backup
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException
from pydantic import ValidationError

from casmi_mlflow.config.overrides import check_override, check_yaml, literal, parsed, quoted, unquoted
from casmi_mlflow.config.schema import Config
from casmi_mlflow.evaluation.value import SweepRecord
from casmi_mlflow.runtime.files import existing_file
from casmi_mlflow.runtime.masking import masked_tree, remember_secrets
from casmi_mlflow.runtime.messages import CasmiError, warn
from casmi_mlflow.runtime.settings import flatten, is_within, validation_message, with_values
from casmi_mlflow.scorers.framework.building import describe, other_attributes
from casmi_mlflow.scorers.framework.identity import TARGET
from casmi_mlflow.stats.mixture import DISCOUNT, Shares
from casmi_mlflow.stats.protocol import PROTOCOL
from casmi_mlflow.stats.rule import RuleSettings

_PACKAGE = Path(__file__).parent.parent
# A wheel has it inside the package, and a checkout beside it.
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"
GROUP = re.compile(
    r"\+?(data|strata|pool|scorer|casemix|compute|sweep|sweep/space|rule|benchmark|preset)(@[\w.]+)?"
)
_RUN_NAME = re.compile(r"\+*run_name=")
_UNKNOWN = "Unknown config key {}. Check its spelling; `--config` prints every key."
_GIVES_A_TARGET = re.compile(r"\+*data\.target=(?!(null|\[\])?$)")
_FOR_A_TARGET = ["strata=target", "casemix=target", *(f"~strata.{name}" for name in PROTOCOL.names)]
_FROM_FILE = "file__"  # so that a user's analog.yaml cannot be taken for ours


@dataclass(frozen=True)
class Request:
    """``choices`` names the option taken in each group. ``scorer`` is the Python object, if one was given."""

    config: Config
    choices: dict[str, str]
    overrides: list[str]
    scorer: Any
    #: The record of each sweep whose best.yaml is in the scorer.
    sweeps: Sequence[SweepRecord] = ()

    def without_data(self) -> "Request":
        """Leave the default data out, for a benchmark that brings all that it needs."""
        data = self.config.data.model_copy(update={"example": False})
        config = self.config.model_copy(update={"data": data})
        return replace(self, config=config, choices=self.choices | {"data": "none"})

    def tree(self) -> dict[str, Any]:
        return self.config.model_dump(mode="json")

    def logged_tree(self) -> dict[str, Any]:
        """Return the config with its secrets masked."""
        return masked_tree(self.tree())

    def rule(self, stored: Shares, stored_discount: float = DISCOUNT) -> RuleSettings:
        """Return the rule, with a run's ``stored`` beliefs for those that the user did not set."""
        own, keys = self.config.scenarios.shares.model_dump(), self.typed_keys
        typed = {name: own[name] for name in own if {"scenarios.shares", f"scenarios.shares.{name}"} & keys}
        shares = self.config.rule.shares or Shares(**stored.model_dump() | typed)
        rule, discount = self.config.rule, self.config.rule.unlisted_discount
        if "scenarios.unlisted_discount" in self.typed_keys:
            discount = self.config.scenarios.unlisted_discount
        if rule.rule.checks_selection:
            discount = stored_discount if discount is None else discount
        elif discount is not None:
            warn(f"scenarios.unlisted_discount has no effect under version {rule.version} of {rule.name}.")
            discount = None
        beliefs = {"shares": shares, "unlisted_discount": discount}
        return RuleSettings.model_validate(rule.model_dump() | beliefs)

    @property
    def typed_keys(self) -> set[str]:
        """Return the keys that the user set, as opposed to those that came from a file."""
        return {override.partition("=")[0].lstrip("+") for override in self.overrides}


def configure(
    overrides: Sequence[str], settings: Mapping[str, Any] | None = None, unused: Collection[str] = ()
) -> Request:
    """Compose a config. ``settings`` are overrides as Python values. ``unused`` groups may lack keys."""
    settings = dict(settings or {})
    scorer, settable = None, {}
    # A run's name is the user's own text, which Hydra must not see as an expression.
    names = [unquoted(text.partition("=")[2]) for text in overrides if _RUN_NAME.match(text)]
    names += [settings.pop("run_name")] if "run_name" in settings else []
    with tempfile.TemporaryDirectory() as scratch:
        if not isinstance(settings.get("scorer", ""), str | Path | Mapping):
            scorer = settings.pop("scorer")
            path = Path(scratch, f"{getattr(scorer, '__name__', type(scorer).__name__).strip('<>')}.yaml")
            settable = other_attributes(scorer)
            path.write_text(yaml.safe_dump(describe(scorer) | settable, sort_keys=False), encoding="utf-8")
            settings["scorer"] = path
        typed = [*overrides, *as_overrides(settings)]
        tree, choices = _compose([text for text in typed if not _RUN_NAME.match(text)], Path(scratch), unused)
    for name, value in settable.items():  # such an attribute is a parameter only once it is set or swept
        is_swept = f"scorer.{name}." in str(flatten(tree["sweep"]["space"]))
        if tree["scorer"].get(name) == value and not is_swept:
            tree["scorer"].pop(name, None)
    if names:
        tree["run_name"] = names[-1]
    try:
        sweeps = list(_take_sweep_records(tree["scorer"]))
        return Request(Config(**tree), choices, typed, scorer, sweeps)
    except ValidationError as error:
        raise CasmiError(validation_message(error)) from error


def _take_sweep_records(section: Any) -> Iterator[SweepRecord]:
    """Remove them from a scorer's config, at any depth, since they are no parameters."""
    if isinstance(section, dict) and SweepRecord.KEY in section:
        yield SweepRecord.model_validate(section.pop(SweepRecord.KEY))
    if isinstance(section, dict | list):
        for inner in section.values() if isinstance(section, dict) else section:
            yield from _take_sweep_records(inner)


def as_yaml(tree: Mapping[str, Any]) -> str:
    return yaml.safe_dump(masked_tree(tree), sort_keys=False, allow_unicode=True)


def as_overrides(settings: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    for name, value in settings.items():
        key = f"{prefix}{name}"
        if isinstance(value, Mapping) and value:
            yield from as_overrides(value, f"{key}.")
        else:
            yield f"{key}={value if GROUP.fullmatch(key) else literal(value)}"


@dataclass
class _Search:
    """Overrides in Hydra's grammar, the ``folders`` to look for configs in, and those to import from."""

    scratch: Path
    overrides: list[str] = field(default_factory=list)
    #: The scorer's values by key, which are set last, as its config need not declare them.
    arguments: dict[str, Any] = field(default_factory=dict)
    folders: list[Path] = field(default_factory=lambda: [Path("conf").resolve()])
    import_folders: list[Path] = field(default_factory=lambda: [Path.cwd()])

    def add(self, override: str) -> None:
        check_override(override)
        key, _, value = override.partition("=")
        if (group := GROUP.fullmatch(key)) and value.lower().endswith((".yaml", ".yml")):
            self.overrides.append(f"{key}={self._add_file(group[1], value)}")
        elif key.lstrip("+") == "hydra.searchpath":
            listed = parsed(override)[1]
            for entry in listed if isinstance(listed, list) else [listed]:
                folder = Path(str(entry).removeprefix("file://")).resolve()
                self.folders.append(folder)
                self.import_folders += [folder, folder.parent]
        elif key.startswith("scorer."):
            self.arguments[key] = parsed(override)[1]
        else:
            self.overrides.append(quoted(override))

    def _add_file(self, group: str, file: str) -> str:
        """Make a user's file an option of its group, and return the option's name."""
        path = existing_file(file, f"{group} config").resolve()
        check_yaml(path)
        name = _FROM_FILE + re.sub(r"[^A-Za-z0-9_]", "_", path.stem)
        (self.scratch / group).mkdir(parents=True, exist_ok=True)
        (self.scratch / group / f"{name}.yaml").write_text(path.read_text("utf-8-sig"), "utf-8")
        self.import_folders.append(path.parent)
        return name

    def check_named_files(self) -> None:
        """Check the configs in the user's folders that an override names."""
        for key, _, value in (override.partition("=") for override in self.overrides):
            if group := GROUP.fullmatch(key):
                for folder in self.folders:
                    if os.path.isfile(path := folder / group[1] / f"{unquoted(value)}.yaml"):
                        check_yaml(path)

    def composed(self) -> Any:
        self.check_named_files()
        folders = filter(Path.is_dir, (self.scratch, *self.folders))
        places = [f"file://{folder.as_posix()}" for folder in folders]
        with _own_hydra():
            overrides = [*self.overrides, f"hydra.searchpath={literal(places)}"]
            return compose("config", overrides, return_hydra_config=True)


def _compose(
    typed: Sequence[str], scratch: Path, unused: Collection[str]
) -> tuple[dict[str, Any], dict[str, str]]:
    """Return the resolved config, and the option taken in each group."""
    search = _Search(scratch)
    try:
        search.overrides += _FOR_A_TARGET if any(map(_GIVES_A_TARGET.match, typed)) else []
        for override in typed:
            search.add(override)
        composed = search.composed()
        for key, value in search.arguments.items():
            _set_argument(composed, key, value)
        tree = _resolved(composed, unused)
    except RecursionError as error:
        raise CasmiError("Bad configuration: it refers to itself, or is nested too deep.") from error
    except (HydraException, OmegaConfBaseException, yaml.YAMLError, ValueError, OSError) as error:
        raise CasmiError(_hydra_message(error).replace(f"{scratch}{os.sep}", "")) from error
    taken = composed.hydra.runtime.choices
    choices = {group: str(name) for group, name in taken.items() if name and "hydra" not in group}
    _refuse_shadowed(choices, search.folders)
    sys.path += [place for place in dict.fromkeys(map(str, search.import_folders)) if place not in sys.path]
    return tree, {group: name.removeprefix(_FROM_FILE) for group, name in choices.items()}


def _set_argument(composed: Any, key: str, value: Any) -> None:
    """A new key may go to a scorer, which refuses one that it does not take, or to a command's params."""
    known = flatten({"scorer": OmegaConf.to_container(composed.scorer)})
    is_open = f"{key.rpartition('.')[0]}.{TARGET}" in known or ".params." in key
    is_declared = any(is_within(name, [key]) for name in known) or OmegaConf.select(composed, key) is not None
    if not (is_open or is_declared):
        raise CasmiError(_UNKNOWN.format(key))
    OmegaConf.update(composed, key, value, force_add=True)


def _resolved(composed: Any, unused: Collection[str]) -> Any:
    raw: Any = OmegaConf.to_container(composed)
    del raw["hydra"]
    run_name = raw.pop("run_name", None)
    missing = [key for key, value in flatten(raw).items() if value == "???"]
    if needed := [key for key in missing if key.split(".")[0] not in unused]:
        raise CasmiError(f"This configuration needs {' and '.join(f'{key}=...' for key in needed)}")
    remember_secrets(raw)  # for the variables that they come from
    filled = OmegaConf.create(with_values(raw, dict.fromkeys(missing)))
    resolved: Any = OmegaConf.to_container(filled, resolve=True)
    remember_secrets(resolved)
    if "strata" not in unused:
        _refuse_unset_instrument(raw["strata"], resolved["strata"])
    return {"run_name": run_name, **resolved}


def _refuse_unset_instrument(written: Mapping[str, Any], resolved: Mapping[str, Any]) -> None:
    """A guard that takes its instrument from another stratum would take any, if that one has none."""
    values = flatten(resolved)
    following = [
        f"strata.{key}"
        for key, value in flatten(written).items()
        if key.endswith("instrument") and "${" in str(value) and not values[key]
    ]
    if following:
        raise CasmiError(
            f"The deciding stratum has no instrument, so {' and '.join(following)} cannot follow it. Name "
            "it with strata.s_np_tims.instrument=PATTERN. Or give each of those a pattern of its own, or "
            "null for any instrument, or leave its stratum out, as with strata.s_np=null."
        )


@contextmanager
def _own_hydra() -> Iterator[None]:
    """The caller may be a Hydra application itself."""
    theirs = get_gh_backup()
    GlobalHydra.instance().clear()
    try:
        with initialize_config_dir(str(CONF), version_base="1.3"):
            yield
    finally:
        restore_gh_from_backup(theirs)


def _refuse_shadowed(choices: Mapping[str, str], folders: Sequence[Path]) -> None:
    for group, name in choices.items():
        ours, *theirs = (folder / group.split("@")[0] / f"{name}.yaml" for folder in (CONF, *folders))
        for path in theirs:
            if path.is_file() and ours.is_file() and path.read_bytes() != ours.read_bytes():
                raise CasmiError(
                    f"{path} has the name of a built-in config, which would be used instead. Rename it, or "
                    f"give {group}={path}."
                )


def _hydra_message(error: Exception) -> str:
    text = str(error).split("\nConfig search path")[0] or str(error.__cause__)
    if unknown := re.match(r"Could not override '([^']+)'\.\s+To append", text):
        if unknown[1].startswith("data.demo."):
            return f"{unknown[1]} is no setting of this data. For the simulated spectra, add data=demo."
        return _UNKNOWN.format(unknown[1])
    cause = f": {error.__cause__}" if text.startswith("Error merging") else ""
    return "Bad configuration. " + " ".join(f"{text}{cause}".split()).replace(_FROM_FILE, "")
