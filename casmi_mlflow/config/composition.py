"""Composing the config from conf/, the user's files and the overrides."""

import os
import re
import sys
import tempfile
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from hydra import compose, initialize_config_dir
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException
from hydra.initialize import get_gh_backup, restore_gh_from_backup
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException
from pydantic import ValidationError

from casmi_mlflow.config.overrides import literal, quoted
from casmi_mlflow.config.schema import Config
from casmi_mlflow.runtime.errors import CasmiError
from casmi_mlflow.runtime.files import existing_file
from casmi_mlflow.runtime.settings import validation_message
from casmi_mlflow.runtime.trees import flatten, with_values
from casmi_mlflow.scorers.framework.building import describe

_PACKAGE = Path(__file__).parent.parent
CONF = (
    _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"
)  # a wheel, or a checkout
_GROUP = re.compile(r"\+?(data|strata|pool|scorer|casemix|compute|sweep|sweep/space)(@[\w.]+)?")
_FROM_FILE = "file__"  # so that a user's analog.yaml cannot be taken for ours


@dataclass(frozen=True)
class Request:
    """``choices`` names the option taken in each group. ``scorer`` is the Python object, if one was given."""

    config: Config
    choices: dict[str, str]
    overrides: list[str]
    scorer: Any

    @property
    def simulated(self) -> bool:
        return self.config.data.demo is not None

    def tree(self) -> dict[str, Any]:
        return self.config.model_dump(mode="json")


def configure(
    overrides: Sequence[str], settings: Mapping[str, Any] | None = None, unused: Collection[str] = ()
) -> Request:
    """``settings`` are overrides given as Python values. The ``unused`` groups may lack required keys."""
    settings, given = dict(settings or {}), None
    with tempfile.TemporaryDirectory() as scratch:
        if not isinstance(settings.get("scorer", ""), str | Path | Mapping):
            given = settings.pop("scorer")
            path = Path(scratch, f"{getattr(given, '__name__', type(given).__name__).strip('<>')}.yaml")
            path.write_text(yaml.safe_dump(describe(given)), encoding="utf-8")
            settings["scorer"] = path
        typed = [
            *overrides,
            *(f"{k}={v if _GROUP.fullmatch(k) else literal(v)}" for k, v in flatten(settings).items()),
        ]
        tree, choices = _compose(typed, Path(scratch), unused)
    try:
        return Request(Config(**tree), choices, typed, given)
    except ValidationError as error:
        raise CasmiError(validation_message(error)) from error


def as_yaml(tree: Mapping[str, Any]) -> str:
    return yaml.safe_dump(dict(tree), sort_keys=False, allow_unicode=True)


def _compose(
    typed: Sequence[str], scratch: Path, unused: Collection[str]
) -> tuple[dict[str, Any], dict[str, str]]:
    folders, modules, final = [Path("conf").resolve()], [Path.cwd()], []
    try:
        for override in typed:
            key, _, value = override.partition("=")
            if (group := _GROUP.fullmatch(key)) and value.lower().endswith((".yaml", ".yml")):
                path = existing_file(value, f"{group[1]} config").resolve()
                name = _FROM_FILE + re.sub(r"[^A-Za-z0-9_]", "_", path.stem)
                (scratch / group[1]).mkdir(parents=True, exist_ok=True)
                (scratch / group[1] / f"{name}.yaml").write_text(path.read_text("utf-8-sig"), "utf-8")
                modules.append(path.parent)
                final.append(f"{key}={name}")
            elif key.lstrip("+") == "hydra.searchpath":
                listed = OverridesParser.create().parse_override(quoted(override)).value()
                own = [
                    Path(str(entry).removeprefix("file://")).resolve()
                    for entry in (listed if isinstance(listed, list) else [listed])
                ]
                folders += own
                modules += [place for folder in own for place in (folder, folder.parent)]
            else:
                final.append(quoted(override))
        search = [f"file://{folder.as_posix()}" for folder in (scratch, *folders) if folder.is_dir()]
        with _own_hydra():
            composed: Any = compose(
                "config", [*final, f"hydra.searchpath={literal(search)}"], return_hydra_config=True
            )
        choices = {
            group: str(name)
            for group, name in composed.hydra.runtime.choices.items()
            if name and "hydra" not in group
        }
        raw: Any = OmegaConf.to_container(composed)
        del raw["hydra"]
        missing = [key for key, value in flatten(raw).items() if value == "???"]
        if needed := [key for key in missing if key.split(".")[0] not in unused]:
            raise CasmiError(f"This configuration needs {' and '.join(f'{key}=...' for key in needed)}")
        tree: Any = OmegaConf.to_container(
            OmegaConf.create(with_values(raw, dict.fromkeys(missing))), resolve=True
        )
    except (HydraException, OmegaConfBaseException, yaml.YAMLError, ValueError, OSError) as error:
        raise CasmiError(_explained(error).replace(f"{scratch}{os.sep}", "")) from error
    _refuse_shadowed(choices, folders)
    sys.path += [place for place in dict.fromkeys(map(str, modules)) if place not in sys.path]
    return tree, {group: name.removeprefix(_FROM_FILE) for group, name in choices.items()}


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


def _explained(error: Exception) -> str:
    text = str(error).split("\nConfig search path")[0] or str(error.__cause__)
    if unknown := re.match(r"Could not override '([^']+)'\.\s+To append", text):
        return f"Unknown config key {unknown[1]}. Check its spelling; `--config` prints every key."
    cause = f": {error.__cause__}" if text.startswith("Error merging") else ""
    return "Bad configuration. " + " ".join(f"{text}{cause}".split()).replace(_FROM_FILE, "")
