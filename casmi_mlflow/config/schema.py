"""The whole config, validated into each package's own settings."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, model_validator

from casmi_mlflow.data.demo.generator import DemoSettings
from casmi_mlflow.diagnostics.audit import AuditSettings
from casmi_mlflow.diagnostics.ladder import LadderSettings
from casmi_mlflow.diagnostics.misses import DiagnosticSettings
from casmi_mlflow.diagnostics.transfer import TransferSettings
from casmi_mlflow.evaluation.checks import CheckSettings
from casmi_mlflow.evaluation.given import BenchmarkSettings
from casmi_mlflow.evaluation.predicting import PredictSettings
from casmi_mlflow.runtime.compute import Compute
from casmi_mlflow.runtime.effects import Effect, declared_effects
from casmi_mlflow.runtime.settings import Seed, Settings
from casmi_mlflow.scorers.framework.training import TrainingSettings
from casmi_mlflow.splits.export import ExportSettings
from casmi_mlflow.splits.pool_settings import PoolSettings
from casmi_mlflow.splits.purge import PurgeSettings
from casmi_mlflow.splits.scenarios import ScenarioSettings
from casmi_mlflow.splits.split import Draws, SplitSettings
from casmi_mlflow.splits.strata import QuerySettings, Strata
from casmi_mlflow.stats.bootstrap import BootstrapSettings
from casmi_mlflow.stats.protocol import PROTOCOL
from casmi_mlflow.stats.rule import RuleSettings
from casmi_mlflow.tuning.space import SweepSettings


class DataSettings(Settings):
    path: str | list[str] | None
    demo: DemoSettings | None
    example: bool = False
    infer_adduct_ppm: PositiveFloat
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
        if strange := [name for name in self.strata.selectors if name not in PROTOCOL.names]:
            raise ValueError(f"the strata are {', '.join(PROTOCOL.names)}, not {', '.join(strange)}")
        if PROTOCOL.deciding not in self.strata.selectors:
            raise ValueError(f"{PROTOCOL.deciding} decides, so it cannot be left out")
        if len(set(self.seeds)) < len(self.seeds):
            raise ValueError("seeds repeats a seed, which would hide the spread between fits")
        return self

    @property
    def split_settings(self) -> SplitSettings:
        return SplitSettings(
            strata=self.strata.selectors,
            query=self.query,
            purge=self.purge,
            draws=self.split,
            avoid=self.strata.avoid,
        )


EFFECTS = declared_effects(Config)


def sections_with(*effects: Effect) -> list[str]:
    """The top-level keys that have one of these effects."""
    return [name for name in Config.model_fields if EFFECTS[name] in effects]
