"""Given candidates: MassSpecGym's JSON of {query SMILES: [SMILES]}, the same by id, or a long table."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from casmi_mlflow.chem.keys import flattened
from casmi_mlflow.data.readers.json_files import json_items
from casmi_mlflow.data.readers.opening import extension
from casmi_mlflow.data.readers.tables import MOLECULE_ID, SMILES, location, read_table
from casmi_mlflow.runtime.errors import CasmiError

_WHAT = "file of candidates"


def read_candidate_lists(path: Path, truths: Mapping[str, str]) -> dict[str, list[str]]:
    """For each id of ``truths``, which gives its SMILES as written. One that the file lacks gets none."""
    # A spectrum that is asked on its own is ID#2, and has the list of ID.
    names = {name: (name, re.sub(r"#\d+$", "", name), text) for name, text in truths.items()}
    wanted = {option for options in names.values() for option in options}
    lists = {name: own for name, own in _lists(path) if name in wanted}
    found = {
        name: next((lists[option] for option in options if option in lists), [])
        for name, options in names.items()
    }
    if lacking := {name: flattened(truths[name]) for name, own in found.items() if not own}:
        forms = set(lacking.values()) - {""}
        stereo_free = {flattened(name): own for name, own in _lists(path) if flattened(name) in forms}
        found |= {name: stereo_free.get(form, []) for name, form in lacking.items()}
    if not any(found.values()):
        raise CasmiError(f"The {_WHAT} {path} has no list under any id or SMILES of the test file.")
    return found


def _lists(path: Path) -> Iterator[tuple[str, list[str]]]:
    if extension(path, _WHAT) != ".json":
        columns = {
            "molecule_id": (*MOLECULE_ID, "identifier"),
            "smiles": ("candidate", "candidate_smiles", *SMILES),
        }
        yield from (
            read_table(path, _WHAT, columns, list(columns)).groupby("molecule_id").smiles.agg(list).items()
        )
        return
    items = json_items(path, _WHAT, "{}")
    for line, name in items:
        own = next(items, (line, None))[1]
        if not (
            isinstance(name, str) and isinstance(own, list) and all(isinstance(text, str) for text in own)
        ):
            raise CasmiError(f"{location(path, _WHAT, line)} is not of the form {{query: [SMILES, ...]}}.")
        yield name, own
