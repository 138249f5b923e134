"""All the structures that a pool can draw on, by mass. Only those that are asked for are keyed."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from itertools import chain, groupby
from pathlib import Path
from typing import Annotated, Any, NamedTuple, Self

import numpy as np
import pandas as pd
from pydantic import Field, NonNegativeFloat, model_validator

from casmi_mlflow.chem.descriptors import PRIORS
from casmi_mlflow.chem.graph_hashes import graph_hashes
from casmi_mlflow.chem.key_cache import one_per_key, with_readable_forms
from casmi_mlflow.chem.keys import flattened, working_mass
from casmi_mlflow.data.database import Database, LargeDatabase, in_windows, open_database, pool_file_digest
from casmi_mlflow.data.pool_index import STATED_WITHIN
from casmi_mlflow.data.readers.values import prior_column
from casmi_mlflow.data.spectral_library import Library
from casmi_mlflow.runtime.cache import Resources
from casmi_mlflow.runtime.digests import digest, lottery
from casmi_mlflow.runtime.files import existing_file
from casmi_mlflow.runtime.messages import CasmiError, progress, warn
from casmi_mlflow.runtime.settings import Effect, Settings

NOT_IN_EXTRA = -1
_SAME_KEY_WITHIN = 2.1  # Da, since a key ignores protonation
DATABASE, LIBRARY = "database", "library"
#: Blind controls and columns of candidates, which no prior can be named after.
_TAKEN = {
    *PRIORS, "chance", "pool_order", "provenance", "swapped", "delta", "standardised", "beyond_swapped",
    "proposed", "molecule_id", "smiles", "key", "formula", "mass",
}  # fmt: skip


class ShortlistSettings(Settings):
    by: str | None = None
    size: int = Field(default=100, ge=1, le=100_000)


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


class Found(NamedTuple):
    """``structures`` are in order of mass. ``spellings`` has each ``written`` SMILES with its ``key``."""

    structures: pd.DataFrame
    spellings: pd.DataFrame
    unreadable: int
    #: For each window, the keys of its shortlist. A structure that is not ``whole`` belongs to those alone.
    shortlists: Sequence[set[str]] = ()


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
        contents = [pool_file_digest(path, self.settings.priors, self.resources) for path in paths]
        return digest(self.library.digest, contents, settings)

    @property
    def shortlisted_files(self) -> list[str]:
        prior = self.settings.shortlist.by
        return list(self._holding(prior)) if prior else []

    @cached_property
    def lowest_priors(self) -> dict[str, float]:
        """Return what a structure without a value gets."""
        lowest = {}
        for name in self.settings.priors:
            values = [database.lowest(name) for database in self._holding(name).values()]
            if not np.isfinite(values).any():
                raise CasmiError(
                    f"pool.priors names {name}, and no pool file has numbers in such a column: "
                    f"{', '.join(self.files)}. Beside PubChem's CID-SMILES, it is the file CID-{name}."
                )
            lowest[name] = float(np.nanmin(values))
        return lowest

    def detached(self) -> "Catalogue":
        """Return a copy that holds its structures and needs no file."""
        databases = {file: self._database(file) for file in (*self.files, self.settings.reference_path)}
        library = replace(Library.empty(), structures=self.library.readable_structures)
        copy = Catalogue(self.settings, library, self.resources, databases)
        copy._library_spellings = self._library_spellings
        return copy

    def all_smiles(self) -> set[str]:
        """Return every SMILES as the files write it, less the large files."""
        return {text for file in self.files for text in self._database(file).table.smiles}

    @property
    def stores(self) -> set[Path]:
        """Return the paths of the large files' indexes, which a detached catalogue still needs."""
        return {held.path for held in self._databases.values() if isinstance(held, LargeDatabase)}

    def use(self, resources: Resources, moved: Callable[[Path], Path] = Path) -> None:
        """``moved`` says where each of the `stores` is now."""
        self.resources = resources
        for file, held in self._databases.items():
            store: dict[str, Any] = {"path": moved(held.path)} if isinstance(held, LargeDatabase) else {}
            self._databases[file] = replace(held, resources=resources, **store)

    def within(self, low: np.ndarray, high: np.ndarray) -> Found:
        """Return all that the tiers hold in these windows, or their shortlists."""
        settings = self.settings
        tiers, spellings, unreadable, level = [], [], 0, 0
        chosen, shortlists = self._shortlists(low, high), [set[str]() for _ in low]
        for position, tier in enumerate(settings.all_tiers):
            file = settings.file_of(tier)
            if tier == LIBRARY:
                held = self.library.readable_structures
                spellings.append(self._library_spellings)
            else:
                texts_near = chain(*chosen[file]) if file in chosen else self._in(file, low, high)
                held, lost = self._keyed(file, texts_near)
                spellings.append(held.key.rename_axis("written").reset_index())
                unreadable += lost
            if file in chosen:
                keys = held.key.to_dict()
                for own, texts in zip(shortlists, chosen[file], strict=True):
                    own.update(keys[text] for text in texts if text in keys)
            fills = tier in settings.fill_only
            if fills:
                level += 1
            near = held.loc[in_windows(held.mass.to_numpy(), low, high), ["key", "smiles", "mass", "formula"]]
            own_level = level if fills else 0
            origin = {"tier": position, "level": own_level, "in_files": tier != LIBRARY}
            extra_level = own_level if position >= len(settings.tiers) else np.nan
            tiers.append(near.assign(**origin, whole=file not in chosen, extra_level=extra_level))
        rows = pd.concat([tier for tier in tiers if len(tier)] or tiers, ignore_index=True)
        rows = rows.sort_values("smiles")
        # By formula too: a cation and its neutral base share a key, but never a mass window.
        table = rows.groupby(["key", "formula"], as_index=False).agg(
            smiles=("smiles", "first"),
            mass=("mass", "first"),
            tier=("tier", "min"),
            level=("level", "min"),
            in_files=("in_files", "any"),
            whole=("whole", "any"),
            extra_level=("extra_level", "min"),
        )
        table["extra_level"] = table.extra_level.fillna(NOT_IN_EXTRA).astype(int)
        table = table.sort_values(["mass", "key"], ignore_index=True)
        rows_in = self._rows_in(table)
        if (reference := settings.reference_path) in chosen or isinstance(self.reference, LargeDatabase):
            members = rows_in(reference)
        else:
            members = self._keyed(reference, self._in(reference, low, high))[0]
        table = table.assign(in_database=table.key.isin(members.key), **self._priors(table, rows_in))
        written = pd.concat(spellings).drop_duplicates("written").sort_values("written")
        written = written[written.key.isin(table.key)].reset_index(drop=True)
        return Found(table, written, unreadable, shortlists if chosen else ())

    def labels(self, structures: pd.DataFrame) -> pd.DataFrame:
        """Return ``name``, ``id`` and ``superclass`` by key, each from the first file that has one."""
        rows_in = self._rows_in(structures)
        files = dict.fromkeys([*self.files, self.settings.reference_path])
        in_files = (rows_in(file).sort_index() for file in files)
        rows = pd.concat([*in_files, self.library.names().reset_index()])
        labels = rows[["name", "id", "superclass"]].astype(object)
        return labels.where(labels != "").groupby(rows.key.to_numpy()).first()

    def cut_by_shortlist(self, structures: pd.DataFrame) -> set[str]:
        """Return the keys of those structures off the shortlists that its files do hold."""
        return {key for file in self.shortlisted_files for key in self._rows_in(structures)(file).key}

    def near(self, mass: float, ppm: float) -> pd.DataFrame:
        """Return one working form for each key, with its priors."""
        keyed = [self._keyed(file, texts)[0] for file, texts in self._written_near(mass, ppm).items()]
        tables = [*keyed, _near(self._library_structures, mass, ppm)]
        table = one_per_key(pd.concat([table for table in tables if len(table)] or tables[:1]))
        return table.assign(**self._priors(table, self._rows_in(table)))

    def without(self, hidden: pd.DataFrame) -> Iterator[pd.DataFrame]:
        """Yield the ``smiles`` and ``mass`` of all in the tiers, less every spelling of these structures."""
        own = self._library_structures
        in_memory, on_disk = [own[~own.key.isin(hidden.key)]], []
        for database in map(self._database, self.files):
            rows = _less(database.chunks(), database.rows_of(hidden).index)
            if isinstance(database, LargeDatabase):
                on_disk.append(rows)
            else:
                in_memory += rows
        # Together and in order, so that no row shows that it is the library's.
        table = pd.concat([table[["smiles", "mass"]] for table in in_memory]).drop_duplicates("smiles")
        return chain([table.sort_values(["mass", "smiles"], ignore_index=True)], *on_disk)

    def shaped_like(self, masses: np.ndarray, graphs: np.ndarray) -> list[str]:
        """Return the SMILES of all that has one of these masses and one of these `graph_hashes`."""
        tiers = [*map(self._database, self.files), Database(self._library_structures, 0, self.resources)]
        return [text for tier in tiers for text in tier.shaped_like(masses, graphs).smiles]

    def smiles_near(
        self, mass: float, ppm: float, hidden_key: str | None, withheld: pd.DataFrame | None = None
    ) -> list[str]:
        """Return stereo-free SMILES. Only what might be a hidden or ``withheld`` structure is keyed."""
        reach = ppm + 1e6 * _SAME_KEY_WITHIN / max(mass, 1)
        hidden = _near(self.library.structures, mass, reach)
        hidden = hidden[hidden.key.to_numpy() == hidden_key]
        if withheld is not None and len(withheld):
            hidden = pd.concat([hidden, _near(withheld, mass, reach)])
        own = _near(self._library_structures, mass, ppm)
        texts = set(own.smiles[~own.key.isin(hidden.key)])
        for file, written in self._written_near(mass, ppm).items():
            spelt = set(self._database(file).rows_of(hidden).smiles) if len(hidden) else set()
            texts.update(flattened(text) for text in written if text not in spelt)
        return sorted(texts - {""})

    def _written_near(self, mass: float, ppm: float) -> dict[str, list[str]]:
        low, high = np.array([mass * (1 - ppm * 1e-6)]), np.array([mass * (1 + ppm * 1e-6)])
        chosen = self._shortlists(low, high)
        return {
            file: chosen[file][0] if file in chosen else list(self._database(file).within(low, high).smiles)
            for file in self.files
        }

    def _shortlists(self, low: np.ndarray, high: np.ndarray) -> dict[str, list[list[str]]]:
        """Return, for each file with the shortlist's prior, the SMILES that each window keeps."""
        if not (self.lowest_priors and (files := self.shortlisted_files)):
            return {}
        databases, windows = list(map(self._database, files)), []
        with progress("Shortlisting", len(low)) if len(low) > 1 else nullcontext(lambda _: None) as advance:
            for lightest, heaviest in zip(low, high, strict=True):
                windows.append(_shortlist(databases, lightest, heaviest, self.settings))
                advance(1)
        return {file: [window[i] for window in windows] for i, file in enumerate(files)}

    def _rows_in(self, structures: pd.DataFrame) -> Callable[[str], pd.DataFrame]:
        """Return a function that gives a file's rows of these structures, on a shortlist or not."""
        return cache(lambda file: self._database(file).rows_of(structures, protons=0))

    def _priors(
        self, structures: pd.DataFrame, rows_in: Callable[[str], pd.DataFrame]
    ) -> dict[str, pd.Series]:
        columns = {}
        for name, lowest in self.lowest_priors.items():
            rows = pd.concat([rows_in(file)[["key", prior_column(name)]] for file in self._holding(name)])
            highest = rows.groupby("key")[prior_column(name)].max()
            columns[prior_column(name)] = structures.key.map(highest).astype(float).fillna(lowest)
        return columns

    @property
    def _library_structures(self) -> pd.DataFrame:
        structures = self.library.readable_structures
        return structures if LIBRARY in self.settings.all_tiers else structures[:0]

    @cached_property
    def _library_spellings(self) -> pd.DataFrame:
        return self.library.written()[["written", "key"]]

    def _holding(self, prior: str) -> dict[str, Database]:
        return {file: self._database(file) for file in self.files if self._database(file).has(prior)}

    def _database(self, file: str) -> Database:
        if file not in self._databases:
            self._databases[file] = open_database(file, self.resources, self.settings.priors)
        return self._databases[file]

    def _in(self, file: str, low: np.ndarray, high: np.ndarray) -> pd.Series:
        database = self._database(file)
        margin = STATED_WITHIN if isinstance(database, LargeDatabase) else 1e-4
        return database.within(low - margin, high + margin).smiles

    def _keyed(self, file: str, written: Iterable[str]) -> tuple[pd.DataFrame, int]:
        database = self._database(file)
        identities = database.keyed(written)
        keyless = identities.key == ""
        return with_readable_forms(identities[~keyless]), database.unreadable + int(keyless.sum())


def _shortlist(databases: Sequence[Database], low: float, high: float, pool: PoolSettings) -> list[list[str]]:
    """Return each database's SMILES that are among the best. Stereoisomers take one place together."""
    settings, column = pool.shortlist, prior_column(str(pool.shortlist.by))
    bounds = np.array([low - STATED_WITHIN]), np.array([high + STATED_WITHIN])
    windows = [database.within(*bounds) for database in databases]
    source = np.repeat(np.arange(len(windows)), list(map(len, windows)))
    smiles, stated, prior = (
        np.concatenate([rows[name].to_numpy() for rows in windows]) for name in ("smiles", "mass", column)
    )
    lowest = np.nanmin([database.lowest(str(settings.by)) for database in databases])
    prior = np.where(np.isnan(prior), lowest, prior)
    # By the graph, so that neither a spelling nor a number of stereoisomers gives a better chance.
    tickets = lottery(graph_hashes(smiles), pool.seed, "shortlist")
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


def _near(table: pd.DataFrame, mass: float, ppm: float) -> Any:
    masses = table.mass.to_numpy()
    return table[(masses >= mass * (1 - ppm * 1e-6)) & (masses <= mass * (1 + ppm * 1e-6))]


def _less(tables: Iterable[pd.DataFrame], hidden: pd.Index) -> Iterator[pd.DataFrame]:
    return (table.loc[~table.index.isin(hidden), ["smiles", "mass"]] for table in tables)
