"""Candidate pools: all that the tiers hold near the mass implied by the query. The truth is never added."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, Self

import numpy as np
import pandas as pd
from pydantic import Field, NonNegativeFloat, model_validator

from casmi_mlflow.chem.descriptors import PRIORS, descriptors_of
from casmi_mlflow.chem.key_cache import identify_all
from casmi_mlflow.data.database import in_windows, open_database
from casmi_mlflow.data.spectral_library import Library
from casmi_mlflow.runtime.cache_entries import cached_folder
from casmi_mlflow.runtime.digests import digest, lottery, text_hashes
from casmi_mlflow.runtime.effects import Effect
from casmi_mlflow.runtime.errors import CasmiError
from casmi_mlflow.runtime.files import existing_file, read_json, write_json
from casmi_mlflow.runtime.progress import say
from casmi_mlflow.runtime.resources import Resources
from casmi_mlflow.runtime.settings import Settings
from casmi_mlflow.splits.split import Split

FORMAT = 2
NOT_IN_EXTRA = -1
DATABASE, LIBRARY = "database", "library"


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


@dataclass(frozen=True)
class Pool:
    """``members`` gives each molecule's candidates as positions in ``structures``, in a seeded shuffle.

    A candidate of a higher ``level`` comes from a fill-only tier, and ranks after all of a lower one.
    ``in_files`` says that a tier other than the library holds it, and ``extra_level`` is its level in the
    extra files alone.
    """

    digest: str
    structures: pd.DataFrame
    fingerprints: np.ndarray
    members: dict[str, np.ndarray]
    unreadable: int

    @cached_property
    def levels(self) -> np.ndarray | None:
        return self.structures.level.to_numpy() if self.structures.level.any() else None


def open_pool(split: Split, settings: PoolSettings, resources: Resources) -> Pool:
    masses = split.molecules.set_index("molecule_id").query_mass
    return pool_for(masses, split.digest, split.library, settings, resources)


def pool_for(
    masses: pd.Series, identity: str, library: Library, settings: PoolSettings, resources: Resources
) -> Pool:
    """``masses`` are those that the queries imply, by molecule id. ``identity`` names them in the cache."""
    files = [settings.file_of(tier) for tier in settings.all_tiers if tier != LIBRARY]
    contents = [
        resources.content_digest(existing_file(file, "pool file"))
        for file in [*files, settings.reference_path]
    ]
    name = digest(
        FORMAT,
        identity,
        library.digest,
        contents,
        settings.model_dump(exclude={"extra_coverage", "max_proposals"}),
    )
    folder = cached_folder(
        resources.cache_dir / "pools" / name, lambda new: _build(masses, library, settings, new, resources)
    )
    info = read_json(folder / "pool.json")
    with np.load(folder / "pool.npz") as stored:
        members = np.split(stored["members"], np.cumsum(stored["sizes"])[:-1])
        fingerprints = stored["fingerprints"]
    return Pool(
        digest=info["digest"],
        structures=pd.read_parquet(folder / "structures.parquet"),
        fingerprints=fingerprints,
        members=dict(zip(masses.index, members, strict=True)),
        unreadable=info["unreadable"],
    )


def _build(
    masses: pd.Series, library: Library, settings: PoolSettings, folder: Path, resources: Resources
) -> None:
    say("Building the candidate pool (once; it is cached)")
    low, high = settings.window(masses.to_numpy())
    table, unreadable = _structures(low, high, library, settings, resources)
    described = descriptors_of(table.smiles.tolist(), resources)
    for name in PRIORS:
        table[name] = described[name]

    hashes, members = text_hashes(table.key), []
    starts, stops = np.searchsorted(table.mass, low), np.searchsorted(table.mass, high, "right")
    for molecule, start, stop in zip(masses.index, starts, stops, strict=True):
        near = start + np.unique(hashes[start:stop], return_index=True)[1]
        members.append(near[np.argsort(lottery(hashes[near], settings.seed, molecule))])
    sizes = np.array([len(near) for near in members], np.int64)
    table.to_parquet(folder / "structures.parquet")
    np.savez(
        folder / "pool.npz",
        members=np.concatenate(members),
        sizes=sizes,
        fingerprints=described["fingerprint"],
    )
    ordered = np.concatenate([np.sort(near) for near in members])
    identity = digest(hashes[ordered], table.level.to_numpy(np.int64)[ordered], sizes)
    write_json(folder / "pool.json", {"digest": identity, "unreadable": unreadable})


def _structures(
    low: np.ndarray, high: np.ndarray, library: Library, settings: PoolSettings, resources: Resources
) -> tuple[pd.DataFrame, int]:
    """All that the tiers hold in these windows, in order of mass, and how many could not be read."""
    tiers, unreadable, level = [], 0, 0
    for position, tier in enumerate(settings.all_tiers):
        if tier == LIBRARY:
            held = library.structures
        else:
            held, lost = _keyed(settings.file_of(tier), low, high, resources)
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
    rows = pd.concat([tier for tier in tiers if len(tier)] or tiers, ignore_index=True).sort_values("smiles")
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
    table["in_database"] = table.key.isin(_keyed(settings.reference_path, low, high, resources)[0].key)
    return table, unreadable


def _keyed(file: str, low: np.ndarray, high: np.ndarray, resources: Resources) -> tuple[pd.DataFrame, int]:
    database = open_database(file, resources)
    identities = identify_all(database.within(low - 1e-4, high + 1e-4).smiles, resources)
    keyless = identities.key == ""
    return identities[~keyless], database.unreadable + int(keyless.sum())
