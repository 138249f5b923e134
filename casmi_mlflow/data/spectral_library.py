"""A library, cleaned and keyed once: a table of spectra in memory, and their peaks on disk."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import pandas as pd

from casmi_mlflow.chem.fingerprints import WORDS
from casmi_mlflow.chem.key_cache import TAG
from casmi_mlflow.chem.keys import flattened
from casmi_mlflow.data.indexing import PEAK_BYTES, PEAKS, build_index
from casmi_mlflow.data.spectra import ABOVE_PRECURSOR, Peaks
from casmi_mlflow.runtime.cache import Resources, cached_folder
from casmi_mlflow.runtime.digests import digest
from casmi_mlflow.runtime.files import existing_file, read_json
from casmi_mlflow.runtime.messages import CasmiError

#: Raise this when files come to be read differently, so that they are indexed afresh.
FORMAT = 4


@dataclass(frozen=True)
class Library:
    """``spectra`` is sorted by key and content, so nothing downstream can depend on the files' row order.

    Its ``row`` is the record's number in the files, and ``structure`` a position in ``structures``.
    """

    paths: tuple[Path, ...]
    folder: Path
    spectra: pd.DataFrame
    structures: pd.DataFrame
    rows: int
    dropped: dict[str, int]
    #: For a part of a library, the positions of its structures in the whole.
    kept_structures: np.ndarray | None = None
    #: The files whose molecules decide. They are the last of ``paths``, so their records are the last too.
    targets: tuple[Path, ...] = ()
    first_target_row: int = 0

    @classmethod
    def empty(cls) -> "Library":
        """Make a library of nothing, for methods that need no training."""
        spectra = pd.DataFrame(columns=["structure", "hash", "multimer", "polarity"], dtype=int)
        structures = pd.DataFrame(columns=["key", "smiles", "formula"]).assign(mass=np.zeros(0))
        return cls((), Path("none"), spectra, structures, 0, {})

    @cached_property
    def digest(self) -> str:
        is_whole = self.kept_structures is None
        return self.folder.name if is_whole else digest(self.folder.name, self.spectra.row.to_numpy())

    @property
    def target_spectra(self) -> pd.DataFrame:
        return self.spectra[self.spectra.row >= self.first_target_row]

    @cached_property
    def fingerprints(self) -> np.ndarray:
        every = np.load(self.folder / "fingerprints.npy") if self.paths else np.zeros((0, WORDS), np.uint64)
        return every if self.kept_structures is None else every[self.kept_structures]

    @cached_property
    def readable_structures(self) -> pd.DataFrame:
        """Scorers get these for ``structures``. The purge goes by the working forms themselves."""
        if not self.paths or not (is_broken := ~self.fingerprints.any(axis=1)).any():
            return self.structures
        written = self.written().drop_duplicates("key").set_index("key").written
        as_drawn = self.structures.key[is_broken].map(written).map(flattened)
        return self.structures.assign(smiles=self.structures.smiles.mask(is_broken, as_drawn))

    def written(self) -> pd.DataFrame:
        """Return each distinct SMILES as written with its shipped key, metric key and row count."""
        if not self.paths:
            return pd.DataFrame(columns=["written", "key"])
        table = pd.read_parquet(self.folder / "written.parquet")
        return table if self.kept_structures is None else table[table.key.isin(self.structures.key)]

    def names(self) -> pd.Series:
        """Return the names that the files give to structures, by key. No scorer sees them."""
        if not self.paths:
            return pd.Series(dtype=object)
        return pd.read_parquet(self.folder / "names.parquet")["name"]

    def only(self, rows: np.ndarray) -> "Library":
        """Keep only these records of a whole library. The part knows nothing of other structures."""
        spectra = self.spectra[self.spectra.row.isin(rows)].reset_index(drop=True)
        kept, structure = np.unique(spectra.structure, return_inverse=True)
        structures = self.structures.iloc[kept].reset_index(drop=True)
        return replace(
            self, spectra=spectra.assign(structure=structure), structures=structures, kept_structures=kept
        )

    def peaks(self, positions: np.ndarray) -> Peaks:
        """Return the peak lists at these positions of ``spectra``, with a base peak of 1."""
        sizes = self.spectra["size"].to_numpy()[positions]
        offsets = np.concatenate([[0], np.cumsum(sizes, dtype=np.int64)])
        pairs = np.empty((offsets[-1], 2))
        view = pairs.reshape(-1).view(np.uint8).data
        ends = (offsets * PEAK_BYTES).tolist()
        # Plain reads, since a memory map would keep every page it touched resident.
        with (self.folder / PEAKS).open("rb", buffering=0) as file:
            for i, start in enumerate(self.spectra.start.to_numpy()[positions].tolist()):
                file.seek(start * PEAK_BYTES)
                if file.readinto(view[ends[i] : ends[i + 1]]) != ends[i + 1] - ends[i]:
                    raise CasmiError(
                        f"The cache entry {self.folder} was damaged while in use. Run the command again to "
                        "rebuild it."
                    )
        return Peaks(pairs[:, 0].copy(), pairs[:, 1].copy(), offsets)

    def cut_peaks(self, positions: np.ndarray | pd.Index) -> Peaks:
        """Return them cut at the precursor, as a query's are."""
        limits = self.spectra.precursor_mz.to_numpy()[positions] + ABOVE_PRECURSOR
        return self.peaks(np.asarray(positions)).below(limits)


def open_library(
    files: Sequence[str | Path],
    infer_adduct_ppm: float,
    resources: Resources,
    desalted: Collection[Path] = (),
    targets: int = 0,
) -> Library:
    """In the ``desalted`` files, a record stands for its largest fragment if its precursor fits that.

    ``targets`` is the number of files, at the end, whose molecules decide.
    """
    given = [Path(file).expanduser() for file in files]
    paths = tuple(path if path.is_dir() else existing_file(path, "library") for path in given)
    # The name counts, because a file with no library column is named after itself.
    contents = [(path.name, resources.content_digest(path)) for path in paths]
    marks = [path in desalted for path in paths]
    name = digest(FORMAT, TAG, contents, infer_adduct_ppm, marks, *filter(None, [targets]))
    folder = resources.cache_dir / "libraries" / name
    cached_folder(folder, partial(build_index, paths, marks, infer_adduct_ppm, resources), resumes=True)
    counts = read_json(folder / "counts.json")
    spectra, structures = (pd.read_parquet(folder / f"{name}.parquet") for name in ("spectra", "structures"))
    library = Library(paths, folder, spectra, structures, counts["rows"], counts["dropped"])
    if not targets:
        return library
    return replace(library, targets=paths[-targets:], first_target_row=sum(counts["file_rows"][:-targets]))
