"""MGF and MSP: fields, then one peak a line."""

import re
from collections.abc import Iterator
from pathlib import Path

from casmi_mlflow.data.readers.metadata import harmonised, msp_fields
from casmi_mlflow.data.readers.opening import open_text
from casmi_mlflow.data.readers.records import Record
from casmi_mlflow.data.readers.tables import location, plain, shown
from casmi_mlflow.runtime.errors import CasmiError

_PEAK_START = frozenset("0123456789.+-(")
_ONCE_A_RECORD = frozenset(("name", "smiles", "precursormz", "numpeaks"))


def mgf_records(path: Path) -> Iterator[Record]:
    record: Record | None = None
    defaults: list[tuple[str, str]] = []  # fields above the first record apply to every record
    pairs = defaults
    begun = 0
    for number, line in _lines(path, "#;!/"):
        if record is not None and line[0] in _PEAK_START:
            _add_peak(record, line, path, number)
        elif line.upper() == "BEGIN IONS":
            if record is not None:
                break
            record = Record()
            pairs = []
            begun = number
        elif record is not None and line.upper() == "END IONS":
            record.fields = harmonised(pairs + defaults)
            yield record
            record, pairs = None, []
        elif "=" in line:
            name, _, value = line.partition("=")
            pairs.append((name, value))
        elif record is not None:
            _add_peak(record, line, path, number)
        elif line.upper() == "END IONS":
            raise CasmiError(
                f"{location(path, 'library', number)}: END IONS has no BEGIN IONS. Add that line."
            )
    if record is not None:
        raise CasmiError(
            f"{location(path, 'library', begun)}: BEGIN IONS has no END IONS. "
            "Add that line, or check that the file is complete."
        )


def msp_records(path: Path) -> Iterator[Record]:
    record = Record()
    begun = 0
    header: list[str] = []
    seen: set[str] = set()
    for number, line in _lines(path, "#"):
        if line[0] in _PEAK_START or ":" not in line:
            if "numpeaks" in seen or (header and line[0].isdigit()):
                _add_msp_peaks(record, line, path, number)
            continue
        name = plain(line.partition(":")[0])
        if record.mzs or record.fault or "numpeaks" in seen or name in seen:
            yield _finished(record, header, path, begun)
            record, header, seen = Record(), [], set()
        begun = begun if header else number
        header.append(line)
        seen |= {name} & _ONCE_A_RECORD
    if header:
        yield _finished(record, header, path, begun)


def _lines(path: Path, comment_marks: str) -> Iterator[tuple[int, str]]:
    with open_text(path, "library") as file:
        for number, text in enumerate(file, 1):
            line = text.lstrip("\ufeff").strip()  # joined files keep each part's byte-order mark
            if line and line[0] not in comment_marks:
                yield number, line


def _add_peak(record: Record, line: str, path: Path, number: int) -> None:
    try:
        mz, intensity = map(float, line.split(None, 2)[:2])  # a charge or an annotation may follow
    except ValueError:
        record.fault = record.fault or (
            f"{location(path, 'library', number)}: {shown(line)} is not a peak "
            "(m/z, a space and intensity, with decimal points)."
        )
    else:
        record.add_peak(mz, intensity)


def _add_msp_peaks(record: Record, line: str, path: Path, number: int) -> None:
    """NIST's format allows several peaks on a line."""
    try:
        values = [float(word) for word in re.findall(r"[^\s;:()]+", re.sub(r'"[^"]*"', " ", line))]
    except ValueError:
        values = []
    if values and len(values) % 2 == 0:
        for mz, intensity in zip(values[::2], values[1::2], strict=True):
            record.add_peak(mz, intensity)
    else:
        _add_peak(record, line, path, number)


def _finished(record: Record, header: list[str], path: Path, begun: int) -> Record:
    record.fields = msp_fields(header)
    stated = record.first("num_peaks")
    if not record.fault and stated.isdecimal() and not record.lists(stated):
        record.fault = (
            f"{location(path, 'library', begun)}: the record that starts here says Num Peaks: {stated} "
            f"but lists {len(record.mzs)}."
        )
    return record
