"""The whole config, validated into each package's own settings, and which of them each command reads."""

import re
from collections.abc import Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, model_validator

from casmi_mlflow.data.simulation import DemoSettings
from casmi_mlflow.diagnostics.assessment import DiagnosticSettings
from casmi_mlflow.diagnostics.audit import AuditSettings
from casmi_mlflow.diagnostics.ladder import LadderSettings
from casmi_mlflow.diagnostics.transfer import TransferSettings
from casmi_mlflow.evaluation.prediction.predictor import PredictSettings
from casmi_mlflow.evaluation.validation.benchmark import BenchmarkSettings
from casmi_mlflow.evaluation.validation.checks import CheckSettings
from casmi_mlflow.runtime.compute import Compute
from casmi_mlflow.runtime.messages import CasmiError, warn
from casmi_mlflow.runtime.settings import Effect, Seed, Settings, declared_effects, is_within
from casmi_mlflow.scorers.framework.training import TrainingSettings
from casmi_mlflow.splits.catalogue import PoolSettings
from casmi_mlflow.splits.export import ExportSettings
from casmi_mlflow.splits.purge import PurgeSettings
from casmi_mlflow.splits.scenarios import ScenarioSettings
from casmi_mlflow.splits.split import Draws, SplitSettings
from casmi_mlflow.splits.strata import QuerySettings, Strata
from casmi_mlflow.stats.bootstrap import BootstrapSettings
from casmi_mlflow.stats.protocol import TARGET, protocol_of
from casmi_mlflow.stats.rule import STRATA_RULE, RuleSettings, title_of
from casmi_mlflow.tuning.space import SweepSettings

_DATA = "cache_dir compute data pool.path pool.reference"
_SPLIT = f"{_DATA} strata query purge split preset"
_POOL = "pool.tiers pool.extra pool.fill_only pool.ppm pool.seed pool.priors pool.shortlist"
_METHOD = f"{_POOL} pool.max_proposals scorer seeds training casemix"
_SCORED = f"{_METHOD} from_sweep trained_on pretrained bootstrap"
_FITTED = f"run_name {_DATA} {_METHOD} query purge split.seed from_run trust predict.adducts predict.polarity"
_EVALUATION = f"run_name {_SPLIT} {_SCORED} pool scenarios structures_seen checks diagnostics"
_STORED_RUN = f"{_SPLIT} {_POOL} rule.name test benchmark predict.adducts predict.polarity"
_RULE = "rule scenarios.shares scenarios.unlisted_discount"
_FILES = "pool.tiers pool.extra strata.avoid casemix.path trained_on structures_seen"
USES = {
    command: keys.split()
    for command, keys in {
        "evaluate": f"{_EVALUATION} smoke",
        "evaluate smoke=true": f"{_SPLIT} {_METHOD} scenarios.known smoke",
        "sweep": f"{_EVALUATION} sweep",
        "split": f"run_name {_SPLIT}",
        "export": f"run_name {_SPLIT} {_POOL} pool.extra_coverage export out",
        "ladder": f"run_name {_SPLIT} {_SCORED} pool.extra_coverage scenarios structures_seen ladder",
        "transfer": f"run_name {_DATA} {_SCORED} query purge split preset transfer "
        "strata.s_np_tims.instrument strata.s_np.instrument",
        "audit": f"run_name {_DATA} audit test casemix.rare transfer.target strata.s_np_tims.instrument",
        "benchmark": f"{_FITTED} {_SCORED} split.swaps preset test benchmark checks diagnostics",
        "predict": f"{_FITTED} from_sweep predict test out scenarios.shares diagnostics.top_candidates",
        "register": f"{_FITTED} from_sweep predict.top predict.chunk predict.standards "
        "predict.model_name scenarios.shares",
        "reproduce": f"{_STORED_RUN} {_SCORED} pool scenarios.known scenarios.min_known trust "
        "structures_seen",
        "explain": f"{_STORED_RUN} diagnostics.top_candidates out",
        "compare": _RULE,
        "confirm": f"{_RULE} {_DATA} {_FILES} scorer trust test predict.adducts predict.polarity "
        "benchmark.purge benchmark.candidates benchmark.identity benchmark.unit",
        "table": "rule.name",
        "cache": "cache_dir",
    }.items()
}


class DataSettings(Settings):
    path: str | list[str] | None
    demo: DemoSettings | None
    example: bool = False
    infer_adduct_ppm: PositiveFloat
    target: str | list[str] | None = None
    extra: list[str] | str = Field(default_factory=list)
    salts: Literal["largest_fragment", "as_written"] | None = None

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        built_in = "demo" if self.demo else "example" if self.example else None
        if self.demo and self.example:
            raise ValueError("the data cannot be both the demo and the example. Give data=example")
        if built_in and self.path:
            raise ValueError(
                f"data.path is set, but the data is the {built_in}. Add data=casmi, data=massbank or "
                "data=library"
            )
        if not built_in and not self.path:
            raise ValueError("this data needs data.path=FILE")
        return self


class CaseMixSettings(Settings):
    path: str | None = None
    adducts: dict[str, NonNegativeFloat] = Field(default_factory=dict)
    energies: dict[str, NonNegativeFloat] = Field(default_factory=dict)
    classes: Annotated[dict[str, NonNegativeFloat] | None, Effect.REPORT]
    rare: NonNegativeFloat


class Config(Settings):
    """Each field says what it affects. Comparisons, sweeps and the logged parameters all go by that."""

    run_name: Annotated[str | None, Effect.NOTHING] = Field(max_length=200)
    cache_dir: Annotated[str, Effect.NOTHING]
    seeds: Annotated[list[Seed], Effect.RANKING] = Field(min_length=1)
    from_sweep: Annotated[str | None, Effect.RANKING]
    trained_on: Annotated[str | None, Effect.REPORT]
    structures_seen: Annotated[str | None, Effect.REPORT] = None
    pretrained: Annotated[bool | None, Effect.REPORT]
    out: Annotated[str | None, Effect.NOTHING]
    test: Annotated[str | None, Effect.NOTHING]
    from_run: Annotated[str | None, Effect.NOTHING]
    smoke: Annotated[bool, Effect.NOTHING] = False
    trust: Annotated[bool, Effect.NOTHING]
    data: Annotated[DataSettings, Effect.SPLIT]
    strata: Annotated[Strata, Effect.SPLIT]
    query: Annotated[QuerySettings, Effect.SPLIT]
    purge: Annotated[PurgeSettings, Effect.SPLIT]
    split: Annotated[Draws, Effect.SPLIT]
    pool: Annotated[PoolSettings, Effect.RANKING]
    scorer: Annotated[dict[str, Any], Effect.RANKING]
    training: Annotated[TrainingSettings, Effect.RANKING]
    casemix: Annotated[CaseMixSettings, Effect.RANKING]  # through the training view's weights
    scenarios: Annotated[ScenarioSettings, Effect.REPORT]
    bootstrap: Annotated[BootstrapSettings, Effect.REPORT]
    checks: Annotated[CheckSettings, Effect.REPORT]
    diagnostics: Annotated[DiagnosticSettings, Effect.REPORT]
    rule: Annotated[RuleSettings, Effect.NOTHING]
    compute: Annotated[Compute, Effect.NOTHING]
    sweep: Annotated[SweepSettings, Effect.NOTHING]
    export: Annotated[ExportSettings, Effect.NOTHING]
    benchmark: Annotated[BenchmarkSettings, Effect.NOTHING]
    predict: Annotated[PredictSettings, Effect.NOTHING]
    audit: Annotated[AuditSettings, Effect.NOTHING]
    ladder: Annotated[LadderSettings, Effect.NOTHING]
    transfer: Annotated[TransferSettings, Effect.NOTHING]

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        protocol = protocol_of(self.strata.selectors)
        if strange := [name for name in self.strata.selectors if name not in protocol.names]:
            raise ValueError(f"the strata are {', '.join(protocol.names)}, not {', '.join(strange)}")
        if protocol.deciding not in self.strata.selectors:
            deciding = "strata.target" if self.data.target else protocol.deciding
            raise ValueError(f"{deciding} decides, so it cannot be left out")
        if len(set(self.seeds)) < len(self.seeds):
            raise ValueError("seeds repeats a seed, which would hide the spread between fits")
        return self

    @property
    def split_settings(self) -> SplitSettings:
        if bool(self.data.target) != (TARGET in self.strata.selectors):
            raise CasmiError("Give data.target=FILE on the command line, and let it choose the strata.")
        return SplitSettings(
            strata=self.strata.selectors,
            query=self.query,
            purge=self.purge,
            draws=self.split,
            avoid=self.strata.avoid,
        )


EFFECTS = declared_effects(Config)


def sections_with(*effects: Effect) -> list[str]:
    """Return the top-level keys that have one of these effects."""
    return [name for name in Config.model_fields if EFFECTS[name] in effects]


def key_of(override: str) -> str:
    """
    >>> key_of("+scorer@scorer.base=library"), key_of("sweep/space=mine.yaml")
    ('scorer', 'sweep.space')
    """
    return re.split("[=@]", override.lstrip("+~"))[0].replace("/", ".")


def is_setting(text: str) -> bool:
    return "=" in text and is_within(key_of(text), [*Config.model_fields, "preset", "hydra"])


def used_by(command: str, overrides: Sequence[str]) -> list[str]:
    """Return the overrides that can affect the command, and warn of the others in one line."""
    keys = list(map(key_of, overrides))
    read = [*USES[command], "hydra", *(["rule.name"] if "from_run" in keys else [])]
    if "from_run" not in keys and command not in ("reproduce", "confirm"):
        read = [key for key in read if key != "trust"]
    # Choosing a group sets the keys within it.
    idle = [
        text
        for text, key in zip(overrides, keys, strict=True)
        if is_setting(text) and not is_within(key, read) and not any(is_within(one, [key]) for one in read)
    ]
    warn_of_idle(command, list(map(key_of, idle)))
    return [text for text in overrides if text not in idle]


def warn_of_idle(command: str, names: Sequence[str]) -> None:
    if names:
        warn(f"These settings have no effect on `casmi {command}`: {', '.join(dict.fromkeys(names))}.")


def rule_in(overrides: Sequence[str]) -> str:
    """Return the rule whose champion is meant."""
    named = [text for text in overrides if key_of(text) in ("rule", "rule.name")]
    return title_of(named[-1].partition("=")[2].strip("'\"")) if named else STRATA_RULE
