"""The names of a text record's fields."""

import csv
from importlib.metadata import distribution

import pytest

from casmi_mlflow.data.readers.records import FIELDS, harmonised, msp_fields


def test_a_field_that_we_read_is_found_under_every_name_that_matchms_has_for_it():
    table = distribution("matchms").locate_file("matchms/data/known_key_conversions.csv")
    read = {name for names in FIELDS.values() for name in names}
    rows = csv.reader(table.read_text(encoding="utf-8-sig").splitlines())
    # matchms never finds the names with a colon or a space, as it removes those first.
    theirs = {other: name for other, name in rows if name in read and not {":", " "} & set(other)}
    theirs |= {"rtinseconds": "rt_in_seconds", "source_instrument": "instrument"}  # these mean something else
    assert len(theirs) > 40
    assert {other: next(iter(harmonised([(other.upper(), "x")]))) for other in theirs} == theirs


@pytest.mark.parametrize(
    ("line", "name", "value"),
    [
        ("Num Peaks: 3", "num_peaks", "3"),
        ("Precursor m/z.: 195.1", "precursor_m/z", "195.1"),
        ('Comments: "name=2\'-deoxyadenosine" "SMILES=C=O"', "smiles", "C=O"),
        ('Comments: Formula="CH2O" SMILES="C=O"', "smiles", "C=O"),
        ("Comments: 'ion mode=negative'", "ionmode", "negative"),
        ("Comments: Parent=195.1 RT=2.5min", "retention_time", "2.5"),
        ('Comments: "note=measured at rt=2.5"', "retention_time", None),
        (
            "Synon: METB InChI: InChI=1S/C2H6O/c1-2-3/h3H,2H2,1H3",
            "inchi",
            "InChI=1S/C2H6O/c1-2-3/h3H,2H2,1H3",
        ),
    ],
)
def test_an_msp_line_gives_its_field(line, name, value):
    assert msp_fields([line]).get(name) == value
