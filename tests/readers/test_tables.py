"""Every kind of table, saved as people save it, gives the clean file's values."""

import bz2
import csv
import gzip
import io
import lzma
import re
import zipfile

import pandas as pd
import pytest

from casmi_mlflow.data.readers import MOLECULE_ID
from casmi_mlflow.data.readers.scores import read_formulas, read_scores
from casmi_mlflow.data.readers.structures import read_structures
from casmi_mlflow.data.readers.tables import read_table
from casmi_mlflow.data.submissions import read_submission, read_truth
from casmi_mlflow.runtime.messages import CasmiError

KINDS = {
    "submission": (
        read_submission,
        [["molecule_id", "smiles"], ["001", "CCO;CCN;CO"], ["NA", "C/C=C\\C;CC#N"]],
        {"001": ["CCO", "CCN", "CO"], "NA": ["C/C=C\\C", "CC#N"]},
    ),
    "truth": (
        read_truth,
        [["molecule_id", "smiles"], ["001", "CCO,CCN"], ["NA", "CO"]],
        {"001": ["CCO", "CCN"], "NA": ["CO"]},
    ),
    "scores": (
        lambda path: read_scores(path).to_numpy().tolist(),
        [["molecule_id", "candidate", "score"], ["001", "CCO", "0.25"], ["NA", "CO", "-1234.5"]],
        [["001", "CCO", 0.25], ["NA", "CO", -1234.5]],
    ),
    "formulas": (
        lambda path: read_formulas(path).to_numpy().tolist(),
        [["molecule_id", "formula", "score"], ["001", "C2H6O", "1.125"], ["NA", "CH4O", "0.125"]],
        [["001", "C2H6O", 1.125], ["NA", "CH4O", 0.125]],
    ),
    "pool": (
        lambda path: read_structures(path).to_numpy().tolist(),
        [["canonical_smiles", "np_classifier_pathway"], ["CCO", "Fatty acids"], ["CCN", ""]],
        [["CCO", "Fatty acids", ""], ["CCN", "", ""]],
    ),
}


def text(rows, **options):
    out = io.StringIO()
    csv.writer(out, **{"lineterminator": "\n", **options}).writerows(rows)
    return out.getvalue()


FORMS = {
    "clean": text,
    "bom": lambda rows: "\ufeff" + text(rows),
    "crlf": lambda rows: text(rows, lineterminator="\r\n"),
    "cr": lambda rows: text(rows, lineterminator="\r"),
    "tabs": lambda rows: text(rows, delimiter="\t"),
    "semicolons": lambda rows: text(rows, delimiter=";"),
    "decimal_commas": lambda rows: re.sub(r"(\d)\.(\d)", r"\1,\2", text(rows, delimiter=";")),
    "all_quoted": lambda rows: text(rows, quoting=csv.QUOTE_ALL),
    "header_case": lambda rows: text([[f" {n.replace('_', ' ').title()} " for n in rows[0]], *rows[1:]]),
    "blank_rows": lambda rows: "\n" + text(rows, lineterminator="\n\n") + ",,\n",
    "title_rows": lambda rows: "sep=,\nMy SMILES, run 3; final\n,\n" + text(rows),
    "index_column": lambda rows: text([[i - 1 if i else "", *row] for i, row in enumerate(rows)]),
    "trailing_delimiters": lambda rows: text(rows, lineterminator=",,\n"),
    "reversed_columns": lambda rows: text([row[::-1] for row in rows]),
    "joined_files": lambda rows: text([*rows[:2], rows[0], *rows[2:]]),
    "long_field": lambda rows: text([[*row, "a,\n" * 50_000 if i else "x"] for i, row in enumerate(rows)]),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("kind", KINDS)
def test_saved_forms(tmp_path, kind, form):
    read, rows, expected = KINDS[kind]
    (tmp_path / "a.csv").write_bytes(FORMS[form](rows).encode())
    assert read(tmp_path / "a.csv") == expected


@pytest.mark.parametrize("ending", ["csv.gz", "csv.bz2", "CSV.XZ", "zip", "parquet"])
@pytest.mark.parametrize("kind", KINDS)
def test_containers(tmp_path, kind, ending):
    read, rows, expected = KINDS[kind]
    path = tmp_path / f"a.{ending}"
    if ending == "parquet":
        pd.DataFrame(rows[1:], columns=rows[0]).to_parquet(path)
    elif ending == "zip":
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("folder/a.csv", text(rows))
            archive.writestr("__MACOSX/folder/._a.csv", "")
    else:
        packer = {"csv.gz": gzip, "csv.bz2": bz2, "CSV.XZ": lzma}[ending]
        path.write_bytes(packer.compress(text(rows).encode()))
    assert read(path) == expected


HEADER = b"molecule_id,smiles\n"


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", b"", "is empty"),
        ("a.csv", HEADER.decode().encode("utf-16"), "Save it as UTF-8"),
        ("a.csv", HEADER + b"caf\xe9,CCO\n", "Save it as UTF-8"),
        ("a.csv", HEADER + b"a,CCO\n\nb,CCO,CCN\n", "line 4 has 3 fields.*double quotes"),
        ("a.csv", b"molecule_id;smiles\na;CCO;CCN\n", "line 2 has 3 fields.*';'"),
        ("a.csv", HEADER + b'a,"CCO\nb,CCN\n', "line 2 .*unclosed double quote"),
        ("a.csv", b"molecule_id,smiles,SMILES\na,C,N\n", "two columns named"),
        ("a.csv", b"a,CCO\nb,CCN\n", "no molecule_id column and no smiles column"),
        ("a.csv.gz", gzip.compress(HEADER + b"a,CCO\n")[:-9], "cannot be read"),
        ("a.zip", HEADER, "cannot be read"),
        ("a.parquet", HEADER, "cannot be read"),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else value,
)
def test_bad_files_name_the_cause(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(CasmiError, match=f"{re.escape(name)}.*{message}"):
        read_submission(tmp_path / name)


def test_a_zip_of_several_files_is_not_guessed_at(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("a.csv", HEADER)
        archive.writestr("b.csv", HEADER)
    with pytest.raises(CasmiError, match="holds 2 files"):
        read_submission(tmp_path / "a.zip")


def test_a_row_is_indexed_by_its_line_and_an_id_stays_text(tmp_path):
    (path := tmp_path / "a.csv").write_text("My run\n;Molecule ID\n0;001\n", encoding="utf-8")
    assert read_table(path, "table", {"id": MOLECULE_ID}, ["id"])["id"].to_dict() == {3: "001"}
