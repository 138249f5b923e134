import gzip
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from casmi_mlflow.data.queries import open_test_file, read_unknowns
from casmi_mlflow.data.readers import json_files, libraries
from casmi_mlflow.data.readers.libraries import READ_SCHEMA, library_batches, library_size
from casmi_mlflow.data.readers.values import parse_energy
from casmi_mlflow.runtime.messages import CasmiError

MGF = """IONMODE=Positive
BEGIN IONS
PEPMASS=47.05 1200
CHARGE=1
NAME=ethanol M+H
SMILES=N/A
INCHI="InChI=1S/C2H6O/c1-2-3/h3H,2H2,1H3"
COLLISION_ENERGY=20.25
31.02 200 1+
29.04\t50
END IONS
"""
MSP = """Name: ethanol
PrecursorMZ: 47.05
Precursor_type: M+H
Ion_mode: P
Collision_energy: 20.25 eV
Comments: "SMILES=CCO" "author=someone"
Num Peaks: 2
31.02 200 "CH3O+: 1"
29.04 50
"""
GNPS = {
    "peaks_json": "[[31.02,200],[29.04,50]]", "Smiles": " CCO", "INCHI": "N/A", "Adduct": "M+H",
    "Precursor_MZ": "47.05", "Ion_Mode": " Positive", "collision_energy": 20.25,
}  # fmt: skip
TSV = "mzs\tintensities\tsmiles\tprecursor_mz\tadduct\tcollision_energy\n31.02,29.04\t200,50\tCCO\t"
SPECTRA = {
    "adduct": ["[M+H]+"] * 3,
    "precursor_mz": [47.5, 48.5, 49.5],
    "ms2_mzs": [[29.5], [30.5, 31.5], []],
    "ms2_normalized_intensities": [[1.0], [0.5, 1.0], []],
}


def rows_of(path):
    batches = list(library_batches(path))
    assert all(batch.schema == READ_SCHEMA for batch in batches)
    return pa.Table.from_batches(batches).to_pylist()


def read(tmp_path, name, text):
    (tmp_path / name).write_bytes(gzip.compress(text.encode()) if name.endswith(".gz") else text.encode())
    return rows_of(tmp_path / name)


FILES = {
    "mine.mgf": MGF,
    "mine.MGF.gz": "\ufeff" + MGF.replace("\n", "\r\n"),
    "mine.msp": MSP,
    "mine.msp.gz": MSP.replace(' "CH3O+: 1"\n', "; "),
    "mine.json": json.dumps([GNPS]),
    "mine.tsv": TSV + "47.05\tM+H\t20.25\n",
    "mine.tsv.gz": TSV + "47,05\tM+H\t20,25\n",
}


@pytest.mark.parametrize("name", FILES)
def test_every_format_gives_the_same_row(tmp_path, name):
    (row,) = read(tmp_path, name, FILES[name])
    expected = {
        "ingest_lib": "mine",
        "normalized_smiles": "CCO",
        "ionization_mode": "positive",
        "adduct": "M+H",
        "precursor_mz": 47.05,
        "ms2_mzs": [29.04, 31.02],
        "ms2_normalized_intensities": [0.25, 1.0],
        "num_peaks": 2,
        "base_peak_intensity": 200.0,
        "collision_energy_ev": [20.25],
    }
    assert {column: row[column] for column in expected} == expected
    assert library_size(tmp_path / name) is None


@pytest.mark.parametrize(
    ("fields", "column", "expected"),
    [
        ("CHARGE=1", "ionization_mode", None),
        ("CHARGE=1-", "ionization_mode", "negative"),
        ("CHARGE=1\nNAME=x M-H", "ionization_mode", "negative"),
        ("IONMODE=ESI-", "ionization_mode", "negative"),
        ("IONMODE=positive\nNAME=Aflatoxin M", "adduct", None),
        ("ADDUCT=unknown", "adduct", None),
        ("SMILES=C1CC", "normalized_smiles", "C1CC"),
        ("SMILES=C1CC\nINCHI=1S/CH4/h1H4", "normalized_smiles", "C"),
        ("INCHI=InChI=CCO", "normalized_smiles", "CCO"),
        ("INCHI=InChI=1S/" + "C" * 20_000, "normalized_smiles", None),
        ("PEPMASS=47,05", "precursor_mz", 47.05),
        ("PEPMASS=250\nNCE=30", "collision_energy_ev", [15.0]),
    ],
    ids=lambda value: str(value)[:24],
)
def test_fields(tmp_path, fields, column, expected):
    assert read(tmp_path, "a.mgf", f"BEGIN IONS\n{fields}\nEND IONS\n")[0][column] == expected


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.mgf", "BEGIN IONS\nSMILES=CN\nEND IONS\n" + MGF),
        ("a.msp", "SMILES: CN\nNum Peaks: 0\n\n" + MSP),
        ("a.msp", "Name: x\nSMILES: CN\n\n" + MSP),
        ("a.json", json.dumps([{"Smiles": "CN", "peaks_json": "[]"}, GNPS], indent=1)),
    ],
    ids=["mgf", "msp", "msp_without_count", "json"],
)
def test_a_record_without_peaks_is_neither_skipped_nor_merged(tmp_path, monkeypatch, name, text):
    monkeypatch.setattr(json_files, "_READ_CHARACTERS", 7)
    rows = read(tmp_path, name, text)
    assert [(row["normalized_smiles"], row["num_peaks"]) for row in rows] == [("CN", 0), ("CCO", 2)]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.mgf", MGF.replace("29.04", "29.04d"), "line 10: '29.04d"),
        ("a.mgf", MGF.replace("29.04\t50", "29.04"), "line 10: '29.04' is not a peak"),
        ("a.mgf", MGF.replace("END IONS", "") + MGF, "line 2: BEGIN IONS has no END"),
        ("a.mgf", MGF.replace("BEGIN IONS", ""), "line 11: END IONS has no BEGIN"),
        ("a.msp", MSP.replace("29.04 50", "29,04 50,5"), "line 9: '29,04 50,5' is not a peak"),
        ("a.msp", MSP.replace("Peaks: 2", "Peaks: 4") + "\n" + MSP, "line 1: .*Num Peaks: 4 but lists 2"),
        ("a.json", json.dumps([GNPS])[:-1], "not valid JSON"),
        ("a.json", json.dumps([{**GNPS, "peaks_json": "[[1]]"}]), "line 1: peaks_json of record 1"),
        ("a.json", json.dumps({"spectra": [GNPS]}), "no peaks_json"),
        ("a.tsv", TSV.replace("200,", "") + "47\tM+H\t20\n", "line 2: mzs and intensities"),
        ("a.mgf", MSP, "no spectra"),
        ("a.msp", "", "no spectra"),
        ("a.json", "[]", "no spectra"),
        ("a.mzML", MGF, "msconvert"),
        ("a.spectra", MGF, "unknown extension"),
    ],
    ids=lambda value: value[:12],
)
def test_bad_libraries_name_the_place(tmp_path, name, text, message):
    with pytest.raises(CasmiError, match=f"{name}.*{message}"):
        read(tmp_path, name, text)


def test_a_bad_peak_in_a_record_without_a_structure_only_warns(tmp_path, capsys):
    rows = read(tmp_path, "a.msp", "Name: x\nNum Peaks: 2\n1 2\n3d 4\n\n" + MSP)
    assert [row["num_peaks"] for row in rows] == [0, 2]
    assert "a.msp, line 4" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("text", "energies", "unit"),
    [
        ("20 eV", [20], "eV"),
        ("10.0V", [10], "V"),
        ("3 kV", [3000], "V"),
        ("30 % (nominal)", [15], "NCE"),
        ("35  (nominal)", [17.5], "NCE"),
        ("35HCD", [17.5], "NCE"),
        ("NCE=35% 21eV", [21], "eV"),
        ("80 % by Ar 50 %", [40], "NCE"),
        ("Ramp 20%-70%", [10, 35], "NCE"),
        ("Ramp 22,9-34.3 eV", [22.9, 34.3], "eV"),
        ("[30.0, 20.0]", [20, 30], "unknown"),
        ("20/30/40", [20, 30, 40], "unknown"),
        ("20,40", [20, 40], "unknown"),
        ("30-50", [30, 50], "unknown"),
        ("35+/-15", [20, 50], "unknown"),
        ("-30", [30], "unknown"),
        ("160-0.41mz or 15 nominal units", None, "NCE"),
        ("", None, "unknown"),
    ],
)
def test_energies(text, energies, unit):
    assert parse_energy(text, 250.0) == (energies, unit)


def test_parquet_is_cast_completed_and_batched(tmp_path, monkeypatch):
    monkeypatch.setattr(libraries, "BATCH_ROWS", 2)
    columns = SPECTRA | {
        "smiles": pa.array(["C", None, "N"], pa.large_string()),
        "adduct": pa.array(SPECTRA["adduct"]).dictionary_encode(),
        "ms2_mzs": pa.array(SPECTRA["ms2_mzs"], pa.large_list(pa.float32())),
        "collision_energy_ev": [20.0, float("nan"), None],
    }
    path = tmp_path / "mine.parquet"
    pq.write_table(pa.table(columns), path)
    assert [len(batch) for batch in library_batches(path)] == [2, 1]
    assert library_size(path) == 3
    rows = rows_of(path)
    assert [row["normalized_smiles"] for row in rows] == ["C", None, "N"]
    assert [row["ms2_mzs"] for row in rows] == SPECTRA["ms2_mzs"]
    assert [row["collision_energy_ev"] for row in rows] == [[20.0], None, None]
    assert (rows[0]["ingest_lib"], rows[0]["adduct"], rows[0]["inchikey"]) == ("mine", "[M+H]+", None)


@pytest.mark.parametrize(
    ("extra", "message"),
    [({}, "no normalized_smiles column"), ({"smiles": ["C"] * 3, "ms2_mzs": ["1 2"] * 3}, "column ms2_mzs")],
)
def test_unusable_parquet(tmp_path, extra, message):
    pq.write_table(pa.table(SPECTRA | extra), tmp_path / "a.parquet")
    with pytest.raises(CasmiError, match=message):
        rows_of(tmp_path / "a.parquet")


def test_the_competition_test_file(tmp_path):
    path = tmp_path / "test.parquet"
    pq.write_table(pa.table(SPECTRA | {"molecule_id": pa.array(["a", "a", "b"], pa.large_string())}), path)
    unknowns = read_unknowns(path)
    assert unknowns.molecules.problem.to_dict() == {"a": "", "b": "no_peaks"}
    assert unknowns.peaks[1][0].tolist() == [30.5, 31.5]
    assert open_test_file(path).energies.tolist() == ["unknown"] * 2
    pq.write_table(pa.table(SPECTRA | {"molecule_id": ["a", None, "b"]}), path)
    with pytest.raises(CasmiError, match="Row 2 of the test file has no molecule_id"):
        open_test_file(path)


@pytest.mark.parametrize(
    ("name", "records", "without_structure", "without_adduct"),
    [
        ("pesticides.mgf", 76, 0, 0),
        ("testdata.mgf", 30, 0, 0),
        ("gnps_spectra.json", 5, 1, 0),
        ("massbank_five_spectra.msp", 5, 0, 1),
        ("riken_style_five_spectra.msp", 5, 0, 1),
        ("massbank_nist_for_tests.msp", 2, 0, 1),
        ("mzmine.mgf", 3, 0, 0),
        ("mzmine.msp", 4, 2, 0),
        ("example_5_spectra.mgf", 5, 0, 0),
    ],
)
def test_real_exports(real_data, name, records, without_structure, without_adduct):
    rows = rows_of(real_data / "formats" / name)
    assert len(rows) == records
    assert sum(row["normalized_smiles"] is None for row in rows) == without_structure
    assert sum(row["adduct"] is None for row in rows) == without_adduct
    assert all(row["precursor_mz"] and row["num_peaks"] for row in rows if row["normalized_smiles"])


def test_the_real_malformed_export(real_data, tmp_path):
    path = real_data / "formats" / "gnps_cleaned.mgf"
    with pytest.raises(CasmiError, match=r"gnps_cleaned\.mgf, line 163"):
        rows_of(path)
    lines = path.read_text(encoding="utf-8").splitlines()
    assert len(read(tmp_path, "mended.mgf", "\n".join(lines[:162] + lines[163:]))) == 5
