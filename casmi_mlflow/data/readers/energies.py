"""Collision energies, which libraries write as free text."""

import re

_NUMBER = re.compile(r"\d+(?:\.\d+)?")
# Numbers that are no energies: a mass in a remark, or a gas pressure.
_REMARK = re.compile(r"\([^)]*m/?z[^)]*\)|\bby\s+ar.*|\bms\d")
_DECIMAL_COMMA = re.compile(r"(?<![\d.,])(\d+),(\d)(?![\d.,])")
_SPREAD = re.compile(rf"({_NUMBER.pattern})\s*(?:±|\+/?-)\s*({_NUMBER.pattern})")


def parse_energy(text: str, precursor: float | None) -> tuple[list[float] | None, str]:
    """The energies in eV, ascending, and the unit as written. Several values mean a merged spectrum.

    Volts and numbers without a unit are taken as eV. A ramp gives its two ends.

    >>> parse_energy("20/30/40", 250.0), parse_energy("Ramp 20%-70%", 250.0)
    (([20.0, 30.0, 40.0], 'unknown'), ([10.0, 35.0], 'NCE'))
    """
    text = _DECIMAL_COMMA.sub(r"\1.\2", _REMARK.sub(" ", text.lower()))
    text = _SPREAD.sub(lambda m: f"{float(m[1]) - float(m[2])} {float(m[1]) + float(m[2])}", text)
    if stated := re.search(r"(?:nce|%).*?(\d+(?:\.\d+)?)\s*ev", text):  # NIST gives both: "NCE=35% 21eV"
        return [float(stated[1])], "eV"
    if "%" in text or re.search(r"(?<![a-z])nce|nominal|normali[sz]ed", text):
        unit = "NCE"
    elif re.search(r"(?<![a-z])k?ev", text):
        unit = "eV"
    elif re.search(r"(?<![a-z])k?v(?:olts?)?\b", text):
        unit = "V"
    else:
        unit = "NCE" if "hcd" in text else "unknown"
    scale = 1000.0 if re.search(r"\d\s*ke?v", text) else 1.0
    if unit == "NCE":
        scale = (precursor or 0.0) / 500
    values = sorted({float(number) * scale for number in _NUMBER.findall(text)})
    is_formula = re.search(r"m/?z", text)
    return (values if values and scale > 0 and not is_formula else None), unit
