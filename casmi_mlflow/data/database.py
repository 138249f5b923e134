"""A file of structures. Keying all of it would take hours, so it is searched by mass first."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from casmi_mlflow.chem.graph_hashes import graph_hashes
from casmi_mlflow.chem.key_cache import TAG, flat_forms, identify_all
from casmi_mlflow.chem.keys import working_mass
from casmi_mlflow.data.pool_index import ABOUT, GROUP_ROWS, STORE, build_store
from casmi_mlflow.data.readers.structures import (
    has_more_records,
    is_pubchem,
    joined_files,
    priors_in,
    read_pool,
)
from casmi_mlflow.data.readers.values import prior_column
from casmi_mlflow.data.spectra import spans
from casmi_mlflow.runtime.cache import Resources, cached_folder
from casmi_mlflow.runtime.digests import digest
from casmi_mlflow.runtime.files import existing_file, read_json
from casmi_mlflow.runtime.messages import CasmiError, progress, say

FORMAT = 4
#: A file with more records than this stays on disk.
LARGE = 1_000_000
_MOST_ROWS = 5_000_000  # that are keyed without a shortlist
_PROTON = 1.007276
_SAME_MASS = 0.002


def open_database(file: str | Path, resources: Resources, priors: Sequence[str] = ()) -> "Database":
    """Open a file of structures with those of ``priors`` that it has, indexing it the first time."""
    path = existing_file(file, "pool file")
    priors = sorted(priors_in(path, priors))

    def build(folder: Path) -> None:
        say(f"Reading {path.name} (once; the index is cached)")
        if has_more_records(path, LARGE):
            return build_store(path, priors, folder, resources.compute)
        table = read_pool(path, priors)
        texts = table.smiles.tolist()
        masses = resources.remembered(f"masses-{TAG}", working_mass, texts, "Weighing structures", chunk=5000)
        table["mass"] = np.array(masses, float)
        if table.mass.isna().all():
            raise CasmiError(f"No structure in {path} can be read as SMILES; the first is {texts[0][:60]!r}.")
        table["pathway"] = table.pathway.str.replace("/", "-")
        table.to_parquet(folder / STORE)

    name = digest(pool_file_digest(path, priors, resources), priors, LARGE)
    folder = cached_folder(resources.cache_dir / "databases" / f"{name}-{FORMAT}-{TAG}", build, resumes=True)
    if (folder / ABOUT).exists():
        about, columns = read_json(folder / ABOUT), pq.read_schema(folder / STORE).empty_table().to_pandas()
        return LargeDatabase(columns, about["unreadable"], resources, folder / STORE, about)
    table = pd.read_parquet(folder / STORE)
    return Database(table[table.mass.notna()], int(table.mass.isna().sum()), resources)


def pool_file_digest(path: Path, priors: Sequence[str], resources: Resources) -> str:
    """Digest a pool file together with the files that are joined to it."""
    beside = joined_files(path, priors).values() if is_pubchem(path) else ()
    return digest([resources.content_digest(file) for file in (path, *beside)])


@dataclass(frozen=True)
class Database:
    """``table`` has ``smiles`` as written, classes, labels, priors, and the working form's ``mass``."""

    table: pd.DataFrame
    unreadable: int
    resources: Resources

    def within(self, low: np.ndarray, high: np.ndarray) -> pd.DataFrame:
        """Return the rows whose mass lies in any of the windows."""
        order, masses = self._by_mass
        starts = np.searchsorted(masses, low)
        sizes = np.maximum(np.searchsorted(masses, high, "right") - starts, 0)
        return self.table.take(np.unique(order[spans(starts, sizes)[0]]))

    @cached_property
    def _by_mass(self) -> tuple[np.ndarray, np.ndarray]:
        """A proposer asks for dozens of windows a query, and must not scan the table for each."""
        masses = self.table.mass.to_numpy()
        return (order := np.argsort(masses)), masses[order]

    def chunks(self) -> Iterator[pd.DataFrame]:
        """Yield every row. Its index is the same wherever it comes up."""
        yield self.table

    def keyed(self, smiles: Iterable[str]) -> pd.DataFrame:
        """Identify some of this file's spellings."""
        return identify_all(smiles, self.resources)

    def rows_of(self, structures: pd.DataFrame, protons: int = 2) -> pd.DataFrame:
        """Return the rows that spell one of these structures, with its ``key``.

        A key ignores protonation, so a row may differ from its structure by some ``protons``.
        """
        shifts = _PROTON * np.arange(-protons, protons + 1)
        masses = np.add.outer(structures.mass.to_numpy(float), shifts).ravel()
        alike = self.shaped_like(masses, graph_hashes(structures.smiles))
        keyed = alike.assign(key=self.keyed(alike.smiles).key[alike.smiles].to_numpy())
        return keyed[keyed.key.isin(structures.key)]

    def shaped_like(self, masses: np.ndarray, graphs: np.ndarray) -> pd.DataFrame:
        """Return the rows that have one of these masses and one of these `graph_hashes`."""
        near = self.within(masses - _SAME_MASS, masses + _SAME_MASS)
        return near[np.isin(graph_hashes(near.smiles), graphs)]

    def has(self, prior: str) -> bool:
        return prior_column(prior) in self.table

    def lowest(self, prior: str) -> float:
        return float(self.table[prior_column(prior)].min())

    def lookup(self, structures: pd.DataFrame) -> pd.DataFrame:
        """Find the ``pathway`` and ``superclass`` of those structures that are members, indexed by key."""
        members = self.rows_of(structures)
        # Descending, so that a labelled row wins over an empty one whatever their order in the file.
        members = members.sort_values(["superclass", "pathway"], ascending=False).drop_duplicates("key")
        return members.set_index("key")[["pathway", "superclass"]]

    def class_shares(self) -> dict[str, float]:
        labelled = self.table[self.table.superclass != ""]
        shares = (labelled.pathway + "/" + labelled.superclass).value_counts(normalize=True)
        return {name: float(share) for name, share in shares.sort_index().items()}


@dataclass(frozen=True)
class LargeDatabase(Database):
    """Its rows are in the store at ``path``, in order of mass, and ``table`` has only their columns."""

    path: Path
    about: dict[str, Any]

    def within(self, low: np.ndarray, high: np.ndarray) -> pd.DataFrame:
        groups = self._groups(low, high)
        may_be_many = len(low) > 1 and len(groups) * GROUP_ROWS > _MOST_ROWS
        if may_be_many and self._count(groups, low, high) > _MOST_ROWS:
            raise CasmiError(
                f"The mass windows hold over {_MOST_ROWS:,} structures of the pool, which would take many "
                "hours to key. Keep the best of each window: pool.priors=[COLUMN] pool.shortlist.by=COLUMN."
            )
        return self._rows(groups, low, high)

    def chunks(self) -> Iterator[pd.DataFrame]:
        everything, groups = (np.array([-np.inf]), np.array([np.inf])), np.arange(len(self.about["bounds"]))
        return (self._rows(groups[start : start + 50], *everything) for start in range(0, len(groups), 50))

    def keyed(self, smiles: Iterable[str]) -> pd.DataFrame:
        """Such a file lists many stereoisomers of one structure, which are keyed as one."""
        written = sorted(set(smiles))
        flat = flat_forms(written, self.resources)
        return identify_all(flat, self.resources).loc[flat].set_axis(pd.Index(written, dtype=object))

    def shaped_like(self, masses: np.ndarray, graphs: np.ndarray) -> pd.DataFrame:
        low, high = np.unique(masses) - _SAME_MASS, np.unique(masses) + _SAME_MASS
        return self._rows(self._groups(low, high), low, high, pd.Index(np.unique(graphs)))

    def lowest(self, prior: str) -> float:
        return self.about["lowest"].get(prior, math.nan)

    def class_shares(self) -> dict[str, float]:
        counts = self.about["classes"]
        return {name: counts[name] / sum(counts.values()) for name in sorted(counts)}

    def __getstate__(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in fields(self)}

    @cached_property
    def _metadata(self) -> pq.FileMetaData:
        return pq.read_metadata(self.path)

    @cached_property
    def _bounds(self) -> np.ndarray:
        return np.array(self.about["bounds"]).T.copy()

    def _groups(self, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        first, last = self._bounds
        begun, ended = np.searchsorted(np.sort(low), last, "right"), np.searchsorted(np.sort(high), first)
        return np.flatnonzero(begun > ended)

    def _count(self, groups: np.ndarray, low: np.ndarray, high: np.ndarray) -> int:
        with pq.ParquetFile(self.path, metadata=self._metadata) as file:
            masses = (file.read_row_group(group, ["mass"])["mass"].to_numpy() for group in groups)
            return sum(in_windows(mass, low, high).sum() for mass in masses)

    def _rows(
        self, groups: np.ndarray, low: np.ndarray, high: np.ndarray, graphs: pd.Index | None = None
    ) -> pd.DataFrame:
        tables, numbers = [], []
        is_long = len(groups) > 1000
        shown = progress("Searching the pool", len(groups)) if is_long else nullcontext(lambda _: None)
        with pq.ParquetFile(self.path, metadata=self._metadata) as file, shown as advance:
            for group in groups:
                table = file.read_row_group(group, use_threads=False)
                rows = np.flatnonzero(in_windows(table["mass"].to_numpy(), low, high))
                if graphs is not None:
                    rows = rows[graphs.get_indexer(graph_hashes(table["smiles"].take(rows))) >= 0]
                tables.append(table.take(rows))
                numbers.append(group * GROUP_ROWS + rows)
                advance(1)
        if not tables:
            return self.table
        return pa.concat_tables(tables).to_pandas().set_axis(np.concatenate(numbers))


def in_windows(masses: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    return np.searchsorted(np.sort(low), masses, "right") > np.searchsorted(np.sort(high), masses, "left")
