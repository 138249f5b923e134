import zipfile

import pytest

from casmi_mlflow import CasmiError
from casmi_mlflow.data.spectral_library import open_library
from casmi_mlflow.runtime.cache import Resources
from tests.readers.test_libraries import rows_of

RECORD = """ACCESSION: MSBNK-Some_Lab-XX000001
RECORD_TITLE: Ethanol; LC-ESI-QTOF; MS2; [M+H]+
LICENSE: CC0
COMMENT: 12.5 is not a peak
CH$SMILES: CCO
CH$LINK: INCHIKEY LFQSCWFLJHTTHZ-UHFFFAOYSA-N
AC$INSTRUMENT: Bruker maXis
AC$INSTRUMENT_TYPE: LC-ESI-QTOF
AC$MASS_SPECTROMETRY: MS_TYPE MS2
AC$MASS_SPECTROMETRY: ION_MODE POSITIVE
AC$MASS_SPECTROMETRY: COLLISION_ENERGY Ramp 20-30 eV
MS$FOCUSED_ION: BASE_PEAK 31.02
MS$FOCUSED_ION: PRECURSOR_M/Z 47.0491
MS$FOCUSED_ION: PRECURSOR_TYPE [M+H]+
PK$ANNOTATION: m/z mass error
  29.04 29.0386 1.5
  31.02 [lipid(18:1)]+ 2
PK$NUM_PEAK: 2
PK$PEAK: m/z int. rel.int.
  29.04 50 250
  31.02 200 999
//
"""
FILES = {
    "Some_Lab/MSBNK-Some_Lab-XX000001.txt": RECORD,
    "Some_Lab/MSBNK-Some_Lab-XX000002.txt": RECORD.replace("MS_TYPE MS2", "MS_TYPE MS"),
    "Some_Lab/MSBNK-Some_Lab-XX000003.txt": RECORD.replace("MS_TYPE MS2", "MS_TYPE MS3"),
    "Some_Lab/MSBNK-Some_Lab-XX000004.txt": RECORD.replace("LICENSE", "DEPRECATED: wrong\nLICENSE"),
    "Z/MSBNK-Z-XX000005.txt": RECORD.replace("Some_Lab", "Z").replace("\n", "\r\n"),
    "README.txt": "Note: these are records.\n",
    "VERSION": "1",
}


@pytest.fixture
def checkout(tmp_path):
    for name, text in FILES.items():
        (tmp_path / "data" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "data" / name).write_bytes(text.encode())
    return tmp_path / "data"


def test_a_record_gives_its_own_values(checkout):
    (row,) = rows_of(checkout / next(iter(FILES)))
    expected = {
        "ingest_lib": "some_lab",
        "normalized_smiles": "CCO",
        "inchikey14": "LFQSCWFLJHTTHZ",
        "instrument_type": "LC-ESI-QTOF; Bruker maXis",
        "ionization_mode": "positive",
        "adduct": "[M+H]+",
        "precursor_mz": 47.0491,
        "collision_energy_ev": [20, 30],
        "ms2_mzs": [29.04, 31.02],
        "ms2_normalized_intensities": [0.25, 1],
    }
    assert {name: row[name] for name in expected} == expected


def test_a_folder_its_zip_and_joined_records_read_alike(checkout, tmp_path):
    with zipfile.ZipFile(tmp_path / "data.zip", "w") as archive:
        for name, text in reversed(FILES.items()):
            archive.writestr(f"MassBank-data-main/{name}", text)
    (tmp_path / "all.txt").write_bytes("".join(FILES.values()).encode())
    assert rows_of(checkout) == rows_of(tmp_path / "data.zip") == rows_of(tmp_path / "all.txt")
    library = open_library([checkout], 20, Resources(tmp_path))
    assert (library.rows, library.dropped) == (5, {"deprecated": 1, "not_ms2": 2})
    assert sorted(library.spectra.library) == ["some_lab", "z"]


def test_a_folder_is_indexed_afresh_when_a_record_changes(checkout, tmp_path):
    before = open_library([checkout], 20, Resources(tmp_path))
    (checkout / "Z" / "MSBNK-Z-XX000005.txt").write_text(RECORD.replace("CCO", "COC"), encoding="utf-8")
    assert (len(before.structures), len(open_library([checkout], 20, Resources(tmp_path)).structures)) == (
        1,
        2,
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (RECORD.replace("29.04 50", "29,04 50"), "line 20: '29,04 50 250' is not a peak"),
        (RECORD[: RECORD.index("  31.02 200")], "XX000001 says PK.NUM_PEAK: 2 but lists 1"),
        ("Name: ethanol\n", "no spectra.*read as MassBank records"),
    ],
    ids=["comma", "cut_off", "other_format"],
)
def test_a_bad_record_is_named(tmp_path, text, message):
    (tmp_path / "a.txt").write_text(text, encoding="utf-8")
    with pytest.raises(CasmiError, match=f"a.txt.*{message}"):
        rows_of(tmp_path / "a.txt")
