"""The whole config, validated into each package's own settings."""

from typing import Any, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, model_validator

from casmi_mlflow.data.demo.generator import DemoSettings
from casmi_mlflow.diagnostics.audit import AuditSettings
from casmi_mlflow.diagnostics.ladder import LadderSettings
from casmi_mlflow.diagnostics.misses import DiagnosticSettings
from casmi_mlflow.diagnostics.transfer import TransferSettings
from casmi_mlflow.evaluation.checks import CheckSettings
from casmi_mlflow.runtime.compute import Compute
from casmi_mlflow.runtime.settings import Settings
from casmi_mlflow.scorers.framework.training import TrainingSettings
from casmi_mlflow.splits.export import ExportSettings
from casmi_mlflow.splits.pool import PoolSettings
from casmi_mlflow.splits.purge import PurgeSettings
from casmi_mlflow.splits.split import Draws, SplitSettings
from casmi_mlflow.splits.strata import QuerySettings, Selector
from casmi_mlflow.stats.bootstrap import BootstrapSettings
from casmi_mlflow.stats.rule import STRATA, RuleSettings
from casmi_mlflow.tuning.space import SweepSettings


class DataSettings(Settings):
    path: str | list[str] | None
    demo: DemoSettings | None
    example: bool = False
    infer_adduct_ppm: PositiveFloat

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
