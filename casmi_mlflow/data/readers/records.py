"""A text library's record, whatever its format: its fields, and its row in the competition's columns."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np

from casmi_mlflow.chem.adducts import parse_adduct
from casmi_mlflow.chem.keys import parse
from casmi_mlflow.data.readers import FORMATS
from casmi_mlflow.data.readers.values import (
    INCHIKEY,
    is_missing,
    parse_energy,
    parse_polarity,
    smiles_or_inchi,
)
from casmi_mlflow.runtime.messages import CasmiError, warn

FIELDS = FORMATS["fields"]
_USUAL_NAMES = {other: name for name, others in FORMATS["synonyms"].items() for other in others}
#: MS-DIAL has its feature id inside a title or a comment.
_PEAK_ID = re.compile(r"(?:^|\|)\s*PEAKID=(\w+)")
_QUOTED_FIELD = re.compile(r'"([^"=]+)=([^"]*)"')
#: A field inside MSP's Comments: "name=text", name="text" or name=1.5.
_PACKED_FIELD = re.compile(r'"[^"=]+=[^"]*"|(?<![^\s"=])[^\s"=]+=(?:"[^"]*"|\d+\.?\d*)')
MAX_PEAKS = 200_000
NOT_MS2 = "not_ms2"
#: Between an instrument's type and its model.
INSTRUMENT_PARTS = "; "
_INSTRUMENT = ("instrument_type", "analyzer", "manufacturer", "instrument_model")
_LEVEL = re.compile(r"(?=.)(?:ms\s*)?(\d*|n)(?:\.0)?", re.IGNORECASE)
_MODE_NAMES = {True: "positive", False: "negative", None: None}
_KNOWN = set(chain.from_iterable(FIELDS.values()))
#: For each column of a library, a field that fills it, and a test of whether a text looks like its value.
_NEEDED: dict[str, tuple[str, Callable[[str], object]]] = {
    "precursor_mz": ("PRECURSOR_MZ", re.compile(r"[1-9]\d{1,3}[.,]\d+").fullmatch),
    "normalized_smiles": ("SMILES", lambda text: text.startswith("InChI=") or (text[2:] and parse(text))),
    "adduct": ("ADDUCT", re.compile(r"\[?\d?M ?([+-] ?\d?[A-Z][\w +-]*\]?|\])\d?[+-]?").fullmatch),
    "ionization_mode": ("IONMODE", re.compile(r"(?i)pos(itive)?|neg(ative)?").fullmatch),
}


@dataclass
class Record:
    """``fields`` go by their usual names. ``fault`` is a message about peaks that cannot be read.

    ``unusable`` is the reason to drop the record, where its file gives one.
    """

    fields: dict[str, str] = field(default_factory=dict)
    mzs: list[float] = field(default_factory=list)
    intensities: list[float] = field(default_factory=list)
    fault: str = ""
    library: str | None = None
    unusable: str | None = None

    def add_peak(self, mz: float, intensity: float) -> None:
        """One past the limit has the record dropped, so an endless one need cost no memory."""
        if len(self.mzs) <= MAX_PEAKS:
            self.mzs.append(mz)
            self.intensities.append(intensity)

    def lists(self, stated: str) -> bool:
        """Say whether it has the number of peaks that it states, as far as they were kept."""
        return stated.isdecimal() and min(int(stated[:12]), MAX_PEAKS + 1) == len(self.mzs)

    def value(self, name: str) -> str:
        """Return the value of one of `FIELDS`, or ""."""
        return self.first(*FIELDS[name])

    @property
    def reason_to_drop(self) -> str | None:
        level = _LEVEL.fullmatch(self.value("level"))
        return self.unusable or (NOT_MS2 if level and level[1] != "2" else None)

    def first(self, *names: str) -> str:
        return next((text for name in names if not is_missing(text := self.fields.get(name, ""))), "")


def library_row(record: Record) -> dict[str, Any]:
    smiles, name = structure_of(record) or None, record.value("name") or record.first("library_name") or None
    if reason := record.reason_to_drop:
        return {"ingest_lib": record.library, "normalized_smiles": smiles, "name": name, "unusable": reason}
    if record.fault:
        if smiles:
            raise CasmiError(f"{record.fault} Correct it or remove the record.")
        # Nothing is lost with this record, so it need not stop the run.
        warn(f"{record.fault} The record has no structure, so its peaks are left out.")
        record = Record(record.fields, library=record.library)
    precursor = _precursor(record.value("precursor"))
    key = INCHIKEY.fullmatch(record.value("inchikey"))
    instrument = dict.fromkeys(filter(None, map(record.value, _INSTRUMENT)))
    return {
        "ingest_lib": record.library,
        "normalized_smiles": smiles,
        "inchikey": key and key[0],
        "inchikey14": key and key[1],
        "name": name,
        "molecular_formula": record.value("formula") or None,
        "instrument_type": INSTRUMENT_PARTS.join(instrument) or None,
        "precursor_mz": precursor,
        **_energies(record, precursor),
        **_ion(record),
        **_peaks(record),
    }


def structure_of(record: Record) -> str:
    return _structure(record.value("smiles"), record.value("inchi"))


def _energies(record: Record, precursor: float | None) -> dict[str, Any]:
    text = record.value("energy") or (record.value("nce") and f"{record.value('nce')} NCE")
    if record.value("second_energy").strip("0."):
        text = f"{text}/{record.value('second_energy')}"
    is_hcd = record.value("fragmentation").upper() == "HCD"
    decimal_comma = bool(re.match(r"\d+,\d", record.value("precursor")))
    energies, unit = parse_energy(text, precursor, is_hcd, decimal_comma)
    return {
        "collision_energy_ev": energies,
        "collision_energy_orig": text or None,
        "collision_energy_orig_units": unit,
    }


@lru_cache(maxsize=1024)  # a library lists a compound's spectra together
def _structure(smiles: str, inchi: str) -> str:
    """Libraries hold broken SMILES beside sound InChIs. With neither sound, the SMILES stays as evidence."""
    written = smiles_or_inchi(smiles)
    return written if written and (not inchi or parse(written)) else smiles_or_inchi("", inchi) or written


def _precursor(text: str) -> float | None:
    word = text.split()[0] if text else ""  # PEPMASS may go on with an intensity and a charge
    if not re.fullmatch(r"\d,\d{3}", word):  # only there could a comma mark thousands
        word = word.replace(",", ".")
    try:
        return float(word)
    except ValueError:
        return None


def charge_of(record: Record) -> tuple[int, str]:
    """Return the charge's size and its sign as written, or (1, "") where it states none or several."""
    for text in (record.value("charge"), "".join(record.first("pepmass").split()[2:])):
        if stated := re.fullmatch(r"([+-]?)(\d)(?:\.0)?([+-]?)", text):
            return int(stated[2]) or 1, stated[1] or stated[3]  # mzmine writes -0 for a size not known
    return 1, ""


def _polarity(record: Record) -> bool | None:
    # Not `record.first`, which takes a lone "-" for a missing value.
    for name in FIELDS["mode"]:
        if (positive := parse_polarity(record.fields.get(name, ""))) is not None:
            return positive
    # Only a minus tells here: GNPS writes CHARGE=1 in both modes.
    if charge_of(record)[1] == "-":
        return False
    if signed := re.search(r"\s[1-9]([+-])$|\s([+-])[1-9]$", record.first("pepmass")):
        return "+" in signed.groups()
    unknown_ion = next((text for name in FIELDS["adduct"] if "?]" in (text := record.first(name))), None)
    return unknown_ion.endswith("+") if unknown_ion else None  # SIRIUS writes [M+?]+


def _ion(record: Record) -> dict[str, str | None]:
    positive = _polarity(record)
    ending = (record.value("name") or record.value("title")).rpartition(" ")[2]
    stated = [text for name in FIELDS["adduct"] if (text := record.first(name))]
    stated += [ending] if re.search(r"M\]?[+-]", ending) else []
    as_written = record.first("adduct")
    for text in stated:
        if adduct := parse_adduct(text, positive):
            mode = _MODE_NAMES[adduct.charge > 0 if positive is None else positive]
            return {"ionization_mode": mode, "adduct": text, "adduct_orig": as_written or text}
    unread = next((text for text in stated if re.match(r"\[?\d?M[]+-]", text)), None)
    return {"ionization_mode": _MODE_NAMES[positive], "adduct": None, "adduct_orig": as_written or unread}


def _peaks(record: Record) -> dict[str, Any]:
    mzs, intensities = np.array(record.mzs, dtype=float), np.array(record.intensities, dtype=float)
    order = np.argsort(mzs, kind="stable")
    base = float(intensities[np.isfinite(intensities)].max(initial=0))
    return {
        "ms2_mzs": mzs[order],
        "ms2_normalized_intensities": intensities[order] / (base or 1),
        "num_peaks": len(mzs),
        "base_peak_intensity": base or None,
    }


def harmonised(pairs: Iterable[tuple[str, object]]) -> dict[str, str]:
    """Return fields under their usual names. Where several share a name, the first with a value counts."""
    fields: dict[str, str] = {}
    for written, value in pairs:
        name = _field_name(written)
        if name not in fields or is_missing(fields[name]):
            fields[name] = str(value).strip()
        if name in ("title", "comment") and (peak := _PEAK_ID.search(str(value))):
            fields.setdefault("peakid", peak[1])
    return fields


def msp_fields(lines: list[str]) -> dict[str, str]:
    """Return the fields of an MSP record's header."""
    pairs: list[tuple[str, str]] = []
    # MoNA packs fields into the comments; a line of its own goes before those.
    for line in sorted(lines, key=lambda line: line.lower().startswith("comment")):
        name, _, value = line.partition(":")
        name = name.strip().lower()
        if name.startswith("comment"):
            pairs += [*_QUOTED_FIELD.findall(line), ("comment", value)]
        if name == "comments":
            packed = _PACKED_FIELD.findall(value.replace("'", '"'))
            pairs += [text.replace('"', "").partition("=")[::2] for text in packed]
        if name == "synon" and ":" in value:  # as in Golm's "Synon: METB InChI: ..."
            kind, _, value = value.partition(":")
            name = f"synon {kind.strip()}"
        pairs.append((name, value))
    return harmonised(pairs)


@lru_cache(maxsize=4096)
def _field_name(written: str) -> str:
    name = re.sub(r"[.,:;!?]", "", re.sub(r"\s", "_", written.strip().lower()))
    return _USUAL_NAMES.get(name, name)


def with_needed_fields(records: Iterable[Record], path: Path, labelled: bool) -> Iterator[Record]:
    """Yield the records, then refuse them if none has a needed field while an unknown one looks like it."""
    first = list(islice(records := iter(records), 20))
    needs = [column for column in _NEEDED if labelled or column != "normalized_smiles"]
    lacking = {column: names for column in needs if (names := _holders(first, column))}
    for record in chain(first, records):
        row = library_row(Record(record.fields)) if lacking else {}
        lacking = {column: names for column, names in lacking.items() if not row.get(column)}
        yield record
    for column, names in lacking.items():
        raise CasmiError(
            f"No record of {path} has a field that is read as {_NEEDED[column][0]}, but the unknown field "
            f"{' or '.join(names)} looks like it. Give it that name, or remove it."
        )


def _holders(records: list[Record], column: str) -> list[str]:
    """Name the unknown fields in which most values look like those of this column."""
    holders = []
    for name in sorted({name for record in records for name in record.fields} - _KNOWN):
        values = [text for record in records if (text := record.first(name))]
        if 2 * len(list(filter(_NEEDED[column][1], values))) > len(values):
            holders.append(name.upper())
    return holders
