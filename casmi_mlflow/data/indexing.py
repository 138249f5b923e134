"""One streaming pass over library files: drop bad rows by reason, key the rest and store their peaks."""

import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from casmi_mlflow.chem.adducts import UNKNOWN, infer_adduct, parse_adduct, precursor_fits
from casmi_mlflow.chem.fingerprints import fingerprints
from casmi_mlflow.chem.key_cache import identify_all, one_per_key
from casmi_mlflow.chem.keys import largest_fragment_smiles, working_mass
from casmi_mlflow.data.readers.libraries import library_batches, library_size
from casmi_mlflow.data.readers.records import MAX_PEAKS
from casmi_mlflow.data.readers.values import is_missing, parse_polarity
from casmi_mlflow.data.repeats import peak_hashes
from casmi_mlflow.data.spectra import ABOVE_PRECURSOR, Peaks, energy_text
from casmi_mlflow.runtime.cache import Resources
from casmi_mlflow.runtime.digests import digest, file_digest, mix, text_hashes
from casmi_mlflow.runtime.files import read_json, remove, write_json
from casmi_mlflow.runtime.messages import CasmiError, progress, say

PEAK_BYTES = 16
PEAKS = "peaks.bin"
MAX_MZ = 1e7
_TEXTS = {
    "library": "ingest_lib",
    "instrument": "instrument_type",
    "adduct": "adduct",
    "mode": "ionization_mode",
    "written": "normalized_smiles",
    "shipped_key": "inchikey14",
    "name": "name",
}


def build_index(
    paths: Sequence[Path], desalted: Sequence[bool], adduct_ppm: float, resources: Resources, folder: Path
) -> None:
    """Index the files. ``desalted`` says of each whether a salt may stand for its largest fragment."""
    names = ", ".join(path.name for path in paths)
    say(f"Reading {names} (once; the index is cached)")
    staging = _staged(paths, folder)
    table, dropped, rows = staging.table().to_pandas(), staging.dropped, sum(staging.rows)
    may_desalt = np.repeat(desalted, staging.rows)[table.row]
    _desalt(table, may_desalt, adduct_ppm)
    identities = identify_all(table.written.cat.categories, resources)
    per_row = identities.loc[table.written.cat.categories]
    code = table.written.cat.codes.to_numpy()
    table["mass"] = per_row.mass.to_numpy()[code]
    table["labelled"] = per_row.labelled.to_numpy()[code]
    _read_adducts(table, adduct_ppm)
    problem = per_row.problem.to_numpy()[code]
    problem[(problem == "") & (table.polarity == 0)] = "no_adduct_or_polarity"
    dropped.update(problem[problem != ""])
    table = table[problem == ""]
    if table.empty:
        reasons = ", ".join(f"{reason} {count:,}" for reason, count in dropped.items() if count)
        raise CasmiError(f"{names} yields no usable spectra. Of {rows:,} records, dropped: {reasons}.")

    written = table.groupby(["written", "shipped_key"], observed=True).size().reset_index(name="spectra")
    written = written.astype({"written": str, "shipped_key": str})
    written["key"] = identities.key[written.written].to_numpy()
    structures = one_per_key(identities.loc[written.written])
    structure = pd.Index(structures.key).get_indexer(per_row.key)[table.written.cat.codes]
    named = pd.DataFrame({"key": structures.key.to_numpy()[structure], "name": table["name"].to_numpy()})
    named = named[named["name"] != ""].drop_duplicates().sort_values("name").drop_duplicates("key")
    named.set_index("key").to_parquet(folder / "names.parquet")
    table = table.drop(columns=["written", "shipped_key", "mode", "mass", "name"]).assign(structure=structure)
    table["hash"] = _content_hashes(table, structures)
    table = table.sort_values(["structure", "hash"], ignore_index=True)
    for name, frame in {"spectra": table, "structures": structures, "written": written}.items():
        frame.to_parquet(folder / f"{name}.parquet")
    np.save(folder / "fingerprints.npy", fingerprints(structures.smiles.tolist(), resources.compute))
    counts = {"rows": rows, "file_rows": staging.rows, "dropped": dict(sorted((+dropped).items()))}
    write_json(folder / "counts.json", counts)
    remove(staging.parts)


class _Staging:
    """``rows`` counts the records that have been read from each file, dropped ones included."""

    def __init__(self, folder: Path, files: int) -> None:
        self._peaks, self.parts = folder / PEAKS, folder / "staged"
        self.rows = [0] * files
        self.dropped: Counter[str] = Counter()
        self.peak_count = 0
        self._count = 0
        self.parts.mkdir(exist_ok=True)
        with self._peaks.open("ab+") as peaks:
            peaks.seek(0)
            while note := self._whole_note():
                if digest(peaks.read(note["peaks"] * PEAK_BYTES)) != note["peaks_digest"]:
                    break
                self._count_in(note)
            peaks.truncate(self.peak_count * PEAK_BYTES)

    def add(
        self, file: int, rows: int, table: pa.Table, pairs: np.ndarray, dropped: Mapping[str, int]
    ) -> None:
        """``pairs`` has a row of m/z and intensity for each peak. The note, written last, makes it count."""
        with self._peaks.open("ab") as peaks:
            peaks.write(pairs.data)
            peaks.flush()
            os.fsync(peaks.fileno())
        path = self._part(self._count)
        with pa.OSFile(str(path), "wb") as sink, pa.ipc.new_stream(sink, table.schema) as writer:
            writer.write_table(table)
        note = {"file": file, "rows": rows, "peaks": len(pairs), "dropped": dict(dropped)}
        note |= {"peaks_digest": digest(pairs), "table_digest": file_digest(path)}
        write_json(path.with_suffix(".json"), note)
        self._count_in(note)

    def table(self) -> pa.Table:
        parts = (self._part(number).read_bytes() for number in range(self._count))
        return pa.concat_tables(pa.ipc.open_stream(part).read_all() for part in parts)

    def _part(self, number: int) -> Path:
        return self.parts / f"{number}.arrow"

    def _whole_note(self) -> dict | None:
        path = self._part(self._count)
        try:
            note = read_json(path.with_suffix(".json"))
            return note if file_digest(path) == note["table_digest"] else None
        except (OSError, ValueError, KeyError):
            return None

    def _count_in(self, note: dict) -> None:
        self.rows[note["file"]] += note["rows"]
        self.dropped.update(note["dropped"])
        self.peak_count += note["peaks"]
        self._count += 1


def numbered_batches(paths: Sequence[Path], description: str) -> Iterator[tuple[int, pa.RecordBatch]]:
    """Yield every batch of every file, with the number of its first row."""
    first = 0
    with progress(description, sum(library_size(path) or 0 for path in paths)) as advance:
        for path in paths:
            for batch in library_batches(path):
                yield first, batch
                first += len(batch)
                advance(len(batch))


def _staged(paths: Sequence[Path], folder: Path) -> _Staging:
    staging = _Staging(folder, len(paths))
    if done := sum(staging.rows):
        say(f"Resuming after the {done:,} records that an earlier command read")
    with progress("Reading spectra", sum(library_size(path) or 0 for path in paths)) as advance:
        advance(done)
        for number, path in enumerate(paths):
            for batch in library_batches(path, skip=staging.rows[number]):
                staging.add(number, len(batch), *_stage(batch, sum(staging.rows), staging.peak_count))
                advance(len(batch))
    return staging


def clean_peaks(mz: pa.Array, intensity: pa.Array) -> tuple[Peaks, np.ndarray]:
    """Sort the lists and drop zero peaks. Return too why each list is unusable, or ""."""
    sizes, others = (pc.list_value_length(column).fill_null(0).to_numpy() for column in (mz, intensity))
    problem = np.select(
        [sizes != others, sizes > MAX_PEAKS], ["peak_lists_differ_in_length", "too_many_peaks"], ""
    ).astype(object)
    usable = problem == ""
    if not usable.all():
        mz = mz.filter(usable)
        intensity = intensity.filter(usable)
        sizes = np.where(usable, sizes, 0)
    flat_mz = mz.flatten().to_numpy(zero_copy_only=False)
    flat_intensity = intensity.flatten().to_numpy(zero_copy_only=False)
    offsets = np.concatenate([[0], np.cumsum(sizes, dtype=np.int64)])
    peaks = Peaks(flat_mz, flat_intensity, offsets)
    sound = (peaks.mz > 0) & (peaks.mz < MAX_MZ) & (peaks.intensity >= 0) & np.isfinite(peaks.intensity)
    broken = peaks.reduce(np.logical_or, ~sound)
    problem[broken] = "bad_peak_values"
    if broken.any() or not peaks.intensity.all():
        peaks = peaks.where(np.repeat(~broken, peaks.sizes) & (peaks.intensity > 0))
    problem[(problem == "") & (peaks.sizes == 0)] = "no_peaks"
    if not np.isin(np.flatnonzero(np.diff(peaks.mz) < 0) + 1, peaks.offsets).all():
        order = np.lexsort((peaks.mz, peaks.owner))
        peaks = Peaks(peaks.mz[order], peaks.intensity[order], peaks.offsets)
    return peaks, problem


def usable_peaks(batch: pa.RecordBatch) -> tuple[Peaks, np.ndarray]:
    """Return each record's clean peaks, and why the record is unusable, or ""."""
    peaks, problem = clean_peaks(batch["ms2_mzs"], batch["ms2_normalized_intensities"])
    precursor = batch["precursor_mz"].to_numpy(zero_copy_only=False)
    no_smiles = pc.equal(batch["normalized_smiles"].fill_null(""), "").to_numpy(zero_copy_only=False)
    problem[no_smiles] = "no_structure"
    problem[(problem == "") & ~((precursor > 0) & (precursor < MAX_MZ))] = "bad_precursor"
    stated = batch["unusable"].fill_null("").to_numpy(zero_copy_only=False)
    return peaks, np.where(stated == "", problem, stated)


def _stage(batch: pa.RecordBatch, first: int, start: int) -> tuple[pa.Table, np.ndarray, Counter[str]]:
    """Return the usable rows, their peaks, and why others are not. ``start`` is the first peak's place."""
    peaks, problem = usable_peaks(batch)
    kept = np.flatnonzero(problem == "")
    if len(kept) < len(batch):
        peaks = peaks.take(kept)
    precursor = batch["precursor_mz"].to_numpy(zero_copy_only=False)[kept]
    top = peaks.reduce(np.maximum)
    pairs = np.column_stack([peaks.mz, peaks.intensity / np.repeat(top, peaks.sizes)])
    energies = list(map(energy_text, batch["collision_energy_ev"].take(kept).to_pylist()))
    texts = {name: pc.utf8_trim_whitespace(batch[source].take(kept)) for name, source in _TEXTS.items()}
    texts["energies_ev"] = pa.array(energies, pa.string())
    columns = {
        **{name: column.fill_null("").dictionary_encode() for name, column in texts.items()},
        "row": first + kept,
        "precursor_mz": precursor,
        "shipped_ppm": batch["precursor_error_ppm"].take(kept).cast(pa.float32(), safe=False),
        "energies": np.array([text.count(",") + 1 if text else 0 for text in energies], np.int16),
        "start": start + peaks.offsets[:-1],
        "size": peaks.sizes.astype(np.int32),
        "lowest_mz": peaks.mz[peaks.offsets[:-1]].astype(np.float32),
        "highest_mz": peaks.mz[peaks.offsets[1:] - 1].astype(np.float32),
        "top_intensity": top.astype(np.float32),
        "total_intensity": peaks.reduce(np.add).astype(np.float32),
        "peaks_hash": peak_hashes(peaks),
        "cut_hash": peak_hashes(peaks, precursor + ABOVE_PRECURSOR),
    }
    return pa.table(columns), pairs, Counter(problem[problem != ""])


def _desalt(table: pd.DataFrame, allowed: np.ndarray, ppm: float) -> None:
    """Add ``salt``, for a record of several fragments whose precursor fits the largest, and ``desalted``."""
    written = table.written.to_numpy().copy()
    fragments = {text: largest_fragment_smiles(text) for text in table.written.cat.categories if "." in text}
    masses = {text: working_mass(fragment) for text, fragment in fragments.items()}
    table["salt"] = False
    for row in table[table.written.isin(fragments)].itertuples():
        mass, positive = masses[row.written], parse_polarity(row.mode)
        table.at[row.Index, "salt"] = precursor_fits(row.precursor_mz, mass, row.adduct, positive, ppm)
    table["desalted"] = table.salt & allowed
    if table.desalted.any():
        written[table.desalted] = [fragments[text] for text in written[table.desalted]]
        table["written"] = pd.Categorical(written)
        table["shipped_key"] = pd.Categorical(np.where(table.desalted, "", table.shipped_key))


def _read_adducts(table: pd.DataFrame, infer_ppm: float) -> None:
    """Rewrite ``adduct`` in its usual spelling, and add ``polarity``, ``multimer`` and ``ppm``."""
    names = np.full(len(table), UNKNOWN, object)
    polarity = np.zeros(len(table), np.int8)
    precursor = table.precursor_mz.to_numpy()
    mass = table.mass.to_numpy()
    for (text, mode), rows in table.groupby(["adduct", "mode"], observed=True).indices.items():
        positive = parse_polarity(mode)
        polarity[rows] = {True: 1, False: -1, None: 0}[positive]
        if is_missing(text):
            for row in rows:
                if adduct := infer_adduct(precursor[row], mass[row], positive, infer_ppm):
                    names[row] = adduct.name
        elif adduct := parse_adduct(text, positive):
            names[rows] = adduct.name
    table["adduct"] = pd.Categorical(names)
    multimer = np.ones(len(table), np.int8)
    ppm = np.full(len(table), np.nan)
    for name, rows in table.groupby("adduct", observed=True).indices.items():
        if adduct := parse_adduct(name):
            polarity[rows] = np.sign(adduct.charge)
            multimer[rows] = adduct.multimer
            expected = np.where(mass[rows] > 0, adduct.precursor(mass[rows]), np.nan)
            ppm[rows] = (precursor[rows] / expected - 1) * 1e6
    table["polarity"] = polarity
    table["multimer"] = multimer
    table["ppm"] = ppm
    instruments = table.instrument.cat.categories
    spelt = np.where([is_missing(name) for name in instruments], UNKNOWN, instruments)
    table["instrument"] = pd.Categorical(spelt[table.instrument.cat.codes])


def _content_hashes(table: pd.DataFrame, structures: pd.DataFrame) -> np.ndarray:
    hashes = text_hashes(structures.key)[table.structure]
    for name in ("library", "instrument", "adduct", "energies_ev"):
        hashes = mix(hashes) ^ text_hashes(table[name].cat.categories)[table[name].cat.codes]
    for name in ("peaks_hash", "precursor_mz"):
        hashes = mix(hashes) ^ table[name].to_numpy().view(np.uint64)
    return mix(hashes + table.labelled.to_numpy(np.uint64))
