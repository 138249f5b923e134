"""Spectra and tables for other programs: parquet, MGF, and CSV files in which text stays text."""

import re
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
_FORMULA = re.compile(r"(?![+-]\d+(\.\d+)?$)(\s*[=+\-@]|[\t\r])")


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
    with replacing(path) as scratch, scratch.open("wb") as file, ExitStack() as stack:
        parquet = None

        def write(rows: pa.Table | pd.DataFrame) -> None:
            nonlocal parquet
            if isinstance(rows, pd.DataFrame):
                rows = pa.Table.from_pandas(rows, preserve_index=False).replace_schema_metadata()
            if path.suffix == ".mgf":
                for batch in rows.to_batches(1000):
                    file.writelines(_mgf_record(row).encode() for row in batch.to_pylist())
            elif path.suffix == ".csv":  # pyarrow's own quotes every text, which simple programs trip over
                rows.to_pandas().to_csv(file, header=not file.tell(), index=False, lineterminator="\n")
            else:
                texts = [column.name for column in rows.schema if pa.types.is_string(column.type)]
                if parquet is None:
                    parquet = stack.enter_context(pq.ParquetWriter(file, rows.schema, use_dictionary=texts))
                parquet.write_table(rows)

        yield write


def _mgf_record(row: dict[str, Any]) -> str:
    adduct = parse_adduct(row["adduct"] or "")
    charge = adduct and f"{abs(adduct.charge)}{adduct.name[-1]}"
    energies = energy_text(row["collision_energy_ev"]).replace(",", "/")
    row |= {"charge": charge, "level": 2, "energies": energies and f"{energies} eV"}
    filled = {name: str(row[column]) for name, column in _MGF_FIELDS.items() if row.get(column)}
    fields = (f"{name}={' '.join(text.split())}" for name, text in filled.items())
    peaks = map("{} {}".format, row["ms2_mzs"], row["ms2_normalized_intensities"])
    return "\n".join(["BEGIN IONS", *fields, *peaks, "END IONS", "", ""])


def write_csv(frame: pd.DataFrame, path: Path) -> None:
    path.write_text(csv_text(frame), encoding="utf-8", newline="")


def csv_text(frame: pd.DataFrame, header: bool = True) -> str:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""

    def inert(value: Any) -> Any:
        return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value

    texts = frame.select_dtypes(exclude=["number", "bool"])
    safe = frame.assign(**{name: texts[name].astype(object).map(inert) for name in texts})
    return exact_csv(safe.rename(columns=inert), header)


def exact_csv(frame: pd.DataFrame, header: bool = True) -> str:
    """Return CSV text with every value as it is, for programs to read."""
    text = frame.to_csv(index=False, header=header, lineterminator="\n")
    if "\r" not in text:
        return text
    return frame.to_csv(index=False, header=header, lineterminator="\r\n")  # only then is it put in quotes


def as_it_was(text: str) -> str:
    """Return the text without the apostrophe that `csv_text` gave it."""
    return text[1:] if text.startswith("'") and _FORMULA.match(text[1:]) else text
