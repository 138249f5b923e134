"""How files spell a missing value, a polarity, a structure and an energy, so that all are read alike."""

import re
from functools import lru_cache

from rdkit import Chem, rdBase

from casmi_mlflow.chem.keys import MAX_HEAVY_ATOMS, MAX_SMILES_LENGTH, parse

_MISSING = {"", "-", "nan", "na", "n/a", "#n/a", "<na>", "null", "none", "unknown"}
INCHIKEY = re.compile(r"(?:InChIKey=)?([A-Z]{14})(?:-[A-Z]{10}(?:-[A-Z])?)?")
# An InChI takes up to about three times the characters of its SMILES.
_MAX_INCHI_LENGTH = 3 * MAX_SMILES_LENGTH
_POSITIVE = re.compile(r"p|pos.*|\+|\+ve|\+1|1\+")
_NEGATIVE = re.compile(r"n|neg.*|-|-ve|-1|1-")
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


def is_missing(text: str) -> bool:
    """Say whether this is how some program writes "no value".

    Not for ids, where NA is a name, nor for a polarity, where "-" is negative.
    """
    return text.lower() in _MISSING


def parse_polarity(text: str) -> bool | None:
    """Return True for positive, False for negative, and None for a missing value or any other text.

    >>> parse_polarity("ESI+"), parse_polarity("-"), parse_polarity("N/A")
    (True, False, None)
    """
    word = text.strip().lower().removeprefix("esi").removesuffix("mode").strip()
    if _POSITIVE.fullmatch(word):
        return True
    if _NEGATIVE.fullmatch(word):
        return False
    return None


def smiles_or_inchi(smiles: str, inchi: str = "") -> str:
    """Return the SMILES as written, else the InChI as a SMILES, else "".

    >>> smiles_or_inchi("N/A", '"InChI=1S/C2H6O/c1-2-3/h3H,2H2,1H3"')
    'CCO'
    """
    smiles = smiles.strip("\"' ")
    if smiles.startswith("InChI="):
        return _from_inchi(smiles)
    return _from_inchi(inchi.strip("\"' ")) if is_missing(smiles) else smiles


@lru_cache(maxsize=1024)  # a library lists a compound's spectra together
def _from_inchi(inchi: str) -> str:
    if is_missing(inchi) or len(inchi) > _MAX_INCHI_LENGTH or not inchi.isascii():
        return ""
    # GNPS has the prefix once, twice or not at all, and now and then a SMILES after it.
    body = inchi.rpartition("InChI=")[2]
    if not body.startswith("1"):
        return body if parse(body) else ""
    # A few characters can state thousands of molecules, on which RDKit spends many seconds.
    copies = re.findall(r"[/.](\d+)[A-Z]", body)
    if sum(map(float, copies)) > MAX_HEAVY_ATOMS:
        return ""
    with rdBase.BlockLogs():
        mol = Chem.MolFromInchi(f"InChI={body}", logLevel=None)
        return "" if mol is None else Chem.MolToSmiles(mol)


def parse_energy(
    text: str, precursor: float | None, is_hcd: bool = False, decimal_comma: bool = False
) -> tuple[list[float] | None, str]:
    """Return the energies in eV, ascending, and the unit as written. Several values mean a merged spectrum.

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
    are_round = first[-1] in "05" and second[-1] in "05"
    return are_round and len(second) > 1 and second[0] != "0" and int(first) < int(second)


def prior_column(name: str) -> str:
    """Name the column for one of the user's priors, so that it cannot clash with a column of ours."""
    return f"prior.{name}"


def is_inchikey(text: str) -> bool:
    """Recognise an InChIKey or its first block, unless those 14 letters also spell a chain of atoms.

    >>> is_inchikey("LFQSCWFLJHTTHZ"), is_inchikey("CCCCCCCCCCCCCO")
    (True, False)
    """
    return bool(INCHIKEY.fullmatch(text)) and not set(text) <= set("BCNOPSFI")


def shown(text: str, limit: int = 80) -> str:
    return repr(text if len(text) <= limit else text[:limit] + "...")


@lru_cache(maxsize=4096)
def plain(name: str) -> str:
    text = re.sub(r"[\W_]", "", name).lower()
    return f"#{text}#" if re.fullmatch(r"#\w+#", name.strip()) else text  # GNPS has both #Scan# and Scan
