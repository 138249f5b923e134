"""The JSON of GNPS, MoNA and mzmine, as an array or a record a line. It can run to gigabytes."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from casmi_mlflow.data.readers.opening import MAX_LINE, location, open_text
from casmi_mlflow.data.readers.records import Record, harmonised
from casmi_mlflow.data.readers.values import is_missing, shown
from casmi_mlflow.runtime.messages import CasmiError

_PEAK_FIELDS = ("peaks_json", "signals", "peaks", "spectrum")
_READ_CHARACTERS = 1 << 20


def json_records(path: Path) -> Iterator[Record]:
    for count, (line, item) in enumerate(json_items(path, "library"), 1):
        if not isinstance(item, dict) or (count == 1 and not item.keys() & set(_PEAK_FIELDS)):
            raise CasmiError(
                f"{location(path, 'library', line)}: record {count} has no peaks_json, signals or spectrum, "
                "so this is a format that is not read. JSON is read as GNPS, mzmine and MoNA write it."
            )
        name = next((name for name in _PEAK_FIELDS if name in item), _PEAK_FIELDS[0])
        peaks = item.pop(name, None) or []
        record = Record(harmonised(_mona_fields(item) if "metaData" in item else item.items()))
        try:
            for mz, intensity in _pairs(peaks):
                record.add_peak(float(mz), float(intensity))
        except (ValueError, TypeError):
            record.fault = (
                f"{location(path, 'library', line)}: {name} of record {count} is not a list of "
                f"[m/z, intensity]: {shown(str(peaks))}."
            )
        yield record


def _pairs(peaks: Any) -> Any:
    if not isinstance(peaks, str):
        return peaks
    if is_missing(peaks):
        return []
    if peaks.lstrip().startswith("["):
        return json.loads(peaks)
    return (pair.split(":") for pair in peaks.split())


def _mona_fields(item: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """In MoNA each field is a name and a value in a list, of the record or of its compound."""
    compound = next(iter(item.get("compound") or [{}]))
    for entry in (*item["metaData"], *compound.get("metaData", [])):
        name, value = str(entry.get("name")), entry.get("value")
        yield name, f"{value} {entry['unit']}" if "energy" in name and entry.get("unit") else value
    yield from (("name", names.get("name")) for names in compound.get("names", []))
    yield "inchi", compound.get("inchi")
    yield "inchikey", compound.get("inchiKey")


def json_items(path: Path, what: str, brackets: str = "[]") -> Iterator[tuple[int, Any]]:
    """Yield each element and the line it starts on, holding little more than one in memory.

    With the brackets of an object, its keys and values come in turn.
    """
    between = re.compile(rf"[\s,:{re.escape(brackets)}]*")
    decoder = json.JSONDecoder()
    text = ""
    at = 0
    line = 1
    depth = 0
    with open_text(path, what) as file:
        while True:
            gap = between.match(text, at)[0]  # type: ignore[index]
            at += len(gap)
            line += gap.count("\n")
            depth += gap.count(brackets[0]) - gap.count(brackets[1])
            try:
                item, end = decoder.raw_decode(text, at)
            except json.JSONDecodeError as error:
                if len(text) - at <= MAX_LINE and (more := file.read(max(_READ_CHARACTERS, len(text) - at))):
                    text, at = text[at:] + more, 0
                    continue
                if at == len(text) and depth == 0:
                    return
                line += text.count("\n", at, error.pos)
                raise CasmiError(
                    f"{location(path, what, line)} is not valid JSON ({error.msg}), or has a record of "
                    f"over {MAX_LINE:,} characters. Correct it, or check that the file is complete."
                ) from error
            yield line, item
            line += text.count("\n", at, end)
            at = end
