"""A test set of MassSpecGym's size and in its formats, cut from the competition-sized workload."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

FOLDS = {"test": 17_556, "val": 19_429, "train": 194_119}
CANDIDATES, GUESSES = 256, 10
_SPECTRA_A_STRUCTURE = 7  # MassSpecGym's mean
_ADDUCTS = ("[M+H]+", "[M+Na]+")
_COLUMNS = {
    "normalized_smiles": "smiles",
    "ms2_mzs": "mzs",
    "ms2_normalized_intensities": "intensities",
    "precursor_mz": "precursor_mz",
    "adduct": "adduct",
    "instrument_type": "instrument_type",
}


def write_given_set(folder: Path, library: Path, masses: pd.Series, scale: float) -> None:
    """spectra.tsv, candidates.json, and de_novo.csv. ``masses`` has every structure's, by its SMILES."""
    spectra = _spectra_in_folds(library, scale)
    for name in ("mzs", "intensities"):
        spectra[name] = [",".join(map(str, values)) for values in spectra[name]]
    spectra.to_csv(folder / "spectra.tsv", sep="\t", index=False)
    asked = spectra[spectra.fold == "test"]
    lists = {truth: [truth, *rivals] for truth, rivals in _nearest_in_mass(asked.smiles, masses).items()}
    (folder / "candidates.json").write_text(json.dumps(lists), encoding="utf-8")
    random = np.random.default_rng(0)
    guesses = [";".join(random.choice(lists[truth], GUESSES, replace=False)) for truth in asked.smiles]
    submission = pd.DataFrame({"molecule_id": asked.identifier, "smiles": guesses})
    submission.to_csv(folder / "de_novo.csv", index=False)


def write_unknowns(path: Path, library: Path, count: int) -> None:
    """A test.parquet of so many molecules, with a spectrum each."""
    index = pd.read_parquet(library, columns=["normalized_smiles", "adduct"])
    rows = (
        index[index.adduct.isin(_ADDUCTS)].drop_duplicates("normalized_smiles").sample(count, random_state=0)
    )
    spectra = _rows(library, rows.index.to_numpy()).drop(columns="normalized_smiles")
    spectra.assign(molecule_id=[f"u{number}" for number in range(count)]).to_parquet(path)


def _spectra_in_folds(library: Path, scale: float) -> pd.DataFrame:
    index = pd.read_parquet(library, columns=["normalized_smiles", "adduct"])
    usable = index[index.adduct.isin(_ADDUCTS)].sample(frac=1, random_state=0)
    usable = usable.groupby("normalized_smiles").head(_SPECTRA_A_STRUCTURE)
    # Structures come whole and in a random order, so that at most one lies in two folds.
    order = np.argsort(pd.factorize(usable.normalized_smiles)[0], kind="stable")
    folds = np.repeat(list(FOLDS), [round(size * scale) for size in FOLDS.values()])
    spectra = _rows(library, usable.index.to_numpy()[order[: len(folds)]]).rename(columns=_COLUMNS)
    return spectra.assign(
        fold=folds, collision_energy=40.0, identifier=[f"id{number:07}" for number in range(len(folds))]
    )


def _rows(library: Path, rows: np.ndarray) -> pd.DataFrame:
    parts, start = [], 0
    for batch in pq.ParquetFile(library).iter_batches(columns=list(_COLUMNS)):
        numbers = pa.array(np.arange(start, start + len(batch)))
        parts.append(batch.append_column("row", numbers).filter(pc.is_in(numbers, pa.array(rows))))
        start += len(batch)
    return pa.Table.from_batches(parts).to_pandas().set_index("row").loc[rows].reset_index(drop=True)


def _nearest_in_mass(truths: pd.Series, masses: pd.Series) -> dict[str, list[str]]:
    ordered = masses.sort_values(kind="stable")
    rivals = {}
    for truth in truths.unique():
        middle = ordered.index.get_loc(truth)
        around = ordered.iloc[max(middle - CANDIDATES, 0) : middle + CANDIDATES].drop(truth)
        rivals[truth] = (around - ordered[truth]).abs().nsmallest(CANDIDATES - 1).index.tolist()
    return rivals
