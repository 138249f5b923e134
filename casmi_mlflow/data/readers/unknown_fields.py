"""Refusing a file of spectra that has a needed field only under a name that is not known."""

import re
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from pathlib import Path

from casmi_mlflow.chem.keys import parse
from casmi_mlflow.data.readers.records import FIELDS, Record, library_row
from casmi_mlflow.runtime.errors import CasmiError

_KNOWN = set(chain.from_iterable(FIELDS.values()))
#: For each column of a library, a field that fills it, and a test of whether a text looks like its value.
_NEEDED: dict[str, tuple[str, Callable[[str], object]]] = {
    "precursor_mz": ("PRECURSOR_MZ", re.compile(r"[1-9]\d{1,3}[.,]\d+").fullmatch),
    "normalized_smiles": ("SMILES", lambda text: text.startswith("InChI=") or (text[2:] and parse(text))),
    "adduct": ("ADDUCT", re.compile(r"\[?\d?M ?([+-] ?\d?[A-Z][\w +-]*\]?|\])\d?[+-]?").fullmatch),
    "ionization_mode": ("IONMODE", re.compile(r"(?i)pos(itive)?|neg(ative)?").fullmatch),
}


def with_needed_fields(records: Iterable[Record], path: Path, labelled: bool) -> Iterator[Record]:
    """Yield the records, then refuse them if none has a needed field while an unknown one looks like it."""
    first = list(islice(records := iter(records), 20))
    needs = [column for column in _NEEDED if labelled or column != "normalized_smiles"]
    lacking = {column: names for column in needs if (names := _holders(first, column))}
    for record in chain(first, records):
        row = library_row(Record(record.fields)) if lacking else {}
        lacking = {column: names for column, names in lacking.items() if not row.get(column)}
        yield record
    for column, names in lacking.items():
        raise CasmiError(
            f"No record of {path} has a field that is read as {_NEEDED[column][0]}, but the unknown field "
            f"{' or '.join(names)} looks like it. Give it that name, or remove it."
        )


def _holders(records: list[Record], column: str) -> list[str]:
    """Name the unknown fields in which most values look like those of this column."""
    holders = []
    for name in sorted({name for record in records for name in record.fields} - _KNOWN):
        values = [text for record in records if (text := record.first(name))]
        if 2 * len(list(filter(_NEEDED[column][1], values))) > len(values):
            holders.append(name.upper())
    return holders
