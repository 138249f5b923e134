"""Spectral libraries in any format, as batches in the columns of the competition's train.parquet."""

from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path, PurePath

import numpy as np
import pyarrow as pa

from casmi_mlflow.data.readers import SMILES
from casmi_mlflow.data.readers.json_files import json_records
from casmi_mlflow.data.readers.massbank import is_massbank, massbank_records
from casmi_mlflow.data.readers.massspecgym import table_records
from casmi_mlflow.data.readers.opening import PARQUET, extension, open_parquet, plain_name
from casmi_mlflow.data.readers.peak_lists import mgf_records, msp_records, sirius_records
from casmi_mlflow.data.readers.records import Record, library_row, with_needed_fields
from casmi_mlflow.data.readers.tables import parquet_names
from casmi_mlflow.runtime.messages import CasmiError

_TEXT, _NUMBER, _NUMBERS = pa.string(), pa.float64(), pa.list_(pa.float64())
SCHEMA = pa.schema(
    {
        "ingest_lib": _TEXT,
        "normalized_smiles": _TEXT,
        "inchikey": _TEXT,
        "inchikey14": _TEXT,
        "molecular_formula": _TEXT,
        "ionization_mode": _TEXT,
        "instrument_type": _TEXT,
        "adduct": _TEXT,
        "adduct_orig": _TEXT,
        "precursor_mz": _NUMBER,
        "precursor_error_ppm": _NUMBER,
        "ms2_mzs": _NUMBERS,
        "ms2_normalized_intensities": _NUMBERS,
        "num_peaks": pa.int64(),
        "base_peak_intensity": _NUMBER,
        "collision_energy_ev": _NUMBERS,
        "collision_energy_orig": _TEXT,
        "collision_energy_orig_units": _TEXT,
    }
)
#: What the readers yield: those columns, the compound's name, and any reason that the file gives to drop it.
READ_SCHEMA = SCHEMA.append(pa.field("name", _TEXT)).append(pa.field("unusable", _TEXT))
BATCH_ROWS = 8192

_TEXT_FORMATS = {
    ".mgf": mgf_records,
    ".msp": msp_records,
    ".mat": msp_records,
    ".library": msp_records,
    ".ms": sirius_records,
    ".json": json_records,
    ".jsonl": json_records,
    ".tsv": table_records,
    ".csv": table_records,
}
_RAW_DATA = (".mzml", ".mzxml", ".raw", ".wiff")
_READ = (
    f"Spectra are read from {', '.join(['.parquet', *_TEXT_FORMATS])}, and from MassBank's records as a .txt "
    "file, a folder or its zip."
)
_ALIASES = {"normalized_smiles": SMILES, "name": ("compound_name", "name")}
_SPECTRUM = ("adduct", "precursor_mz", "ms2_mzs", "ms2_normalized_intensities")


def library_batches(path: Path, skip: int = 0) -> Iterator[pa.RecordBatch]:
    """Yield a row in `READ_SCHEMA` for every record but the first ``skip``, in file order."""
    if is_massbank(path):
        name = PurePath(path.name)
        batches = _record_batches(islice(massbank_records(path), skip, None))
    elif (name := plain_name(path, "library")).suffix.lower() in PARQUET:
        stored = READ_SCHEMA.remove(READ_SCHEMA.get_field_index("unusable"))
        batches = (
            batch.append_column(READ_SCHEMA.field("unusable"), pa.nulls(len(batch), _TEXT))
            for batch in parquet_batches(path, "library", stored, ("normalized_smiles", *_SPECTRUM), skip)
        )
    else:
        records = with_needed_fields(text_records(path, name.suffix.lower()), path, labelled=True)
        batches = _record_batches(islice(records, skip, None))
    rows = skip
    for batch in batches:
        rows += len(batch)
        if batch["ingest_lib"].null_count == len(batch):
            batch = batch.set_column(0, SCHEMA.field(0), pa.repeat(name.stem, len(batch)))
        yield batch
    if not rows:
        raise CasmiError(f"The library {path} holds no spectra. {_hint(path)}")


def _hint(path: Path) -> str:
    if is_massbank(path):
        return f"It was read as MassBank records, and other text is a format that is not read. {_READ}"
    return "Check that it is UTF-8 text, and that its extension matches its format."


def library_size(path: Path) -> int | None:
    """Return the number of records, where the file states it."""
    if is_massbank(path) or extension(path, "library") not in PARQUET:
        return None
    with open_parquet(path, "library") as file:
        return file.metadata.num_rows


def parquet_batches(
    path: Path, what: str, schema: pa.Schema, required: Sequence[str], skip: int = 0
) -> Iterator[pa.RecordBatch]:
    columns = {name: _ALIASES.get(name, (name,)) for name in schema.names}
    with open_parquet(path, what) as file:
        names = parquet_names(file, path, what, columns, required)
        for group in range(file.num_row_groups):
            if skip >= (rows := file.metadata.row_group(group).num_rows):
                skip -= rows
                continue
            for whole in file.iter_batches(BATCH_ROWS, [group], list(names.values())):
                batch, skip = whole.slice(skip), max(skip - len(whole), 0)
                if not len(batch):
                    continue
                found = {ours: batch[name] for ours, name in names.items()}
                absent = pa.nulls(len(batch))
                arrays = [_cast(found.get(field.name, absent), field, path, what) for field in schema]
                yield pa.RecordBatch.from_arrays(arrays, schema=schema)


def _cast(array: pa.Array, field: pa.Field, path: Path, what: str) -> pa.Array:
    if array.null_count == len(array):  # pandas gives an empty column whatever type it likes
        return pa.nulls(len(array), field.type)
    scalar = pa.types.is_floating(array.type) or pa.types.is_integer(array.type)
    if field.name == "collision_energy_ev" and scalar:
        offsets = np.arange(len(array) + 1, dtype=np.int32)
        array = pa.ListArray.from_arrays(offsets, array, mask=array.is_null(nan_is_null=True))
    try:
        return array.cast(field.type)
    except pa.ArrowException as error:
        raise CasmiError(
            f"The {what} {path} has {array.type} in column {field.name}, which cannot be read as "
            f"{field.type} ({error}). Store it as {field.type}."
        ) from error


def text_records(path: Path, kind: str) -> Iterator[Record]:
    if kind in _RAW_DATA:
        raise CasmiError(
            f"{path} is raw data, a format that is not read. Find its features with MZmine, MS-DIAL or "
            "OpenMS, and export their spectra as an .mgf file. For every scan as it is, run: msconvert FILE "
            "--mgf"
        )
    if kind not in _TEXT_FORMATS:
        raise CasmiError(f"{path} has an unknown extension: it is of a format that is not read. {_READ}")
    return _TEXT_FORMATS[kind](path)


def _record_batches(records: Iterator[Record]) -> Iterator[pa.RecordBatch]:
    rows = map(library_row, records)
    while batch := list(islice(rows, BATCH_ROWS)):
        yield pa.RecordBatch.from_pylist(batch, READ_SCHEMA)
