"""Queries from a file: the competition's test.parquet, any text format of spectra, or a table of truths."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from casmi_mlflow.chem.adducts import UNKNOWN, infer_adduct, neutral_masses, parse_adduct
from casmi_mlflow.data.indexing import MAX_MZ, clean_peaks
from casmi_mlflow.data.readers.libraries import SCHEMA, parquet_batches, text_records
from casmi_mlflow.data.readers.massbank import is_massbank, massbank_records
from casmi_mlflow.data.readers.massspecgym import has_peaks, table_records
from casmi_mlflow.data.readers.opening import PARQUET, extension
from casmi_mlflow.data.readers.records import NOT_MS2, Record, library_row, structure_of
from casmi_mlflow.data.readers.values import parse_polarity
from casmi_mlflow.data.spectra import ABOVE_PRECURSOR, Peaks, energy_text
from casmi_mlflow.data.spectral_library import Library
from casmi_mlflow.data.submissions import read_truth_rows
from casmi_mlflow.runtime.errors import CasmiError
from casmi_mlflow.runtime.progress import progress, warn

WHAT = "test file"
_SPECTRUM = ("precursor_mz", "ms2_mzs", "ms2_normalized_intensities")
_OPTIONAL = ("normalized_smiles", "adduct", "ionization_mode", "instrument_type", "collision_energy_ev")
#: The columns of test.parquet that are read.
TEST_SCHEMA = pa.schema([("molecule_id", pa.string()), *map(SCHEMA.field, (*_SPECTRUM, *_OPTIONAL))])
_SAME_ION_PPM = 20
_SAME_MASS = 0.1  # Da
_TABLES = (".csv", ".tsv", ".txt")


@dataclass(frozen=True)
class Unknowns:
    """``molecules`` is indexed by id, in the file's order. It has the structure as ``written``, or "", and
    the ``problem`` of one without a usable spectrum. ``spectra`` has the usable ones, a row for each of
    ``peaks``. Their ``adduct`` is `UNKNOWN`, and their ``polarity`` 0, where the file does not say.
    """

    molecules: pd.DataFrame
    spectra: pd.DataFrame
    peaks: Peaks

    @classmethod
    def without_spectra(cls, ids: Sequence[str], written: Any = "") -> "Unknowns":
        nothing = unknowns_from(pd.DataFrame())
        return cls(pd.DataFrame({"written": written, "problem": ""}, ids), nothing.spectra, nothing.peaks)

    @property
    def masses(self) -> pd.Series:
        """The neutral mass that each molecule's precursors imply, or NaN."""
        implied = pd.Series(neutral_masses(self.spectra.adduct, self.spectra.precursor_mz), dtype=float)
        return implied.groupby(self.spectra.molecule_id.to_numpy()).median().reindex(self.molecules.index)

    def with_differing_masses(self) -> list[str]:
        """The molecules whose spectra imply masses too far apart to be of one structure."""
        implied = pd.Series(neutral_masses(self.spectra.adduct, self.spectra.precursor_mz), dtype=float)
        masses = implied.groupby(self.spectra.molecule_id.to_numpy())
        spread = masses.max() - masses.min()
        return spread.index[spread > _SAME_MASS].tolist()

    def only(self, ids: Sequence[str]) -> "Unknowns":
        rows = np.flatnonzero(self.spectra.molecule_id.isin(ids))
        return Unknowns(
            self.molecules.loc[ids], self.spectra.iloc[rows].reset_index(drop=True), self.peaks.take(rows)
        )

    def adducts_to_try(self, usual: Sequence[str]) -> dict[str, list[str]]:
        """For each molecule that states none, those of ``usual`` that fit its first spectrum's polarity."""
        signs = {adduct.name: np.sign(adduct.charge) for text in usual if (adduct := parse_adduct(text))}
        first = self.spectra[~self.spectra.molecule_id.isin(self._stated)].drop_duplicates("molecule_id")
        return {
            row.molecule_id: [name for name, sign in signs.items() if row.polarity in (0, sign)]
            for row in first.itertuples()
        }

    def assuming(self, adducts: dict[str, str]) -> "Unknowns":
        """With these adducts for molecules' first spectra. Any other spectrum without one gets the one that
        fits its molecule's mass, or is left out.
        """
        spectra = self.spectra.copy()
        is_first = ~spectra.molecule_id.duplicated() & spectra.molecule_id.isin(adducts)
        spectra.loc[is_first, "adduct"] = spectra.molecule_id[is_first].map(adducts)
        masses = Unknowns(self.molecules, spectra, self.peaks).masses
        for row in spectra[spectra.adduct == UNKNOWN].itertuples():
            positive = row.polarity > 0 if row.polarity else None
            if adduct := infer_adduct(row.precursor_mz, masses[row.molecule_id], positive, _SAME_ION_PPM):
                spectra.loc[row.Index, "adduct"] = adduct.name
        rows = np.flatnonzero(spectra.adduct != UNKNOWN)
        spectra = spectra.iloc[rows].reset_index(drop=True)
        spectra["polarity"] = np.where(spectra.adduct.str.endswith("+"), 1, -1)
        return Unknowns(self.molecules, spectra, self.peaks.take(rows))

    @property
    def _stated(self) -> pd.Series:
        return self.spectra.molecule_id[self.spectra.adduct != UNKNOWN]


def read_unknowns(
    path: Path, each_spectrum: bool = False, records: Iterable[Record] | None = None
) -> Unknowns:
    """With ``each_spectrum``, those that share an id are asked apart. ``records`` are some of the file's."""
    if records is None and is_truth_table(path):
        truths = read_truth_rows(path)
        return Unknowns.without_spectra(truths.index, truths)
    if records is None and extension(path, WHAT) in PARQUET:
        batches = parquet_batches(path, WHAT, TEST_SCHEMA, ("molecule_id", *_SPECTRUM))
        table = pa.Table.from_batches(batches, TEST_SCHEMA).to_pandas()
    else:
        table = _table_of(records_of(path) if records is None else records)
    if table.empty:
        raise CasmiError(f"The {WHAT} {path} holds no spectra. Check that its extension matches its format.")
    if each_spectrum and (repeats := table.molecule_id.duplicated(keep=False)).any():
        table.loc[repeats, "molecule_id"] += "#" + (table.groupby("molecule_id").cumcount() + 1).astype(str)
    return unknowns_from(table)


def is_truth_table(path: Path) -> bool:
    return not path.is_dir() and extension(path, WHAT) in (".csv", ".tsv", *PARQUET) and not has_peaks(path)


def records_of(path: Path) -> Iterator[Record]:
    if is_massbank(path):
        return massbank_records(path)
    kind = extension(path, WHAT)
    return table_records(path, labelled=False) if kind in _TABLES else text_records(path, kind)


def unknowns_from(table: pd.DataFrame) -> Unknowns:
    """From a row per spectrum, in the columns of test.parquet."""
    rows = table.reindex(columns=[*TEST_SCHEMA.names, "unusable"]).astype(object).reset_index(drop=True)
    rows = rows.where(rows.notna(), None)
    if rows.molecule_id.isna().any():
        raise CasmiError(
            f"Row {rows.molecule_id.isna().argmax() + 1} of the {WHAT} has no molecule_id. Fill it in."
        )
    rows["molecule_id"] = rows.molecule_id.astype(str)
    peaks, problem = clean_peaks(*(pa.array(rows[name], pa.list_(pa.float64())) for name in _SPECTRUM[1:]))
    precursor = rows.precursor_mz.astype(float).to_numpy()
    problem[~((precursor > 0) & (precursor < MAX_MZ))] = "bad_precursor"
    peaks = peaks.below(precursor + ABOVE_PRECURSOR)
    problem[(problem == "") & (peaks.sizes == 0)] = "no_peak_below_precursor"
    problem = np.where(rows.unusable.isna(), problem, rows.unusable)
    ions = [_ion(adduct, mode) for adduct, mode in zip(rows.adduct, rows.ionization_mode, strict=True)]
    spectra = pd.DataFrame(ions, columns=["adduct", "polarity"]).assign(
        molecule_id=rows.molecule_id,
        precursor_mz=precursor,
        energies_ev=list(map(energy_text, rows.collision_energy_ev)),
        instrument=[text or UNKNOWN for text in rows.instrument_type],
    )
    per_molecule = pd.DataFrame({"written": rows.normalized_smiles, "problem": problem}).groupby(
        rows.molecule_id, sort=False
    )
    molecules = per_molecule.agg({"written": "first", "problem": "min"})
    usable = np.flatnonzero(problem == "")
    molecules = molecules.assign(
        written=[text or "" for text in molecules.written], structures=per_molecule.written.agg(set)
    )
    return Unknowns(molecules, spectra.iloc[usable].reset_index(drop=True), peaks.take(usable))


def library_sample(library: Library, count: int) -> pd.DataFrame:
    """A few of a library's spectra, as rows of test.parquet."""
    rows = np.linspace(0, len(library.spectra) - 1, count).astype(int)
    peaks = {name: column.to_pylist() for name, column in library.peaks(rows).columns().items()}
    spectra = library.spectra.iloc[rows][["precursor_mz", "adduct"]].reset_index(drop=True)
    return spectra.assign(molecule_id=list(map(str, range(count))), **peaks)


def _ion(text: str | None, mode: str | None) -> tuple[str, int]:
    positive = parse_polarity(mode or "")
    if adduct := parse_adduct(text or "", positive):
        return adduct.name, int(np.sign(adduct.charge))
    return UNKNOWN, {True: 1, False: -1, None: 0}[positive]


def _table_of(records: Iterable[Record]) -> pd.DataFrame:
    rows, labels = [], []
    with progress("Reading queries", 0) as advance:
        for record in records:
            rows.append(_row(record))
            labels.append(
                {name: record.value(name) for name in ("identifier", "feature", "name", "title", "scan")}
            )
            advance(1)
    return pd.DataFrame(rows).assign(molecule_id=_ids(labels))


def _row(record: Record) -> dict[str, Any]:
    """One bad record must not stop the others from being answered."""
    reason = record.reason_to_drop
    if record.fault and reason != NOT_MS2:
        warn(record.fault)
        reason = "bad_peak_line"
    return {"normalized_smiles": structure_of(record), "unusable": reason} if reason else library_row(record)


def _ids(labels: list[dict[str, str]]) -> list[str]:
    """The spectra of one feature are one molecule. It goes by its name or title, if that is its alone."""
    features = [own["feature"] if own["feature"] != "-1" else "" for own in labels]
    names = [own["name"] or own["title"] for own in labels]
    pairs = {(feature, name) for feature, name in zip(features, names, strict=True)}
    per_feature, per_name = Counter(feature for feature, _ in pairs), Counter(name for _, name in pairs)
    ids = []
    for number, (own, feature, name) in enumerate(zip(labels, features, names, strict=True), 1):
        is_named = name and (not feature or per_feature[feature] == per_name[name] == 1)
        scan = own["scan"] if own["scan"] != "-1" else ""
        ids.append(own["identifier"] or (name if is_named else feature) or scan or f"spectrum_{number}")
    return ids
