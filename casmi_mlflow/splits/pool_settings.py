"""Which files a pool draws on, and how."""

import re
from typing import Annotated, Self

import numpy as np
from pydantic import Field, NonNegativeFloat, model_validator

from casmi_mlflow.chem.descriptors import PRIORS
from casmi_mlflow.runtime.effects import Effect
from casmi_mlflow.runtime.errors import CasmiError
from casmi_mlflow.runtime.settings import Settings
from casmi_mlflow.splits.shortlist import ShortlistSettings

DATABASE, LIBRARY = "database", "library"
#: Blind baselines and columns of candidates, which no prior can be named after.
_TAKEN = (
    *PRIORS,
    "chance",
    "pool_order",
    "provenance",
    "swapped",
    "delta",
    "standardised",
    "beyond_swapped",
    "proposed",
    "molecule_id",
    "smiles",
    "key",
    "formula",
    "mass",
)


class PoolSettings(Settings):
    path: Annotated[str | None, Effect.SPLIT]
    reference: Annotated[str | None, Effect.SPLIT]
    tiers: list[str] = Field(min_length=1)
    extra: list[str]
    fill_only: list[str]
    extra_coverage: float = Field(default=0, ge=0, le=1)
    max_proposals: int = Field(default=150, ge=0, le=10_000)
    priors: list[str] = Field(default_factory=list)
    shortlist: ShortlistSettings = ShortlistSettings()
    ppm: float = Field(gt=0, le=1000)
    seed: int
    production_median: Annotated[NonNegativeFloat, Effect.REPORT]

    @model_validator(mode="after")
    def _fills_are_tiers(self) -> Self:
        if strange := set(self.fill_only) - set(self.all_tiers):
            raise ValueError(f"fill_only names {', '.join(sorted(strange))}, which is in no tier")
        if self.extra_coverage and not self.extra:
            raise ValueError("extra_coverage is about the files of pool.extra, and there are none")
        for name in self.priors:
            if name in _TAKEN or not re.fullmatch(r"\w[\w .-]*", name):
                raise ValueError(
                    f"priors names {name!r}, which is one of ours or no plain name. Rename that column"
                )
        if self.shortlist.by and self.shortlist.by not in self.priors:
            raise ValueError(f"shortlist.by must be one of the priors. Add pool.priors=[{self.shortlist.by}]")
        if not self.shortlist.by and self.shortlist != ShortlistSettings():
            raise ValueError("shortlist.size needs pool.shortlist.by=COLUMN")
        return self

    @property
    def all_tiers(self) -> list[str]:
        return [*self.tiers, *self.extra]

    @property
    def database_path(self) -> str:
        if not self.path:
            raise CasmiError(
                "This needs a database of candidates: add pool.path=FILE, such as COCONUT's CSV or zip, or "
                "any list of structures."
            )
        return self.path

    @property
    def reference_path(self) -> str:
        return self.reference or self.database_path

    def file_of(self, tier: str) -> str:
        return self.database_path if tier == DATABASE else tier

    def window(self, masses: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return masses * (1 - self.ppm * 1e-6), masses * (1 + self.ppm * 1e-6)
