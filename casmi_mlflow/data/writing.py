"""Spectra and tables for other programs: parquet in the competition's columns, or MGF and CSV."""

import io
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from casmi_mlflow.chem.adducts import parse_adduct
from casmi_mlflow.data.spectra import Peaks, energy_text
from casmi_mlflow.runtime.files import replacing

Format = Literal["parquet", "mgf"]
#: The columns that each MGF field is filled from. Programs differ in where they look for the id.
_MGF_FIELDS = {
    "TITLE": "molecule_id",
    "FEATURE_ID": "molecule_id",
    "MOLECULE_ID": "molecule_id",
    "SPECTRUM_ID": "spectrum_id",
    "PEPMASS": "precursor_mz",
    "CHARGE": "charge",
    "MSLEVEL": "level",
    "ADDUCT": "adduct",
    "IONMODE": "ionization_mode",
    "COLLISION_ENERGY": "energies",
    "INSTRUMENT_TYPE": "instrument_type",
    "SMILES": "normalized_smiles",
    "FORMULA": "molecular_formula",
    "LIBRARY": "ingest_lib",
}


def spectra_path(folder: Path, name: str, kind: Format) -> Path:
    return folder / f"{name}.{kind}"


def table_path(folder: Path, name: str, kind: Format) -> Path:
    return folder / f"{name}.{'csv' if kind == 'mgf' else kind}"


def spectrum_columns(spectra: pd.DataFrame, peaks: Peaks) -> dict[str, Any]:
    """``spectra`` has ``adduct``, ``positive``, ``instrument``, ``precursor_mz`` and ``energies_ev``."""
    written = list(map(energy_text, spectra.energies_ev))
    return {
        **peaks.columns(),
        "base_peak_intensity": pa.nulls(len(spectra), pa.float64()),
        "adduct": spectra.adduct.tolist(),
        "ionization_mode": np.where(spectra.positive, "positive", "negative"),
        "instrument_type": spectra.instrument.tolist(),
        "precursor_mz": spectra.precursor_mz.to_numpy(),
        "collision_energy_orig": written,
        "collision_energy_ev": pa.array(spectra.energies_ev.tolist(), pa.list_(pa.float64())),
        "collision_energy_orig_units": ["eV" if text else "unknown" for text in written],
    }


def query_table(ids: pd.Series, spectra: pd.DataFrame, peaks: Peaks) -> pa.Table:
    """Lay queries out as the competition's test.parquet."""
    own = "s" + ids.str[1:] + "_" + ids.groupby(ids).cumcount().astype(str)
    columns = spectrum_columns(spectra, peaks)
    return pa.table({"molecule_id": ids.tolist(), "spectrum_id": own.tolist(), **columns})


def write_tables(path: Path, tables: Iterable[pa.Table | pd.DataFrame]) -> None:
    """Write one file of all their rows, in the format that its suffix names."""
    with table_writer(path) as write:
        for table in tables:
            write(table)


@contextmanager
def table_writer(path: Path) -> Iterator[Callable[[pa.Table | pd.DataFrame], None]]:
    """Yield a function that adds rows. The file appears once it is whole."""
    with replacing(path) as scratch, ExitStack() as stack:
        opened: list[Any] = []

        def write(rows: pa.Table | pd.DataFrame) -> None:
            if isinstance(rows, pd.DataFrame):
                rows = pa.Table.from_pandas(rows, preserve_index=False).replace_schema_metadata()
            if not opened:
                opened.append(stack.enter_context(_WRITERS[path.suffix](scratch, rows.schema)))
            opened[0].write_table(rows)

        yield write


class _MgfWriter(io.TextIOWrapper):
    def __init__(self, path: Path, _schema: pa.Schema) -> None:
        super().__init__(path.open("wb"), encoding="utf-8", newline="\n")

    def write_table(self, table: pa.Table) -> None:
        for batch in table.to_batches(1000):
            self.writelines(map(_mgf_record, batch.to_pylist()))


def _mgf_record(row: dict[str, Any]) -> str:
    adduct = parse_adduct(row["adduct"] or "")
    charge = adduct and f"{abs(adduct.charge)}{adduct.name[-1]}"
    energies = energy_text(row["collision_energy_ev"]).replace(",", "/")
    row |= {"charge": charge, "level": 2, "energies": energies and f"{energies} eV"}
    filled = {name: str(row[column]) for name, column in _MGF_FIELDS.items() if row.get(column)}
    fields = (f"{name}={' '.join(text.split())}" for name, text in filled.items())
    peaks = map("{} {}".format, row["ms2_mzs"], row["ms2_normalized_intensities"])
    return "\n".join(["BEGIN IONS", *fields, *peaks, "END IONS", "", ""])


class _CsvWriter(io.TextIOWrapper):
    """pyarrow's own puts quotes round every text, which simple programs trip over."""

    def __init__(self, path: Path, schema: pa.Schema) -> None:
        super().__init__(path.open("wb"), encoding="utf-8", newline="")
        self.write(",".join(schema.names) + "\n")

    def write_table(self, table: pa.Table) -> None:
        table.to_pandas().to_csv(self, header=False, index=False, lineterminator="\n")


def _parquet_writer(path: Path, schema: pa.Schema) -> pq.ParquetWriter:
    texts = [column.name for column in schema if pa.types.is_string(column.type)]
    return pq.ParquetWriter(path, schema, use_dictionary=texts)


_WRITERS: dict[str, Callable[[Path, pa.Schema], Any]] = {
    ".parquet": _parquet_writer,
    ".mgf": _MgfWriter,
    ".csv": _CsvWriter,
}
