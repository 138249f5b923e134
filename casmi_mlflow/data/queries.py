"""Queries from a file: the competition's test.parquet, or an MGF or MSP."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from casmi_mlflow.chem.adducts import UNKNOWN, parse_adduct
from casmi_mlflow.data.indexing import ABOVE_PRECURSOR, clean_peaks
from casmi_mlflow.data.readers.libraries import read_test_file, text_records
from casmi_mlflow.data.readers.opening import PARQUET, extension
from casmi_mlflow.data.readers.records import library_row
from casmi_mlflow.data.readers.values import parse_polarity
from casmi_mlflow.data.spectra import Peaks
from casmi_mlflow.runtime.errors import CasmiError

_WHAT = "test file"
_COLUMNS = [
    "molecule_id", "normalized_smiles", "precursor_mz", "adduct", "ionization_mode", "instrument_type",
    "collision_energy_ev", "ms2_mzs", "ms2_normalized_intensities",
]  # fmt: skip


def read_queries(path: Path) -> tuple[pd.DataFrame, Peaks]:
    """A row per spectrum, as `Split.query_spectra` gives them, with the ``neutral_mass`` that it implies.

    ``smiles`` is the file's structure, or None. Records with one name or title are one molecule.
    """
    rows = _rows(path).reindex(columns=_COLUMNS).astype(object)
    rows = rows.where(rows.notna(), None)
    lists = (
        pa.array(rows[name], pa.list_(pa.float64())) for name in ("ms2_mzs", "ms2_normalized_intensities")
    )
    peaks, _ = clean_peaks(*lists)
    spectra = []
    for number, row in enumerate(rows.itertuples(), 1):
        adduct = parse_adduct(row.adduct or "", parse_polarity(row.ionization_mode or ""))
        if not row.molecule_id or adduct is None or not row.precursor_mz:
            raise CasmiError(
                f"The {_WHAT} {path}: spectrum {number} needs a name, a precursor and an adduct."
            )
        energies = [] if row.collision_energy_ev is None else row.collision_energy_ev
        spectra.append(
            {
                "molecule_id": row.molecule_id,
                "smiles": row.normalized_smiles,
                "precursor_mz": row.precursor_mz,
                "adduct": adduct.name,
                "polarity": np.sign(adduct.charge),
                "neutral_mass": adduct.neutral_mass(row.precursor_mz),
                "energies_ev": ",".join(f"{energy:g}" for energy in energies if np.isfinite(energy)),
                "instrument": row.instrument_type or UNKNOWN,
            }
        )
    table = pd.DataFrame(spectra)
    return table, peaks.below(table.precursor_mz.to_numpy() + ABOVE_PRECURSOR)


def _rows(path: Path) -> pd.DataFrame:
    kind = extension(path, _WHAT)
    if kind in PARQUET:
        return read_test_file(path)
    records = text_records(path, kind)
    rows = [
        library_row(record) | {"molecule_id": record.first("compound_name", "title")} for record in records
    ]
    if not rows:
        raise CasmiError(f"The {_WHAT} {path} holds no spectra. Check that its extension matches its format.")
    return pd.DataFrame(rows)
