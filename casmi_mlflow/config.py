"""All that touches Hydra's composition: compose, then validate into each package's own settings."""

import re
import sys
import tempfile
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import yaml
from hydra import compose, initialize_config_dir
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException
from hydra.initialize import get_gh_backup, restore_gh_from_backup
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, ValidationError, model_validator

from casmi_mlflow.data.demo.generator import DemoSettings
from casmi_mlflow.diagnostics.audit import AuditSettings
from casmi_mlflow.diagnostics.ladder import LadderSettings
from casmi_mlflow.diagnostics.misses import DiagnosticSettings
from casmi_mlflow.diagnostics.transfer import TransferSettings
from casmi_mlflow.evaluation.checks import CheckSettings
from casmi_mlflow.overrides import literal, quoted
from casmi_mlflow.runtime.compute import Compute
from casmi_mlflow.runtime.errors import CasmiError
from casmi_mlflow.runtime.files import existing_file
from casmi_mlflow.runtime.settings import Settings, explained
from casmi_mlflow.runtime.trees import flatten, with_values
from casmi_mlflow.scorers.building import describe
from casmi_mlflow.scorers.training import TrainingSettings
from casmi_mlflow.splits.export import ExportSettings
from casmi_mlflow.splits.pool import PoolSettings
from casmi_mlflow.splits.purge import PurgeSettings
from casmi_mlflow.splits.split import Draws, SplitSettings
from casmi_mlflow.splits.strata import QuerySettings, Selector
from casmi_mlflow.stats.bootstrap import BootstrapSettings
from casmi_mlflow.stats.rule import STRATA, RuleSettings
from casmi_mlflow.tuning.space import SweepSettings

_PACKAGE = Path(__file__).parent
CONF = (
    _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"
)  # a wheel, or a checkout
_GROUP = re.compile(r"\+?(data|strata|pool|scorer|casemix|compute|sweep|sweep/space)(@[\w.]+)?")
_FROM_FILE = "file__"  # so that a user's analog.yaml cannot be taken for ours


class DataSettings(Settings):
    path: str | list[str] | None
    demo: DemoSettings | None
    infer_adduct_ppm: PositiveFloat

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if self.demo and self.path:
            raise ValueError(
                "data.path is set, but the data is the demo. Add data=casmi, data=massbank or data=library"
            )
        if not self.demo and not self.path:
            raise ValueError("data.path names no file")
        return self


class CaseMixSettings(Settings):
    path: str | None = None
    adducts: dict[str, NonNegativeFloat] = Field(default_factory=dict)
    energies: dict[str, NonNegativeFloat] = Field(default_factory=dict)
    classes: dict[str, NonNegativeFloat] | None
    rare: NonNegativeFloat


class Config(Settings):
    run_name: str | None = Field(max_length=200)
    cache_dir: str
    seeds: list[NonNegativeInt] = Field(min_length=1)
    from_sweep: str | None
    trained_on: str | None
    pretrained: bool
    out: str | None
    data: DataSettings
    strata: dict[str, Selector]
    query: QuerySettings
    purge: PurgeSettings
    split: Draws
    pool: PoolSettings
    scorer: dict[str, Any]
    training: TrainingSettings
    casemix: CaseMixSettings
    bootstrap: BootstrapSettings
    checks: CheckSettings
    diagnostics: DiagnosticSettings
    rule: RuleSettings
    compute: Compute
    sweep: SweepSettings
    export: ExportSettings
    audit: AuditSettings
    ladder: LadderSettings
    transfer: TransferSettings

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if set(self.strata) != set(STRATA):
            raise ValueError(f"the strata are {', '.join(STRATA)}, not {', '.join(self.strata)}")
        if len(set(self.seeds)) < len(self.seeds):
            raise ValueError("seeds repeats a seed, which would hide the spread between fits")
        return self

    @property
    def split_settings(self) -> SplitSettings:
        return SplitSettings(strata=self.strata, query=self.query, purge=self.purge, draws=self.split)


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
        if not isinstance(settings.get("scorer", ""), str | Path):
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
        raise CasmiError(explained(error)) from error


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
        raise CasmiError(_explained(error)) from error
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
