import pytest

from casmi_mlflow import compare
from casmi_mlflow.data.spectral_library import open_library
from casmi_mlflow.runtime.cache import Resources
from tests.support import DECIDING


def test_on_massbank_analog_beats_every_blind_baseline_and_library_does_not_beat_chance(example, project):
    library, analog = (example.run(scorer=name) for name in ("library", "analog"))
    found = analog["strata"][DECIDING]
    assert not analog["simulated"] and found["pool_recall"] > 0.95
    assert found["mrr_low"] > max(found["blind"].values())
    assert library["strata"][DECIDING]["mrr"] <= found["blind"]["chance"]
    assert any("the pool is thin" in fact for fact in analog["facts"])
    assert compare(library, analog)["verdict"] == "accept"


@pytest.mark.parametrize(
    ("name", "records", "dropped"),
    [
        ("pesticides.mgf", 76, 0), ("testdata.mgf", 30, 0), ("gnps_spectra.json", 5, 1), ("mzmine.mgf", 3, 0),
        ("mzmine.msp", 4, 2), ("massbank_five_spectra.msp", 5, 0), ("riken_style_five_spectra.msp", 5, 0),
        ("massbank_nist_for_tests.msp", 2, 0), ("example_5_spectra.mgf", 5, 0),
    ],
)  # fmt: skip
def test_real_exports_lose_only_their_records_without_a_structure(
    real_data, tmp_path, name, records, dropped
):
    library = open_library([real_data / "formats" / name], 20, Resources(tmp_path))
    assert (library.rows, len(library.spectra)) == (records, records - dropped)
    assert library.dropped == ({"no_structure": dropped} if dropped else {})
