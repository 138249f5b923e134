"""Queries from a file: the competition's test.parquet, any text format of spectra, or a table of truths."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from casmi_mlflow.chem.adducts import UNKNOWN, infer_adduct, neutral_masses, parse_adduct
from casmi_mlflow.data.indexing import MAX_MZ, clean_peaks
from casmi_mlflow.data.readers.features import SAME_ION_PPM, labels_of, molecule_ids
from casmi_mlflow.data.readers.libraries import SCHEMA, parquet_batches, text_records
from casmi_mlflow.data.readers.massbank import is_massbank, massbank_records
from casmi_mlflow.data.readers.massspecgym import has_peaks, table_records
from casmi_mlflow.data.readers.opening import PARQUET, extension, plain_name
from casmi_mlflow.data.readers.records import (
    NOT_MS2,
    Record,
    charge_of,
    library_row,
    structure_of,
    with_needed_fields,
)
from casmi_mlflow.data.readers.values import is_missing, parse_polarity
from casmi_mlflow.data.repeats import peak_hashes
from casmi_mlflow.data.spectra import ABOVE_PRECURSOR, Peaks, energy_kind, energy_text, energy_values
from casmi_mlflow.data.spectral_library import Library
from casmi_mlflow.data.submissions import read_truth_rows
from casmi_mlflow.runtime.files import existing_file, files_in
from casmi_mlflow.runtime.messages import CasmiError, progress, some_of, warn
from casmi_mlflow.stats.casemix import OTHER

WHAT = "test file"
_SPECTRUM = ("precursor_mz", "ms2_mzs", "ms2_normalized_intensities")
_OPTIONAL = ("normalized_smiles", "adduct", "ionization_mode", "instrument_type", "collision_energy_ev")
#: The columns of test.parquet that are read.
TEST_SCHEMA = pa.schema([("molecule_id", pa.string()), *map(SCHEMA.field, (*_SPECTRUM, *_OPTIONAL))])
_SAME_ION_PPM = 20
_TABLES = (".csv", ".tsv", ".txt")
_PEAK_LIST = re.compile(r"(.+)\.(?:mgf|msp|mat|ms|library)(?:\.gz|\.bz2|\.xz)?", re.IGNORECASE)
#: What the file says of a molecule besides its spectra.
ABOUT = ("feature", "name", "title", "scan", "precursor_mz", "retention_time", "time_unit")


class Reading(NamedTuple):
    """One way to take a molecule's precursors. ``adduct`` is the one assumed, or None where it is stated."""

    adduct: str | None
    mass: float


@dataclass(frozen=True)
class Unknowns:
    """``molecules`` is indexed by id, in the file's order. It has the structure as ``written``, or "", the
    ``problem`` of one without a usable spectrum, and `ABOUT`. ``spectra`` has the usable ones, a row for each
    of ``peaks``. Their ``adduct`` is `UNKNOWN`, and their ``polarity`` 0, where the file does not say.
    """

    molecules: pd.DataFrame
    spectra: pd.DataFrame
    peaks: Peaks
    #: The records that are not among ``spectra``, by reason.
    dropped: Mapping[str, int] = field(default_factory=dict)
    #: What the user should know of how the file was read.
    notes: Sequence[str] = ()
    #: By ``scan``, ``feature`` and ``position`` in the file, each value's molecule. Other tools go by those.
    other_ids: Mapping[str, Mapping[str, str]] = field(default_factory=dict)

    @classmethod
    def without_spectra(cls, ids: Sequence[str], written: Any = "") -> "Unknowns":
        nothing = unknowns_from(pd.DataFrame())
        return cls(pd.DataFrame({"written": written, "problem": ""}, ids), nothing.spectra, nothing.peaks)

    @property
    def masses(self) -> pd.Series:
        """Return the neutral mass that each molecule's precursors imply, or NaN."""
        return self._implied.groupby(level=0).median().reindex(self.molecules.index)

    def cells(self) -> pd.DataFrame:
        """Return each spectrum's ``molecule_id``, ``adduct`` and kind of ``energies``."""
        counts = np.array([len(energy_values(text)) for text in self.spectra.energies_ev], int)
        return self.spectra[["molecule_id", "adduct"]].assign(energies=energy_kind(counts))

    def with_differing_masses(self) -> list[str]:
        """Return the molecules whose spectra imply masses too far apart for one window."""
        masses = self._implied.groupby(level=0)
        spread = (masses.max() - masses.min()) / masses.median()
        return spread.index[spread > _SAME_ION_PPM * 1e-6].tolist()

    def only(self, ids: Sequence[str]) -> "Unknowns":
        asked = self._rows(self.spectra, self.spectra.molecule_id.isin(ids))
        return replace(asked, molecules=self.molecules.loc[ids])

    def with_polarity(self, setting: str | None) -> "Unknowns":
        """A spectrum that states none gets that of the setting, or else the one that all the others state."""
        polarity = self.spectra.polarity
        if not (lacking := int((polarity == 0).sum())):
            idle = ["predict.polarity has no effect, as every spectrum states its own."] if setting else []
            return replace(self, notes=[*self.notes, *idle])
        stated = {1 if setting == "positive" else -1} if setting else set(polarity) - {0}
        if len(stated) == 1:
            return replace(self, spectra=self.spectra.assign(polarity=polarity.replace(0, stated.pop())))
        note = (
            f"{lacking:,} spectra state no polarity, and the file does not settle it, so the adducts of both "
            "were tried. Set predict.polarity=positive or negative."
        )
        return replace(self, notes=[*self.notes, note])

    def adducts_to_try(self, usual: Sequence[str]) -> dict[str, list[str]]:
        """Give each molecule without an adduct those of ``usual`` that fit its first spectrum's charge."""
        stated = self.spectra.molecule_id[self.spectra.adduct != UNKNOWN]
        first = self.spectra[~self.spectra.molecule_id.isin(stated)].drop_duplicates("molecule_id")
        return {row.molecule_id: _fitting(usual, row.charge, row.polarity) for row in first.itertuples()}

    def readings(self, usual: Sequence[str]) -> dict[str, list[Reading]]:
        """List each molecule's readings in the order of ``usual``. One that has no mass has none."""
        options = self.adducts_to_try(usual)
        readings: dict[str, list[Reading]] = {name: [] for name in self.molecules.index}
        for turn in range(max([1, *map(len, options.values())])):
            assumed = {name: own[turn] for name, own in options.items() if turn < len(own)}
            implied = (self.only(list(assumed)) if turn else self).assuming(assumed)._implied
            masses = implied.to_numpy()
            for name, rows in implied.groupby(level=0).indices.items():
                readings[name] += [Reading(assumed.get(name), mass) for mass in _likely_masses(masses[rows])]
        return readings

    def assuming(self, adducts: Mapping[str, str]) -> "Unknowns":
        """Assume these adducts for molecules' first precursors. Any other spectrum without one gets the one
        that fits its molecule's mass, or is left out.
        """
        spectra = self.spectra.copy()
        first = spectra.groupby("molecule_id")[["precursor_mz", "polarity"]].transform("first")
        apart = (spectra.precursor_mz - first.precursor_mz).abs()
        is_first_ion = apart <= SAME_ION_PPM * 1e-6 * first.precursor_mz
        is_first_ion &= spectra.molecule_id.isin(adducts) & (spectra.polarity * first.polarity >= 0)
        spectra.loc[is_first_ion, "adduct"] = spectra.molecule_id[is_first_ion].map(adducts)
        masses = replace(self, spectra=spectra).masses
        for row in spectra[spectra.adduct == UNKNOWN].itertuples():
            positive = row.polarity > 0 if row.polarity else None
            if adduct := infer_adduct(row.precursor_mz, masses[row.molecule_id], positive, _SAME_ION_PPM):
                spectra.loc[row.Index, "adduct"] = adduct.name
        spectra["polarity"] = np.where(spectra.adduct.str.endswith("+"), 1, -1)
        return self._rows(spectra, spectra.adduct != UNKNOWN)

    def records_under(self, adducts: Mapping[str, str]) -> dict[str, int]:
        """Count the file's records as ``used`` or under the reason why not, if these adducts are assumed."""
        used = len(self.assuming(adducts).spectra)
        return dict(+Counter({"used": used, **self.dropped, "fits_no_adduct": len(self.spectra) - used}))

    def _rows(self, spectra: pd.DataFrame, keep: pd.Series) -> "Unknowns":
        rows = np.flatnonzero(keep)
        return replace(self, spectra=spectra.iloc[rows].reset_index(drop=True), peaks=self.peaks.take(rows))

    @property
    def _implied(self) -> pd.Series:
        masses = neutral_masses(self.spectra.adduct, self.spectra.precursor_mz)
        return pd.Series(masses, self.spectra.molecule_id.to_numpy(), dtype=float)


def _fitting(usual: Sequence[str], charge: int, polarity: int) -> list[str]:
    protons = [f"[M+{charge}H]{charge}+", f"[M-{charge}H]{charge}-"] if charge > 1 else []
    adducts = filter(None, map(parse_adduct, (*usual, *protons)))
    fitting = (one.name for one in adducts if abs(one.charge) == charge and one.charge * polarity >= 0)
    return list(dict.fromkeys(fitting))


def _likely_masses(implied: np.ndarray) -> list[float]:
    """Take the median, or if that lies between two groups, each group's, the first spectrum's first."""
    median = float(np.median(implied))
    if np.abs(implied - median).min() <= _SAME_ION_PPM / 4 * 1e-6 * abs(median):
        return [median]
    with_first = (implied > median) == (implied[0] > median)
    return [float(np.median(implied[side])) for side in (with_first, ~with_first)]


def read_unknowns(
    path: Path, each_spectrum: bool = False, records: Iterable[Record] | None = None, labelled: bool = False
) -> Unknowns:
    """With ``each_spectrum``, those that share an id are asked apart. ``records`` are some of the file's.
    A ``labelled`` file is needed for its structures too.
    """
    if records is None and _is_truth_table(path):
        truths = read_truth_rows(path)
        return Unknowns.without_spectra(truths.index, truths)
    shared: list[str] = []
    if records is None and path.is_file() and extension(path, WHAT) in PARQUET:
        batches = parquet_batches(path, WHAT, TEST_SCHEMA, ("molecule_id", *_SPECTRUM))
        table = pa.Table.from_batches(batches, TEST_SCHEMA).to_pandas()
    elif len(table := _table_of(with_needed_fields(records or records_of(path), path, labelled))):
        texts = table[["adduct", "normalized_smiles"]]
        table["molecule_id"], shared = molecule_ids(table.assign(**texts.where(texts.notna(), "")))
    if table.empty:
        raise CasmiError(f"The {WHAT} {path} holds no spectra. Check that its extension matches its format.")
    if each_spectrum and (repeats := table.molecule_id.duplicated(keep=False)).any():
        table.loc[repeats, "molecule_id"] += "#" + (table.groupby("molecule_id").cumcount() + 1).astype(str)
    unknowns = unknowns_from(table)
    if not shared:
        return unknowns
    note = (
        "Spectra of different masses or retention times share these ids, and were taken as different "
        f"molecules, numbered with #: {some_of(shared)}."
    )
    return replace(unknowns, notes=[*unknowns.notes, note])


def query_path(file: str, what: str = WHAT) -> Path:
    """Return a file, or a folder with one for each query."""
    return path if (path := Path(file).expanduser()).is_dir() else existing_file(file, what)


def _is_truth_table(path: Path) -> bool:
    return path.is_file() and extension(path, WHAT) in (".csv", ".tsv", *PARQUET) and not has_peaks(path)


def records_of(path: Path) -> Iterator[Record]:
    files = [file for file in files_in(path) if file.name[0] != "." and _PEAK_LIST.fullmatch(file.name)]
    if files:
        return (_from_file(record, file) for file in files for record in records_of(file))
    if is_massbank(path):
        return massbank_records(path)
    kind = extension(path, WHAT)
    return table_records(path, labelled=False) if kind in _TABLES else text_records(path, kind)


def _from_file(record: Record, file: Path) -> Record:
    stem = plain_name(file, WHAT).stem
    record.fields["query_file"] = file.parent.name if stem == "spectrum" else stem  # as in a SIRIUS project
    return record


def unknowns_from(table: pd.DataFrame) -> Unknowns:
    """Make queries from a row per spectrum, in the columns of test.parquet."""
    names = dict.fromkeys([*TEST_SCHEMA.names, *ABOUT, "unusable", "adduct_orig", "charge", "sign"])
    rows = table.reindex(columns=list(names)).astype(object).reset_index(drop=True)
    rows = rows.where(rows.notna(), None)
    if (has_no_id := rows.molecule_id.isna()).any():
        raise CasmiError(f"Row {has_no_id.argmax() + 1} of the {WHAT} has no molecule_id. Fill it in.")
    rows["molecule_id"] = rows.molecule_id.astype(str)
    ions = _ions(rows)
    peaks, problem = clean_peaks(*(pa.array(rows[name], pa.list_(pa.float64())) for name in _SPECTRUM[1:]))
    precursor = rows.precursor_mz.astype(float).to_numpy()
    problem[~((precursor > 0) & (precursor < MAX_MZ))] = "bad_precursor"
    peaks = peaks.below(precursor * ions.charge.to_numpy(float) + ABOVE_PRECURSOR)
    problem[(problem == "") & (peaks.sizes == 0)] = "no_peak_below_precursor"
    problem = np.where(rows.unusable.isna(), problem, rows.unusable)
    spectra = ions.assign(
        molecule_id=rows.molecule_id,
        precursor_mz=precursor,
        energies_ev=list(map(energy_text, rows.collision_energy_ev)),
        instrument=[text or UNKNOWN for text in rows.instrument_type],
    )
    about = rows[list(ABOUT)].assign(written=rows.normalized_smiles, problem=problem)
    per_molecule = about.groupby(rows.molecule_id, sort=False)
    molecules = per_molecule.agg({"written": "first", "problem": "min", **dict.fromkeys(ABOUT, "first")})
    usable = np.flatnonzero(problem == "")
    written = [text or "" for text in molecules.written]
    return Unknowns(
        molecules.assign(written=written, structures=per_molecule.written.agg(set)),
        spectra.iloc[usable].reset_index(drop=True),
        peaks.take(usable),
        dropped=Counter(problem[problem != ""].tolist()),
        notes=list(_on_adducts(rows.iloc[usable], ions.iloc[usable])),
        other_ids=_other_ids(rows),
    )


def _ions(rows: pd.DataFrame) -> pd.DataFrame:
    """Read each row's ``adduct``, ``polarity`` and the size of its ``charge``."""
    # A plus alone proves nothing, as MS-DIAL 4 writes it in negative mode too. Beside minuses it does.
    signs_tell = (rows.sign == "-").any()
    ions = []
    for row in rows.itertuples():
        positive = parse_polarity(row.ionization_mode or (signs_tell and row.sign) or "")
        if adduct := parse_adduct(row.adduct or "", positive):
            ions.append((adduct.name, int(np.sign(adduct.charge)), abs(adduct.charge)))
        else:
            ions.append((UNKNOWN, {True: 1, False: -1, None: 0}[positive], int(row.charge or 1)))
    return pd.DataFrame(ions, columns=["adduct", "polarity", "charge"])


def _on_adducts(rows: pd.DataFrame, ions: pd.DataFrame) -> Iterator[str]:
    unknown = rows[ions.adduct == UNKNOWN][["adduct", "adduct_orig"]].to_numpy()
    written = (text or other or "" for text, other in unknown)
    if unread := Counter(text for text in written if not is_missing(text) and "?" not in text):
        yield (
            f"{unread.total():,} spectra state an adduct that cannot be read, so the usual ones were tried: "
            f"{some_of(list(unread))}. Write it like [M+H]+."
        )
    if len(at_odds := rows.molecule_id[(rows.charge.astype(float) > 1) & (rows.charge != ions.charge)]):
        yield (
            "The charge of these molecules is not that of their adduct, and the adduct was used: "
            f"{some_of(at_odds.unique())}."
        )


def _other_ids(rows: pd.DataFrame) -> dict[str, dict[str, str]]:
    """Map each position, scan and feature that names one molecule alone to that molecule."""
    positions = pd.Series(rows.index + 1).astype(str)
    ids = {}
    for kind, values in {"position": positions, "scan": rows.scan, "feature": rows.feature}.items():
        pairs = pd.DataFrame({"value": values, "id": rows.molecule_id})[values.astype(bool)].drop_duplicates()
        ids[kind] = dict(pairs.drop_duplicates("value", keep=False).to_numpy())
    return ids | {"scan": ids["scan"] or ids["position"]}


def library_sample(library: Library, count: int) -> pd.DataFrame:
    """Return a few of a library's spectra, as rows of test.parquet."""
    rows = np.linspace(0, len(library.spectra) - 1, count).astype(int)
    peaks = {name: column.to_pylist() for name, column in library.peaks(rows).columns().items()}
    spectra = library.spectra.iloc[rows][["precursor_mz", "adduct"]].reset_index(drop=True)
    return spectra.assign(molecule_id=list(map(str, range(count))), **peaks)


def _table_of(records: Iterable[Record]) -> pd.DataFrame:
    rows = []
    with progress("Reading queries", 0) as advance:
        for record in records:
            charge, sign = charge_of(record)
            rows.append(_row(record) | labels_of(record) | {"charge": charge, "sign": sign})
            advance(1)
    table = pd.DataFrame(rows)
    table = table.reindex(columns=list(dict.fromkeys([*table, *TEST_SCHEMA.names])))
    return table.astype({"precursor_mz": float, "adduct": object, "normalized_smiles": object})


def _row(record: Record) -> dict[str, Any]:
    """One bad record must not stop the others from being answered."""
    reason = record.reason_to_drop
    if record.fault and reason != NOT_MS2:
        warn(record.fault)
        reason = "bad_peak_line"
    if reason:
        return {"normalized_smiles": structure_of(record), "unusable": reason}
    row = library_row(record)
    # MS-DIAL writes the proton's adduct on every feature that it has not assigned.
    is_ms_dials = "peakid" in record.fields or "|ID=" in record.first("compound_name", "title").upper()
    if is_ms_dials and not row["normalized_smiles"] and row["adduct"] in ("[M+H]+", "[M-H]-"):
        row |= {"adduct": None, "adduct_orig": None}
    return row


def open_test_file(file: str | Path) -> pd.DataFrame:
    """Read each usable spectrum's ``molecule_id``, ``adduct``, ``energies``, and its peaks' hash."""
    if (unknowns := read_unknowns(query_path(str(file)))).spectra.empty:
        raise CasmiError(f"The {WHAT} {file} has no spectrum that can be used.")
    return unknowns.cells().replace({"adduct": {UNKNOWN: OTHER}}).assign(cut_hash=peak_hashes(unknowns.peaks))


def case_mix(test: pd.DataFrame) -> dict[str, dict[str, float]]:
    """Return percentages of molecules, each divided among its spectra as in the cells."""
    share = 100 / test.groupby("molecule_id").adduct.transform("size") / test.molecule_id.nunique()
    adducts, energies = (share.groupby(test[name]).sum().round(4) for name in ("adduct", "energies"))
    return {"adducts": adducts.to_dict(), "energies": energies.drop("unknown", errors="ignore").to_dict()}
