"""From a text library's record, whatever its format, to a row in the competition's columns."""

import re
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np

from casmi_mlflow.chem.adducts import parse_adduct
from casmi_mlflow.chem.keys import parse
from casmi_mlflow.data.readers.fields import FIELDS
from casmi_mlflow.data.readers.inchi import smiles_or_inchi
from casmi_mlflow.data.readers.tables import INCHIKEY
from casmi_mlflow.data.readers.values import is_missing, parse_polarity
from casmi_mlflow.runtime.errors import CasmiError
from casmi_mlflow.runtime.progress import warn

_NUMBER = re.compile(r"\d+(?:\.\d+)?(?:e[+-]?\d{1,2}(?!\d))?")
# Numbers that are no energies: a mass in a remark, an MS level, or those of a gas and its pressure.
_REMARK = re.compile(
    r"\([^)]*m/?z[^)]*\)|\bby\s+ar.*|\bms\d"
    r"|(?<![a-uw-z])(?:n2o?|o2|h2|co2|sf6|ch4|nh3)(?![a-z\d])"
    rf"|{_NUMBER.pattern}\s*(?:m?torr|m?bar|m?pa|psi)\b"
)
_ONE_COMMA = re.compile(r"(?<![\d.,\[])(\d+),(\d+)(?![\d.,\]])")
_SPREAD = re.compile(rf"({_NUMBER.pattern})\s*(?:±|\+/?-)\s*({_NUMBER.pattern})")
_IN_EV = re.compile(rf"(?:{_NUMBER.pattern}\s*[-/,]\s*)*{_NUMBER.pattern}\s*ev")
MAX_PEAKS = 200_000
NOT_MS2 = "not_ms2"
#: Between an instrument's type and its model.
INSTRUMENT_PARTS = "; "
_LEVEL = re.compile(r"(?=.)(?:ms\s*)?(\d*|n)(?:\.0)?", re.IGNORECASE)
_MODE_NAMES = {True: "positive", False: "negative", None: None}


def parse_energy(
    text: str, precursor: float | None, is_hcd: bool = False, decimal_comma: bool = False
) -> tuple[list[float] | None, str]:
    """The energies in eV, ascending, and the unit as written. Several values mean a merged spectrum.

    Volts are taken as eV. So is a number without a unit, unless the fragmentation ``is_hcd``. A ramp gives
    its two ends. ``decimal_comma`` says that the record writes other numbers that way.

    >>> parse_energy("20/30/40", 250.0), parse_energy("Ramp 20%-70%", 250.0)
    (([20.0, 30.0, 40.0], 'unknown'), ([10.0, 35.0], 'NCE'))
    """
    text = _REMARK.sub(" ", text.lower())
    text = _ONE_COMMA.sub(lambda m: m[0] if _are_steps(m) and not decimal_comma else f"{m[1]}.{m[2]}", text)
    text = _SPREAD.sub(lambda m: f"{float(m[1]) - float(m[2])}/{float(m[1]) + float(m[2])}", text)
    if re.search(r"(?<![a-z])nce|%", text) and (stated := _IN_EV.findall(text)):  # both are given
        return sorted(set(map(float, _NUMBER.findall(" ".join(stated))))), "eV"
    if "%" in text or re.search(r"(?<![a-z])nce|nominal|normali[sz]ed", text):
        unit = "NCE"
    elif re.search(r"(?<![a-z])k?ev", text):
        unit = "eV"
    elif re.search(r"(?<![a-z])k?v(?:olts?)?\b", text):
        unit = "V"
    else:
        unit = "NCE" if text and (is_hcd or "hcd" in text) else "unknown"
    scale = 1000.0 if re.search(r"\d\s*ke?v", text) else 1.0
    if unit == "NCE":
        scale = (precursor or 0.0) / 500
    values = sorted({float(number) * scale for number in _NUMBER.findall(text)})
    is_formula = re.search(r"m/?z", text)
    return (values if values and scale > 0 and not is_formula else None), unit


def _are_steps(pair: re.Match[str]) -> bool:
    """Stepped energies are round and ascend, as in 20,40. Anything else with one comma is a decimal."""
    first, second = pair[1][:6], pair[2][:6]
    return (
        len(second) > 1
        and second[0] != "0"
        and int(first) < int(second)
        and first[-1] in "05"
        and second[-1] in "05"
    )


@dataclass
class Record:
    """``fields`` are named as matchms names them. ``fault`` is a message about peaks that cannot be read.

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
        """Whether it has the number of peaks that it states, as far as they were kept."""
        return stated.isdecimal() and min(int(stated[:12]), MAX_PEAKS + 1) == len(self.mzs)

    def value(self, name: str) -> str:
        """That of one of `FIELDS`, or ""."""
        return self.first(*FIELDS[name])

    @property
    def reason_to_drop(self) -> str | None:
        level = _LEVEL.fullmatch(self.value("level"))
        return self.unusable or (NOT_MS2 if level and level[1] != "2" else None)

    def first(self, *names: str) -> str:
        return next((text for name in names if not is_missing(text := self.fields.get(name, ""))), "")


def library_row(record: Record) -> dict[str, Any]:
    if reason := record.reason_to_drop:
        return {"ingest_lib": record.library, "unusable": reason}
    smiles = structure_of(record)
    if record.fault:
        if smiles:
            raise CasmiError(f"{record.fault} Correct it or remove the record.")
        # Nothing is lost with this record, so it need not stop the run.
        warn(f"{record.fault} The record has no structure, so its peaks are left out.")
        record = Record(record.fields, library=record.library)
    precursor = _precursor(record.value("precursor"))
    key = INCHIKEY.fullmatch(record.value("inchikey"))
    instrument = dict.fromkeys(filter(None, map(record.value, ("instrument_type", "instrument_model"))))
    return {
        "ingest_lib": record.library,
        "normalized_smiles": smiles or None,
        "inchikey": key and key[0],
        "inchikey14": key and key[1],
        "name": record.value("name") or record.first("library_name") or None,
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
    energies, unit = parse_energy(
        text,
        precursor,
        is_hcd=record.value("fragmentation").upper() == "HCD",
        decimal_comma=bool(re.match(r"\d+,\d", record.value("precursor"))),
    )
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
    """Its size, and its sign as written. (1, "") where it states none, or several."""
    for text in (record.value("charge"), "".join(record.first("pepmass").split()[2:])):
        if stated := re.fullmatch(r"([+-]?)([1-9])(?:\.0)?([+-]?)", text):
            return int(stated[2]), stated[1] or stated[3]
    return 1, ""


def _polarity(record: Record) -> bool | None:
    # Not `record.first`, which takes a lone "-" for a missing value.
    for name in FIELDS["mode"]:
        if (positive := parse_polarity(record.fields.get(name, ""))) is not None:
            return positive
    # Only a minus tells here: GNPS writes CHARGE=1 in both modes.
    if re.fullmatch(r"-[1-9]|[1-9]-", record.value("charge")):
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
    for text in stated:
        if adduct := parse_adduct(text, positive):
            if positive is None:
                positive = adduct.charge > 0
            return {
                "ionization_mode": _MODE_NAMES[positive],
                "adduct": text,
                "adduct_orig": record.first("adduct") or text,
            }
    return {
        "ionization_mode": _MODE_NAMES[positive],
        "adduct": None,
        "adduct_orig": record.first("adduct")
        or next((text for text in stated if re.match(r"\[?\d?M[]+-]", text)), None),
    }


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
