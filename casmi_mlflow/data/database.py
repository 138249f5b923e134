"""A file of structures. Keying all of it would take hours, so it is searched by mass first."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from casmi_mlflow.chem.key_cache import TAG, identify_all
from casmi_mlflow.chem.keys import skeleton, working_mass
from casmi_mlflow.data.readers.structures import read_structures
from casmi_mlflow.runtime.cache_entries import cached_folder
from casmi_mlflow.runtime.errors import CasmiError
from casmi_mlflow.runtime.files import existing_file
from casmi_mlflow.runtime.progress import say
from casmi_mlflow.runtime.resources import Resources

FORMAT = 2
_PROTON = 1.007276
_SAME_MASS = 0.002


@dataclass(frozen=True)
class Database:
    """``table`` has ``smiles`` as written, ``pathway``, ``superclass`` and the working form's ``mass``."""

    table: pd.DataFrame
    unreadable: int
    resources: Resources

    def within(self, low: np.ndarray, high: np.ndarray) -> pd.DataFrame:
        """The rows whose mass lies in any of the windows."""
        return self.table[in_windows(self.table.mass.to_numpy(), low, high)]

    def rows_of(self, structures: pd.DataFrame) -> pd.DataFrame:
        """The rows that spell one of these structures, with its ``key``."""
        # A key ignores protonation, and a permanent cation keeps its extra mass in the working form.
        masses = np.add.outer(structures.mass.to_numpy(float), _PROTON * np.arange(-2, 3)).ravel()
        alike = self.shaped_like(masses, set(self._skeletons(structures.smiles)))
        keyed = alike.assign(key=identify_all(alike.smiles, self.resources).key[alike.smiles].to_numpy())
        return keyed[keyed.key.isin(structures.key)]

    def shaped_like(self, masses: np.ndarray, skeletons: set[str]) -> pd.DataFrame:
        """The rows that have one of these masses and one of these skeletons, with that ``skeleton``."""
        near = self.within(masses - _SAME_MASS, masses + _SAME_MASS)
        near = near.assign(skeleton=np.array(self._skeletons(near.smiles), object))
        return near[near.skeleton.isin(skeletons)]

    def lookup(self, structures: pd.DataFrame) -> pd.DataFrame:
        """``pathway`` and ``superclass`` of those structures that are members, indexed by key."""
        members = self.rows_of(structures)
        # Descending, so that a labelled row wins over an empty one whatever their order in the file.
        members = members.sort_values(["superclass", "pathway"], ascending=False).drop_duplicates("key")
        return members.set_index("key")[["pathway", "superclass"]]

    def class_shares(self) -> dict[str, float]:
        labelled = self.table[self.table.superclass != ""]
        shares = (labelled.pathway + "/" + labelled.superclass).value_counts(normalize=True)
        return {name: float(share) for name, share in shares.sort_index().items()}

    def _skeletons(self, smiles: pd.Series) -> list[str]:
        return self.resources.remembered(
            f"skeletons-{TAG}", skeleton, smiles.tolist(), "Matching structures", 2000
        )


def in_windows(masses: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    return np.searchsorted(np.sort(low), masses, "right") > np.searchsorted(np.sort(high), masses, "left")


def open_database(file: str | Path, resources: Resources) -> Database:
    path = existing_file(file, "pool file")

    def build(folder: Path) -> None:
        say(f"Reading {path.name} (once; the index is cached)")
        table = read_structures(path)
        texts = table.smiles.tolist()
        masses = resources.remembered(f"masses-{TAG}", working_mass, texts, "Weighing structures", chunk=5000)
        table["mass"] = np.array(masses, float)
        if table.mass.isna().all():
            raise CasmiError(f"No structure in {path} can be read as SMILES; the first is {texts[0][:60]!r}.")
        table["pathway"] = table.pathway.str.replace("/", "-")
        table.to_parquet(folder / "structures.parquet")

    folder = resources.cache_dir / "databases" / f"{resources.content_digest(path)}-{FORMAT}-{TAG}"
    table = pd.read_parquet(cached_folder(folder, build) / "structures.parquet")
    return Database(table[table.mass.notna()], int(table.mass.isna().sum()), resources)
