"""Rebuild the data behind `data=example`.

git clone --depth 1 --branch 2025.05.1 https://github.com/MassBank/MassBank-data
python scripts/build_example.py MassBank-data POOL_FILE
"""

import shutil
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import click
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from casmi_mlflow.chem.key_cache import KEYS, identify_all, load_keys, save_keys
from casmi_mlflow.config.composition import configure
from casmi_mlflow.data import example
from casmi_mlflow.data.database import open_database
from casmi_mlflow.data.readers.massbank import massbank_records
from casmi_mlflow.data.readers.records import Record, library_row
from casmi_mlflow.data.readers.structures import read_structures
from casmi_mlflow.data.spectral_library import open_library
from casmi_mlflow.runtime.cache import Resources
from casmi_mlflow.runtime.digests import text_hashes
from casmi_mlflow.runtime.messages import progress, say
from casmi_mlflow.splits.pool import open_pool
from casmi_mlflow.splits.sealed import sealed_split
from casmi_mlflow.splits.split import open_split

OPEN_LICENCES = ("CC0", "CC BY", "CC BY-SA", "dl-de/by-2-0")
SPECTRA_PER_GROUP = 4
PEAKS_PER_SPECTRUM = 64
#: All of the pool is keyed up to this mass, in Da. The heavier structures take hours of CPU time.
KEYED_MASS = 300
_CREDITS = ["ingest_lib", "licence", "authors", "copyright"]
_COLUMNS = [
    "accession", "licence", "ingest_lib", "normalized_smiles", "inchikey14", "ionization_mode",
    "instrument_type", "adduct", "precursor_mz", "collision_energy_ev", "ms2_mzs",
    "ms2_normalized_intensities",
]  # fmt: skip


@click.command()
@click.argument("massbank", type=click.Path(exists=True, path_type=Path))
@click.argument("pool", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option(
    "--out",
    default=example.FOLDER,
    type=click.Path(file_okay=False, path_type=Path),
    help="The folder to write.  [default: the package's]",
)
@click.option(
    "--keys",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="A keys.parquet to start from. It saves most of the time.",
)
def main(massbank: Path, pool: Path, out: Path, keys: Path | None) -> None:
    """Build the example from MassBank's records (a checkout or its zip) and a file of natural products."""
    out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        resources = Resources(Path(scratch, "cache"))
        if keys:
            load_keys(keys, resources)
        spectra = sample_spectra(open_spectra(massbank), resources)
        write_spectra(spectra, Path(scratch, example.SPECTRA.name))
        write_credits(spectra, Path(scratch, "credits.csv"))
        write_pool(pool, Path(scratch, example.POOL.name))
        needed = needed_structures(Path(scratch), resources)
        save_keys(Path(scratch, example.KEYS.name), resources, needed)
        for name in (example.SPECTRA.name, "credits.csv", example.POOL.name, example.KEYS.name):
            shutil.copyfile(Path(scratch, name), out / name)
            say(f"{out / name}: {(out / name).stat().st_size / 1e6:.2f} MB")


@dataclass(frozen=True)
class _Watched(Resources):
    """Notes every structure whose key is asked for."""

    keyed: set[str] = field(default_factory=set)

    def remembered(
        self, name: str, work: Callable[[str], Any], texts: Sequence[str], description: str, chunk: int
    ) -> list[Any]:
        if name == KEYS:
            self.keyed.update(texts)
        return super().remembered(name, work, texts, description, chunk)


def needed_structures(folder: Path, resources: Resources) -> set[str]:
    """Return the light structures, and those that the default split, its sealed set and their pools key."""
    watched, config = _Watched(resources.cache_dir), configure(["data=example"]).config
    pool = config.pool.model_copy(update={"path": str(folder / example.POOL.name)})
    library = open_library([folder / example.SPECTRA.name], config.data.infer_adduct_ppm, watched)
    database = open_database(pool.reference_path, watched)
    split = open_split(library, pool.reference_path, config.split_settings, watched)
    for asked in (split, sealed_split(split, database, config.split_settings)):
        open_pool(asked, pool, watched)
    return watched.keyed | set(database.table.smiles[database.table.mass <= KEYED_MASS])


def open_spectra(massbank: Path) -> pd.DataFrame:
    """The openly licensed MS/MS records that have a structure, an adduct, a precursor and peaks."""
    rows = []
    with progress("Reading MassBank", 0) as advance:
        for record in massbank_records(massbank):
            advance(1)
            if record.first("licence") in OPEN_LICENCES and not record.unusable:
                rows.append(_row(record))
    table = pd.DataFrame(rows).dropna(subset=["normalized_smiles", "adduct", "precursor_mz"])
    return table[table.ms2_mzs.map(len) > 0]


def _row(record: Record) -> dict[str, Any]:
    row = library_row(record)
    mz, intensity = row["ms2_mzs"], row["ms2_normalized_intensities"]
    strongest = np.argsort(-intensity, kind="stable")[:PEAKS_PER_SPECTRUM]
    kept = np.sort(strongest[intensity[strongest] > 0])
    row["ms2_mzs"] = mz[kept].round(4)
    row["ms2_normalized_intensities"] = np.array([float(f"{value:.3g}") for value in intensity[kept]])
    return row | {name: record.first(name) for name in ("accession", "licence", "authors", "copyright")}


def sample_spectra(spectra: pd.DataFrame, resources: Resources) -> pd.DataFrame:
    """A few spectra for each structure, contributor and polarity, drawn by their accessions."""
    keys = identify_all(spectra.normalized_smiles, resources).key
    spectra = spectra.assign(
        key=spectra.normalized_smiles.map(keys), ticket=text_hashes(spectra.accession)
    ).query("key != ''")
    groups = spectra.sort_values("ticket").groupby(["key", "ingest_lib", "ionization_mode"])
    return groups.head(SPECTRA_PER_GROUP).sort_values("accession")


def write_spectra(spectra: pd.DataFrame, path: Path) -> None:
    table = pa.Table.from_pandas(spectra[_COLUMNS], preserve_index=False).replace_schema_metadata()
    pq.write_table(table, path, compression="zstd", compression_level=19, use_dictionary=False)


def write_credits(spectra: pd.DataFrame, path: Path) -> None:
    credits = spectra.groupby(_CREDITS).size().reset_index(name="spectra")
    credits.to_csv(path, index=False, encoding="utf-8", lineterminator="\n")


def write_pool(source: Path, path: Path) -> None:
    """Sorted, which compresses best."""
    pool = read_structures(source).sort_values(["smiles", "pathway", "superclass"])
    # The source's Greek letters are UTF-8 that was read as CP949.
    pool["superclass"] = pool.superclass.str.encode("cp949").str.decode("utf-8")
    pool.to_csv(path, index=False, encoding="utf-8", lineterminator="\n")


if __name__ == "__main__":
    main()
