"""Which records of a test file are one molecule, and what it is called."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import lru_cache
from itertools import chain, count
from typing import Any

import numpy as np
import pandas as pd

from casmi_mlflow.chem.adducts import neutral_masses, parse_adduct
from casmi_mlflow.data.readers.records import Record

#: What a file may call a record by.
LABELS = ("identifier", "feature", "name", "title", "scan", "file")
#: Two precursors this close are one ion, even if one of them was measured badly.
SAME_ION_PPM = 50
_SAME_PEAK = 6  # seconds
_USUAL = ("[M+H]+", "[M+NH4]+", "[M-H2O+H]+", "[M+Na]+", "[M+K]+", "[M-H]-", "[M+CH2O2-H]-", "[M+Cl]-")


def labels_of(record: Record) -> dict[str, Any]:
    """Read a record's `LABELS`, and the retention time with its unit, where the file states one."""
    labels: dict[str, Any] = {name: record.value(name) for name in LABELS}
    labels |= {name: "" for name in ("feature", "scan") if labels[name] == "-1"}
    for field, unit in (("seconds", "s"), ("minutes", "min"), ("retention_time", "")):
        if time := re.fullmatch(r"(\d+(?:[.,]\d*)?)\s*(min|s)?[a-z]*", record.value(field).lower()):
            return labels | {"retention_time": float(time[1].replace(",", ".")), "time_unit": time[2] or unit}
    return labels | {"retention_time": math.nan, "time_unit": ""}


def molecule_ids(records: pd.DataFrame) -> tuple[list[str], list[str]]:
    """Return an id for each row, and the names and ids under which the file has several molecules.

    ``records`` has `labels_of` each, with its ``precursor_mz``, ``adduct`` and ``normalized_smiles``.
    """
    # A run is seldom over an hour, or under a minute.
    plain_unit = 60 if records.retention_time.max() <= 60 else 1
    factors = records.time_unit.map({"s": 1, "min": 60, "": plain_unit})
    rows = list(records.assign(seconds=records.retention_time * factors).itertuples())
    groups: dict[tuple[str, str, str], list[Any]] = defaultdict(list)
    for row, (kind, text) in zip(rows, _called(rows), strict=True):
        groups[row.file, kind, text].append(row)
    molecules = [(*group, part) for group, own in groups.items() for part in _apart(own, group[1])]
    per_file, per_text = Counter(file for file, *_ in molecules), Counter(text for _, _, text, _ in molecules)
    ids, taken = [""] * len(rows), set[str]()
    for file, kind, text, part in molecules:
        if file and per_file[file] == 1 and (per_text[text] > 1 or kind in ("scan", "position")):
            text = file
        numbered = (f"{text}#{number}" for number in count(1))
        options = numbered if per_text[text] > 1 else chain([text], numbered)
        name = next(one for one in options if one not in taken and (one == text or one not in per_text))
        taken.add(name)
        for row in part:
            ids[row.Index] = name
    shared = Counter((file, text) for file, _, text, _ in molecules)
    return ids, [text for (_, text), times in shared.items() if times > 1]


def _called(rows: list[Any]) -> Iterator[tuple[str, str]]:
    """A feature goes by its name or title, if that is its alone."""
    pairs = {(row.file, row.feature, row.name or row.title) for row in rows}
    per_feature, per_name = Counter(pair[:2] for pair in pairs), Counter(pair[::2] for pair in pairs)
    for number, row in enumerate(rows, 1):
        name = row.name or row.title
        if row.identifier:
            yield "identifier", row.identifier
        elif row.feature:
            is_named = name and per_feature[row.file, row.feature] == per_name[row.file, name] == 1
            yield "feature", name if is_named else row.feature
        elif name or row.scan:
            yield ("name", name) if name else ("scan", row.scan)
        else:
            yield "position", f"spectrum_{number}"


def _apart(rows: list[Any], kind: str) -> list[list[Any]]:
    """The molecules among records that are called alike. A stated structure or identifier settles it."""
    if len(rows) == 1 or kind == "identifier" or any(row.normalized_smiles for row in rows):
        return [rows]
    parts: list[list[Any]] = []
    for row in sorted(rows, key=lambda row: not row.precursor_mz > 0):  # one without joins the first
        elutes_with = (part for part in parts if kind == "feature" or _elute_together(part, row))
        if (part := next((part for part in elutes_with if _could_be_one(part[0], row)), None)) is None:
            parts.append(part := [])
        part.append(row)
    return parts


def _elute_together(part: list[Any], row: Any) -> bool:
    return any(not abs(row.seconds - other.seconds) > _SAME_PEAK for other in (part[0], part[-1]))


def _could_be_one(first: Any, second: Any) -> bool:
    if (first.adduct and second.adduct) or not second.precursor_mz > 0:
        return True
    ours, theirs = (_neutral_masses(row.adduct, row.precursor_mz) for row in (first, second))
    return bool((np.abs(ours[:, None] - theirs) <= SAME_ION_PPM * 1e-6 * first.precursor_mz).any())


@lru_cache(maxsize=4096)
def _neutral_masses(adduct: str, precursor: float) -> np.ndarray:
    names = [adduct] if parse_adduct(adduct) else _USUAL
    return np.array(neutral_masses(names, [precursor] * len(names)))
