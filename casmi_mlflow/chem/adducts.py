"""Adducts are parsed, not listed: libraries hold over a hundred, in many spellings."""

import math
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache

from rdkit import Chem

ELECTRON = 0.000548579909
UNKNOWN = "unknown"

_TABLE = Chem.GetPeriodicTable()
_ELEMENTS = {_TABLE.GetElementSymbol(z): _TABLE.GetMostCommonIsotopeMass(z) for z in range(1, 100)}
_ISOTOPE_STEP = 1.0033548  # NIST writes +i for each heavy carbon
_ELEMENTS["i"] = _ISOTOPE_STEP
_SHORTHAND = {
    "FA": "CH2O2", "HFA": "CH2O2", "FORMATE": "CHO2", "HAC": "C2H4O2", "ACOH": "C2H4O2", "HOAC": "C2H4O2",
    "AC": "C2H3O2", "OAC": "C2H3O2", "ACETATE": "C2H3O2", "ACN": "C2H3N", "MECN": "C2H3N", "MEOH": "CH4O",
    "TFA": "C2HF3O2", "DMSO": "C2H6OS", "ISOPROP": "C3H8O", "NA": "Na", "CL": "Cl", "BR": "Br", "LI": "Li",
}  # fmt: skip
_ION_CHARGES = {
    **dict.fromkeys(["H", "NA", "K", "LI", "NH4"], 1),
    **dict.fromkeys(["CA", "MG", "HNA", "HK"], 2),
    **dict.fromkeys(["CL", "BR", "HCOO", "FORMATE", "CH3COO", "AC", "OAC", "ACETATE"], -1),
}
# The competition's spellings, which every other spelling of the same ion is turned into.
_USUAL = (
    "[M+H]+", "[M+NH4]+", "[M-H2O+H]+", "[M-2H2O+H]+", "[M+Na]+", "[M+K]+", "[M-H]-", "[M-H2O-H]-",
    "[M+CH2O2-H]-", "[M+Cl]-", "[M+C2H4O2-H]-", "[M+Br]-", "[M+Li]+", "[M+2H]2+", "[M-2H]2-", "[2M+H]+",
    "[2M+Na]+", "[2M+K]+", "[2M+NH4]+", "[2M-H]-", "[2M+CH2O2-H]-", "[2M+Na-2H]-", "[M+Na-2H]-", "[M]+",
    "[M]-",
)  # fmt: skip
_BRACKETED = re.compile(r"\[(\d?)M((?:[+-][A-Za-z0-9]+)*)\](\d?[+-]+|[+-]\d)?[*.•]?", re.IGNORECASE)
_BARE = re.compile(r"(\d?)M((?:[+-][A-Za-z0-9]+)*)([+-]+)?[*.•]?", re.IGNORECASE)

Change = tuple[tuple[str, int], ...]


@dataclass(frozen=True)
class Adduct:
    name: str
    multimer: int
    charge: int
    shift: float

    def precursor(self, mass: float) -> float:
        return (self.multimer * mass + self.shift) / abs(self.charge)

    def neutral_mass(self, precursor: float) -> float:
        return (precursor * abs(self.charge) - self.shift) / self.multimer


@lru_cache(maxsize=4096)
def parse_adduct(text: str, positive: bool | None = None) -> Adduct | None:
    """Read an adduct, or return None. ``positive`` supplies the sign when the text has none.

    >>> parse_adduct("[M+HCOO]-").name, parse_adduct("M+FA-H").name, parse_adduct("[M+H-H2O]+").name
    ('[M+CH2O2-H]-', '[M+CH2O2-H]-', '[M-H2O+H]+')
    >>> round(parse_adduct("[M+2H]2+").precursor(500.0), 4)
    251.0073
    """
    text = re.sub(r"\s", "", text).replace("\N{MINUS SIGN}", "-").replace("\N{EN DASH}", "-")
    if text.count("[") != text.count("]"):  # GNPS has names that end in M+2H]
        text = f"[{text}" if "]" in text else text.removeprefix("[")
    text = re.sub(r"(?<=[+\-\d])H20(?!\d)", "H2O", text)  # a common slip of the finger
    if not positive or text.endswith("-"):
        text = re.sub(r"(?<=M)\+FA(?=\]?(\d?-)?$)", "+HCOO", text)  # the usual name for the formate ion
    parts = _parts(re.sub(r"\+FA(?=\]\d?-$)", "+HCOO", text))
    if parts is None:
        return None
    multimer, terms, change, charge = parts
    if not charge:
        signs = {q for m, c, q in _usual() if (m, c) == (multimer, change)}
        if len(signs) == 1:
            charge = signs.pop()
        elif carried := _carried_charge(terms):
            charge = carried
        elif positive is None:
            return None
        else:
            charge = 1 if positive else -1
    size = "" if abs(charge) == 1 else abs(charge)
    written = f"[{multimer if multimer > 1 else ''}M{terms}]{size}{'+' if charge > 0 else '-'}"
    shift = sum(_ELEMENTS[element] * count for element, count in change) - charge * ELECTRON
    return Adduct(_usual().get((multimer, change, charge), written), multimer, charge, shift)


@lru_cache(maxsize=500_000)
def formula_mass(formula: str) -> float:
    """Return the monoisotopic mass of a plain, neutral formula. NaN for any other text.

    >>> round(formula_mass("C2H6O"), 5), formula_mass("C5H14NO+")
    (46.04186, nan)
    """
    if not re.fullmatch(r"(?:[A-Z][a-z]?\d{0,4})+", formula):
        return math.nan
    atoms = re.findall(r"([A-Z][a-z]?)(\d*)", formula)
    return sum(_ELEMENTS.get(element, math.nan) * int(count or 1) for element, count in atoms)


def neutral_masses(adducts: Iterable[str], precursors: Iterable[float]) -> list[float]:
    """Return the mass that each precursor implies, or NaN where the adduct cannot be read."""
    return [
        adduct.neutral_mass(precursor) if (adduct := parse_adduct(text)) else float("nan")
        for text, precursor in zip(adducts, precursors, strict=True)
    ]


def infer_adduct(precursor: float, mass: float, positive: bool | None, ppm: float) -> Adduct | None:
    """Return the one usual adduct that explains a precursor; None if none does, or several do."""
    fits = [
        adduct
        for adduct in map(parse_adduct, _USUAL)
        if adduct is not None
        and positive in (None, adduct.charge > 0)
        and abs(adduct.precursor(mass) - precursor) <= precursor * ppm * 1e-6
    ]
    return fits[0] if len(fits) == 1 else None


def precursor_fits(precursor: float, mass: float, adduct: str, positive: bool | None, ppm: float) -> bool:
    """Tell whether a precursor fits under its adduct, or under a usual one if that cannot be read."""
    if stated := parse_adduct(adduct, positive):
        return abs(stated.precursor(mass) / precursor - 1) <= ppm * 1e-6
    return infer_adduct(precursor, mass, positive, ppm) is not None


def _carried_charge(terms: str) -> int:
    """Return the charge of the ions that are added and taken away, for an adduct written without one."""
    return sum(
        int(f"{sign}{times or 1}") * _ION_CHARGES.get(group.upper(), 0)
        for sign, times, group in re.findall(r"([+-])(\d*)([^+-]*)", terms)
    )


def _parts(text: str) -> tuple[int, str, Change, int] | None:
    match = _BRACKETED.fullmatch(text) or _BARE.fullmatch(text)
    if match is None or match[1] == "0":
        return None
    change: Counter[str] = Counter()
    for sign, times, group in re.findall(r"([+-])(\d*)([^+-]*)", match[2]):
        if group == "i" and "M" in text:
            change["i"] += int(f"{sign}{times or 1}")
            continue
        formula = _SHORTHAND.get(group.upper(), group.upper() if group.islower() else group)
        atoms = re.findall(r"([A-Z][a-z]?)(\d*)", formula)
        if not atoms or "".join(map("".join, atoms)) != formula or any(a not in _ELEMENTS for a, _ in atoms):
            return None
        for element, count in atoms:
            change[element] += int(f"{sign}{times or 1}") * int(count or 1)
    ending = match[3] or ""
    charge = int(re.sub(r"\D", "", ending) or len(ending)) * (1 if "+" in ending else -1)
    return int(match[1] or 1), match[2], tuple(sorted((e, n) for e, n in change.items() if n)), charge


@lru_cache(maxsize=1)
def _usual() -> dict[tuple[int, Change, int], str]:
    return {(p[0], p[2], p[3]): name for name in _USUAL if (p := _parts(name))}
