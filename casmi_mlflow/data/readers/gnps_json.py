"""GNPS's JSON export: an array of records, which can run to gigabytes."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from casmi_mlflow.data.readers.metadata import harmonised
from casmi_mlflow.data.readers.opening import MAX_LINE, open_text
from casmi_mlflow.data.readers.records import Record
from casmi_mlflow.data.readers.tables import location, shown
from casmi_mlflow.data.readers.values import is_missing
from casmi_mlflow.runtime.errors import CasmiError

_BETWEEN = re.compile(r"[\s,\[\]]*")
_READ_CHARACTERS = 1 << 20


def json_records(path: Path) -> Iterator[Record]:
    for count, (line, item) in enumerate(_items(path), 1):
        if not isinstance(item, dict) or (count == 1 and "peaks_json" not in item):
            raise CasmiError(
                f"{location(path, 'library', line)}: record {count} has no peaks_json. "
                "Give a GNPS export, which is a list of records with that field."
            )
        peaks = item.pop("peaks_json", None) or []
        record = Record(harmonised(item.items()))
        try:
            if isinstance(peaks, str):
                peaks = [] if is_missing(peaks) else json.loads(peaks)
            for mz, intensity in peaks:
                record.mzs.append(float(mz))
                record.intensities.append(float(intensity))
        except (ValueError, TypeError):
            record.fault = (
                f"{location(path, 'library', line)}: peaks_json of record {count} is not a list of "
                f"[m/z, intensity]: {shown(str(peaks))}."
            )
        yield record


def _items(path: Path) -> Iterator[tuple[int, Any]]:
    """Each element and the line it starts on, holding little more than one in memory."""
    decoder = json.JSONDecoder()
    text = ""
    at = 0
    line = 1
    depth = 0
    with open_text(path, "library") as file:
        while True:
            gap = _BETWEEN.match(text, at)[0]  # type: ignore[index]
            at += len(gap)
            line += gap.count("\n")
            depth += gap.count("[") - gap.count("]")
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
                    f"{location(path, 'library', line)} is not valid JSON ({error.msg}), or has a record of "
                    f"over {MAX_LINE:,} characters. "
                    "Correct it, or check that the file is complete."
                ) from error
            yield line, item
            line += text.count("\n", at, end)
            at = end
