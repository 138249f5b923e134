"""MassSpecGym's files: its TSV of spectra, and its lists of candidates."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from casmi_mlflow.chem.keys import flattened
from casmi_mlflow.data.readers import FORMATS, MOLECULE_ID, SMILES
from casmi_mlflow.data.readers.json_files import json_items
from casmi_mlflow.data.readers.opening import extension, location
from casmi_mlflow.data.readers.records import Record
from casmi_mlflow.data.readers.tables import has_columns, numbers, read_table, table_chunks
from casmi_mlflow.data.readers.values import is_missing, shown
from casmi_mlflow.runtime.messages import CasmiError

_COLUMNS = FORMATS["spectrum_columns"]
_REQUIRED = ("smiles|inchi", "mzs", "intensities", "precursor_mz")
_WHAT = "file of candidates"


def has_peaks(path: Path) -> bool:
    return has_columns(path, "test file", {"mzs": _COLUMNS["mzs"]})


def table_records(path: Path, labelled: bool = True) -> Iterator[Record]:
    for chunk in table_chunks(path, "library", _COLUMNS, _REQUIRED if labelled else _REQUIRED[1:], 8192):
        if "collision_energy" in chunk and chunk["precursor_mz"].str.fullmatch(r"\d+,\d+").any():
            # Where precursors have decimal commas, 30,25 is one energy and not two.
            chunk = chunk.replace({"collision_energy": r"^(\d+),(\d+)$"}, r"\1.\2", regex=True)
        precursors = numbers(chunk["precursor_mz"], path, "library")
        chunk["precursor_mz"] = list(map(str, precursors))
        for line, fields in chunk.to_dict("index").items():
            record = Record(fields)
            try:
                record.mzs, record.intensities = _values(fields["mzs"]), _values(fields["intensities"])
                if len(record.mzs) != len(record.intensities):
                    raise ValueError(f"{len(record.mzs)} against {len(record.intensities)} values")
            except ValueError as error:
                record.fault = (
                    f"{location(path, 'library', line)}: mzs and intensities are not two lists of numbers "
                    f"of one length: {shown(str(error))}."
                )
            yield record


def _values(text: str) -> list[float]:
    return [] if is_missing(text) else [float(word) for word in re.findall(r"[^\s,;\[\]]+", text)]


def read_candidate_lists(path: Path, truths: Mapping[str, str]) -> dict[str, list[str]]:
    """Find each molecule's list by its id, or else by its SMILES in ``truths``. It may have none."""
    # A spectrum that is asked on its own is ID#2, and has the list of ID.
    names = {name: (name, re.sub(r"#\d+$", "", name), text) for name, text in truths.items()}
    wanted = {option for options in names.values() for option in options}
    lists = {name: own for name, own in _lists(path) if name in wanted}
    found = {name: next((lists[one] for one in own if one in lists), []) for name, own in names.items()}
    if lacking := {name: flattened(truths[name]) for name, own in found.items() if not own}:
        forms = set(lacking.values()) - {""}
        stereo_free = {flattened(name): own for name, own in _lists(path) if flattened(name) in forms}
        found |= {name: stereo_free.get(form, []) for name, form in lacking.items()}
    if not any(found.values()):
        raise CasmiError(f"The {_WHAT} {path} has no list under any id or SMILES of the test file.")
    return found


def _lists(path: Path) -> Iterator[tuple[str, list[str]]]:
    if extension(path, _WHAT) != ".json":
        ids, smiles = (*MOLECULE_ID, "identifier"), ("candidate", "candidate_smiles", *SMILES)
        table = read_table(path, _WHAT, {"molecule_id": ids, "smiles": smiles}, ["molecule_id", "smiles"])
        yield from table.groupby("molecule_id").smiles.agg(list).items()
        return
    items = json_items(path, _WHAT, "{}")
    for line, name in items:
        own = next(items, (line, None))[1]
        if not (isinstance(own, list) and all(isinstance(text, str) for text in (name, *own))):
            raise CasmiError(f"{location(path, _WHAT, line)} is not of the form {{query: [SMILES, ...]}}.")
        yield name, own
