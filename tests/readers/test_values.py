import pandas as pd
import pytest

from casmi_mlflow.chem.adducts import UNKNOWN
from casmi_mlflow.data.spectral_library import open_library
from casmi_mlflow.runtime.cache import Resources

POSITIVE = ["positive", "POS", "P", "+", "+1", "1+", "+ve", "ESI+", "Positive mode", "positive ion"]
NEGATIVE = ["Negative", "neg", "n", "-", "-1", "1-", "-ve", "esi-", "NEGATIVE MODE", "negative ion"]
MISSING = ["", "N/A", "NA", "#N/A", "<NA>", "nan", "None", "null", "Unknown"]
PROTONATED_ETHANOL = 47.0491


def write_parquet(path, records):
    table = pd.DataFrame(records, columns=["ionization_mode", "instrument_type", "adduct", "precursor_mz"])
    table["smiles"] = "CCO"
    table["ms2_mzs"] = [[31.02]] * len(table)
    table["ms2_normalized_intensities"] = [[1.0]] * len(table)
    table.to_parquet(path)


def write_mgf(path, records):
    blocks = [
        f"BEGIN IONS\nSMILES=CCO\nIONMODE={mode}\nINSTRUMENT_TYPE={instrument}\nADDUCT={adduct}\n"
        f"PEPMASS={precursor}\n31.02 1\nEND IONS\n"
        for mode, instrument, adduct, precursor in records
    ]
    path.write_text("".join(blocks), encoding="utf-8")


@pytest.fixture(params=["parquet", "mgf"])
def library_of(request, tmp_path):
    def build(records):
        path = tmp_path / f"mine.{request.param}"
        write = write_parquet if request.param == "parquet" else write_mgf
        write(path, records)
        return open_library([path], 20, Resources(tmp_path / "cache"))

    return build


def test_every_spelling_of_polarity(library_of):
    # No adduct explains this precursor, so only the stated polarity can keep a record.
    library = library_of([(mode, "QTOF", "", 500.0) for mode in POSITIVE + NEGATIVE + MISSING])
    assert library.spectra.sort_values("row").polarity.tolist() == [1] * len(POSITIVE) + [-1] * len(NEGATIVE)
    assert library.dropped == {"no_adduct_or_polarity": len(MISSING)}


def test_every_spelling_of_a_missing_instrument_or_adduct(library_of):
    spellings = [*MISSING, "-"]
    spectra = library_of([("positive", text, text, PROTONATED_ETHANOL) for text in spellings]).spectra
    assert spectra.instrument.tolist() == [UNKNOWN] * len(spellings)
    assert spectra.adduct.tolist() == ["[M+H]+"] * len(spellings)
