"""All the structures that a pool can draw on, by mass. Only those that are asked for are keyed."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Annotated, Any, NamedTuple, Self

import numpy as np
import pandas as pd
from pydantic import Field, NonNegativeFloat, model_validator

from casmi_mlflow.chem.key_cache import identify_all, one_per_key, with_readable_forms
from casmi_mlflow.chem.keys import flattened
from casmi_mlflow.data.database import Database, in_windows, open_database
from casmi_mlflow.data.spectral_library import Library
from casmi_mlflow.runtime.digests import digest
from casmi_mlflow.runtime.effects import Effect
from casmi_mlflow.runtime.errors import CasmiError
from casmi_mlflow.runtime.files import existing_file
from casmi_mlflow.runtime.resources import Resources
from casmi_mlflow.runtime.settings import Settings

NOT_IN_EXTRA = -1
DATABASE, LIBRARY = "database", "library"
_SAME_KEY_WITHIN = 2.1  # Da, since a key ignores protonation


class PoolSettings(Settings):
    path: Annotated[str | None, Effect.SPLIT]
    reference: Annotated[str | None, Effect.SPLIT]
    tiers: list[str] = Field(min_length=1)
    extra: list[str]
    fill_only: list[str]
    extra_coverage: float = Field(default=0, ge=0, le=1)
    max_proposals: int = Field(default=150, ge=0, le=10_000)
    ppm: float = Field(gt=0, le=1000)
    seed: int
    production_median: Annotated[NonNegativeFloat, Effect.REPORT]

    @model_validator(mode="after")
    def _fills_are_tiers(self) -> Self:
        if strange := set(self.fill_only) - set(self.all_tiers):
            raise ValueError(f"fill_only names {', '.join(sorted(strange))}, which is in no tier")
        if self.extra_coverage and not self.extra:
            raise ValueError("extra_coverage is about the files of pool.extra, and there are none")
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


class Found(NamedTuple):
    """``structures`` are in order of mass. ``spellings`` has each ``written`` SMILES with its ``key``."""

    structures: pd.DataFrame
    spellings: pd.DataFrame
    unreadable: int


@dataclass
class Catalogue:
    settings: PoolSettings
    library: Library
    resources: Resources
    _databases: dict[str, Database] = field(default_factory=dict)

    @property
    def files(self) -> list[str]:
        return [self.settings.file_of(tier) for tier in self.settings.all_tiers if tier != LIBRARY]

    @property
    def reference(self) -> Database:
        return self._database(self.settings.reference_path)

    @property
    def digest(self) -> str:
        paths = [existing_file(file, "pool file") for file in (*self.files, self.settings.reference_path)]
        settings = self.settings.model_dump(exclude={"extra_coverage", "max_proposals"})
        return digest(self.library.digest, list(map(self.resources.content_digest, paths)), settings)

    def detached(self) -> "Catalogue":
        """One that holds its structures and needs no file."""
        databases = {file: self._database(file) for file in (*self.files, self.settings.reference_path)}
        copy = Catalogue(
            self.settings,
            replace(Library.empty(), structures=self.library.readable_structures),
            self.resources,
            databases,
        )
        copy._library_spellings = self._library_spellings
        return copy

    def all_smiles(self) -> set[str]:
        """As the files write them."""
        return {text for file in self.files for text in self._database(file).table.smiles}

    def use(self, resources: Resources) -> None:
        self.resources = resources
        self._databases = {file: replace(held, resources=resources) for file, held in self._databases.items()}

    def within(self, low: np.ndarray, high: np.ndarray) -> Found:
        """All that the tiers hold in these windows."""
        settings = self.settings
        tiers, spellings, unreadable, level = [], [], 0, 0
        for position, tier in enumerate(settings.all_tiers):
            if tier == LIBRARY:
                held = self.library.readable_structures
                spellings.append(self._library_spellings)
            else:
                held, lost = self._keyed(settings.file_of(tier), low, high)
                spellings.append(held.key.rename_axis("written").reset_index())
                unreadable += lost
            fills = tier in settings.fill_only
            if fills:
                level += 1
            near = held.loc[in_windows(held.mass.to_numpy(), low, high), ["key", "smiles", "mass", "formula"]]
            own_level = level if fills else 0
            extra_level = own_level if position >= len(settings.tiers) else np.nan
            tiers.append(
                near.assign(tier=position, level=own_level, in_files=tier != LIBRARY, extra_level=extra_level)
            )
        rows = pd.concat([tier for tier in tiers if len(tier)] or tiers, ignore_index=True).sort_values(
            "smiles"
        )
        # By formula too: a cation and its neutral base share a key, but never a mass window.
        table = rows.groupby(["key", "formula"], as_index=False).agg(
            smiles=("smiles", "first"),
            mass=("mass", "first"),
            tier=("tier", "min"),
            level=("level", "min"),
            in_files=("in_files", "any"),
            extra_level=("extra_level", "min"),
        )
        table["extra_level"] = table.extra_level.fillna(NOT_IN_EXTRA).astype(int)
        table = table.sort_values(["mass", "key"], ignore_index=True)
        table["in_database"] = table.key.isin(self._keyed(settings.reference_path, low, high)[0].key)
        written = pd.concat(spellings).drop_duplicates("written").sort_values("written")
        return Found(table, written[written.key.isin(table.key)].reset_index(drop=True), unreadable)

    def near(self, mass: float, ppm: float) -> pd.DataFrame:
        """One working form for each key."""
        written = [
            text for file in self.files for text in _near(self._database(file).table, mass, ppm).smiles
        ]
        keyed = with_readable_forms(identify_all(written, self.resources))
        tables = [keyed, _near(self._library_structures, mass, ppm)]
        return one_per_key(pd.concat([table for table in tables if len(table)] or tables[:1]))

    def without(self, hidden: pd.DataFrame) -> Iterator[pd.DataFrame]:
        """``smiles`` and ``mass`` of all that the tiers hold, less every spelling of these structures."""
        own = self._library_structures
        tables = [own[~own.key.isin(hidden.key)]]
        for database in map(self._database, self.files):
            tables.append(database.table.drop(database.rows_of(hidden).index))
        rows = pd.concat([table[["smiles", "mass"]] for table in tables]).drop_duplicates("smiles")
        yield rows.sort_values(["mass", "smiles"], ignore_index=True)

    def shaped_like(self, structures: pd.DataFrame) -> pd.DataFrame:
        """``smiles`` and ``skeleton`` of all that has the ``mass`` and ``skeleton`` of one of these."""
        tiers = [*map(self._database, self.files), Database(self._library_structures, 0, self.resources)]
        found = [
            tier.shaped_like(structures.mass.to_numpy(float), set(structures.skeleton)) for tier in tiers
        ]
        return pd.concat([rows[["smiles", "skeleton"]] for rows in found])

    def smiles_near(
        self, mass: float, ppm: float, hidden_key: str | None, withheld: pd.DataFrame | None = None
    ) -> list[str]:
        """Stereo-free SMILES, with nothing keyed but what might be a hidden or ``withheld`` structure."""
        structures = self.library.structures
        hidden = structures[structures.key == hidden_key] if hidden_key else structures[:0]
        if withheld is not None and len(withheld):
            hidden = pd.concat([hidden, withheld])
        hidden = hidden[(hidden.mass - mass).abs() < _SAME_KEY_WITHIN + mass * ppm * 1e-6]
        own = _near(self._library_structures, mass, ppm)
        texts = set(own.smiles[~own.key.isin(hidden.key)])
        for database in map(self._database, self.files):
            rows = _near(database.table, mass, ppm)
            if len(hidden):
                rows = rows.drop(database.rows_of(hidden).index, errors="ignore")
            texts.update(map(flattened, rows.smiles))
        return sorted(texts - {""})

    @property
    def _library_structures(self) -> pd.DataFrame:
        structures = self.library.readable_structures
        return structures if LIBRARY in self.settings.all_tiers else structures[:0]

    @cached_property
    def _library_spellings(self) -> pd.DataFrame:
        return self.library.written()[["written", "key"]]

    def _database(self, file: str) -> Database:
        if file not in self._databases:
            self._databases[file] = open_database(file, self.resources)
        return self._databases[file]

    def _keyed(self, file: str, low: np.ndarray, high: np.ndarray) -> tuple[pd.DataFrame, int]:
        database = self._database(file)
        identities = identify_all(database.within(low - 1e-4, high + 1e-4).smiles, self.resources)
        keyless = identities.key == ""
        return with_readable_forms(identities[~keyless]), database.unreadable + int(keyless.sum())


def _near(table: pd.DataFrame, mass: float, ppm: float) -> Any:
    masses = table.mass.to_numpy()
    return table[(masses >= mass * (1 - ppm * 1e-6)) & (masses <= mass * (1 + ppm * 1e-6))]
