"""MassSpecGym's TSV: one spectrum a row, with its peaks as two comma-separated lists."""

import re
from collections.abc import Iterator
from pathlib import Path

from casmi_mlflow.data.readers.inchi import INCHI
from casmi_mlflow.data.readers.records import Record
from casmi_mlflow.data.readers.tables import SMILES, has_columns, location, numbers, shown, table_chunks
from casmi_mlflow.data.readers.values import is_missing

_COLUMNS = {
    "smiles": SMILES,
    "inchi": INCHI,
    "mzs": ("mzs", "ms2_mzs"),
    "intensities": ("intensities", "ms2_normalized_intensities"),
    "precursor_mz": ("precursor_mz",),
    "adduct": ("adduct", "precursor_type"),
    "inchikey": ("inchikey",),
    "formula": ("formula", "molecular_formula"),
    "ionmode": ("ionization_mode", "ion_mode"),
    "instrument_type": ("instrument_type",),
    "instrument": ("instrument",),
    "collision_energy": ("collision_energy", "collision_energy_ev", "collision_energy_orig"),
    "ms_level": ("ms_level",),
    "identifier": ("identifier", "molecule_id"),
    "fold": ("fold",),
}
_REQUIRED = ("smiles|inchi", "mzs", "intensities", "precursor_mz")


def has_peaks(path: Path) -> bool:
    return has_columns(path, "test file", {"mzs": _COLUMNS["mzs"]})


def table_records(path: Path, labelled: bool = True) -> Iterator[Record]:
    for chunk in table_chunks(path, "library", _COLUMNS, _REQUIRED if labelled else _REQUIRED[1:], 8192):
        if "collision_energy" in chunk and chunk["precursor_mz"].str.fullmatch(r"\d+,\d+").any():
            # Where precursors have decimal commas, 30,25 is one energy and not two.
            chunk["collision_energy"] = chunk["collision_energy"].replace(
                r"^(\d+),(\d+)$", r"\1.\2", regex=True
            )
        precursors = numbers(chunk["precursor_mz"], path, "library")
        chunk["precursor_mz"] = list(map(str, precursors))
        for line, fields in chunk.to_dict("index").items():
            record = Record(fields)
            try:
                record.mzs, record.intensities = _values(fields["mzs"]), _values(fields["intensities"])
                if len(record.mzs) != len(record.intensities):
                    raise ValueError(f"{len(record.mzs)} against {len(record.intensities)} values")
            except ValueError as error:
                record.fault = (
                    f"{location(path, 'library', line)}: mzs and intensities are not two lists of numbers "
                    f"of one length: {shown(str(error))}."
                )
            yield record


def _values(text: str) -> list[float]:
    return [] if is_missing(text) else [float(word) for word in re.findall(r"[^\s,;\[\]]+", text)]
