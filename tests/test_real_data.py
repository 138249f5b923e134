from casmi_mlflow import compare
from tests.support import DECIDING


def test_on_massbank_analog_beats_every_blind_baseline_and_library_does_not_beat_chance(massbank, project):
    library, analog = (massbank.run(scorer=name) for name in ("library", "analog"))
    found = analog["strata"][DECIDING]
    assert not analog["simulated"] and found["pool_recall"] > 0.95
    assert found["mrr_low"] > max(found["blind"].values())
    assert library["strata"][DECIDING]["mrr"] <= found["blind"]["chance"]
    assert any("the pool is thin" in warning for warning in analog["warnings"])
    assert compare(library, analog)["verdict"] == "accept"
