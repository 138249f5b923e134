"""What a file like the competition's test.parquet says: its case mix and its peak lists."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from casmi_mlflow.chem.adducts import parse_adduct
from casmi_mlflow.data.indexing import clean_peaks
from casmi_mlflow.data.peak_hash import peak_hashes
from casmi_mlflow.data.readers.libraries import read_test_file
from casmi_mlflow.data.spectra import ABOVE_PRECURSOR, energy_kind
from casmi_mlflow.runtime.files import existing_file
from casmi_mlflow.stats.casemix import OTHER


def open_test_file(file: str | Path) -> pd.DataFrame:
    """``molecule_id``, ``adduct``, ``energies``, and the hash of the peaks up to the precursor."""
    table = read_test_file(existing_file(file, "test file"))
    lists = (
        pa.array(table[name], pa.list_(pa.float64())) for name in ("ms2_mzs", "ms2_normalized_intensities")
    )
    peaks, _ = clean_peaks(*lists)
    counts = np.array(
        [0 if energies is None else np.isfinite(energies).sum() for energies in table.collision_energy_ev]
    )
    return table[["molecule_id"]].assign(
        adduct=[adduct.name if (adduct := parse_adduct(text)) else OTHER for text in table.adduct],
        energies=energy_kind(counts),
        cut_hash=peak_hashes(peaks, table.precursor_mz.to_numpy() + ABOVE_PRECURSOR),
    )


def case_mix(test: pd.DataFrame) -> dict[str, dict[str, float]]:
    """Percentages of molecules, each divided among its spectra as in the cells."""
    share = 100 / test.groupby("molecule_id").adduct.transform("size") / test.molecule_id.nunique()
    adducts, energies = (share.groupby(test[name]).sum().round(4) for name in ("adduct", "energies"))
    return {"adducts": adducts.to_dict(), "energies": energies.drop("unknown", errors="ignore").to_dict()}
