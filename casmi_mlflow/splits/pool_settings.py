"""Which files a pool draws on, and how it shortlists them."""

import re
from collections.abc import Sequence
from itertools import groupby
from typing import Annotated, Self

import numpy as np
from pydantic import Field, NonNegativeFloat, model_validator

from casmi_mlflow.chem.descriptors import PRIORS
from casmi_mlflow.chem.graph_hashes import graph_hashes
from casmi_mlflow.chem.keys import flattened, working_mass
from casmi_mlflow.data.database import Database
from casmi_mlflow.data.pool_index import STATED_WITHIN
from casmi_mlflow.data.readers.values import prior_column
from casmi_mlflow.runtime.digests import lottery
from casmi_mlflow.runtime.errors import CasmiError
from casmi_mlflow.runtime.progress import warn
from casmi_mlflow.runtime.settings import Effect, Settings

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


class ShortlistSettings(Settings):
    by: str | None = None
    size: int = Field(default=100, ge=1, le=100_000)


def shortlist(
    databases: Sequence[Database], low: float, high: float, settings: ShortlistSettings, seed: int
) -> list[list[str]]:
    """For each database, the SMILES that it has among the best. Stereoisomers take one place together."""
    column = prior_column(str(settings.by))
    windows = [
        database.within(np.array([low - STATED_WITHIN]), np.array([high + STATED_WITHIN]))
        for database in databases
    ]
    source = np.repeat(np.arange(len(windows)), list(map(len, windows)))
    smiles, stated, prior = (
        np.concatenate([rows[name].to_numpy() for rows in windows]) for name in ("smiles", "mass", column)
    )
    lowest = np.nanmin([database.lowest(str(settings.by)) for database in databases])
    prior = np.where(np.isnan(prior), lowest, prior)
    # By the graph, so that neither a spelling nor a number of stereoisomers gives a better chance.
    tickets = lottery(graph_hashes(smiles), seed, "shortlist")
    chosen: list[list[str]] = [[] for _ in databases]
    taken: set[str] = set()
    for _, tied in groupby(np.lexsort((tickets, -prior)), lambda row: (prior[row], tickets[row])):
        for flat, row in sorted((flattened(smiles[row]), row) for row in tied):
            if not flat or (flat not in taken and len(taken) == settings.size):
                continue
            mass = working_mass(smiles[row])
            if abs(mass - stated[row]) > STATED_WITHIN:
                warn(
                    f"The pool gives {smiles[row]} the mass {stated[row]:.4f}, but it weighs {mass:.4f}. "
                    "Correct it."
                )
            if low <= mass <= high:
                taken.add(flat)
                chosen[source[row]].append(smiles[row])
        if len(taken) == settings.size:
            break
    return chosen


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
