import sys

import pytest

from casmi_mlflow import CasmiError
from casmi_mlflow.api.evaluating import Method
from tests.support import DECIDING, mrr


def test_without_the_extra_it_stops_at_once_with_the_install_command(demo, monkeypatch):
    monkeypatch.setitem(sys.modules, "ms2deepscore", None)
    with pytest.raises(CasmiError, match=r'pip install "\.\[ms2ds\]"'):
        Method.of(demo.job("scorer=ms2ds"))


def test_it_trains_and_validates_on_purged_spectra_only_and_once(demo, monkeypatch):
    network = pytest.importorskip("casmi_mlflow.scorers.ms2ds_network")
    seen, convert = [], network.training_spectra

    def watched(training, rows):
        seen.extend(spectra := convert(training, rows))
        return spectra

    monkeypatch.setattr(network, "training_spectra", watched)
    small = ["scorer=ms2ds", "scorer.network.bin_width=1", "scorer.network.epochs=12"]
    found = Method.of(demo.job(*small)).run(demo.bench, [DECIDING])
    assert mrr(found) > found.blind(DECIDING)["chance"].mean()
    assert found.info["batch_check"]["status"] == "passed" and not found.info["deterministic"]
    assert seen and {spectrum.get("inchikey") for spectrum in seen} <= set(demo.bench.trained_keys(DECIDING))
    seen.clear()
    assert mrr(Method.of(demo.job(*small, "scorer.power=9")).run(demo.job().bench(), [DECIDING])) != mrr(
        found
    )
    assert not seen


def test_pretrained_weights_load_and_leave_the_run_unverified(demo, real_data):
    pytest.importorskip("ms2deepscore")
    method = Method.of(demo.job("scorer=ms2ds", f"scorer.weights={real_data}/ms2deepscore/testmodel_v1.pt"))
    assert method.training(demo.bench)["status"] == "unverified"
    assert method.run(demo.bench, [DECIDING]).scores.score.nunique() > 100


def test_a_pickled_model_needs_the_users_consent(demo, tmp_path):
    torch = pytest.importorskip("torch")
    torch.save(torch.nn.Linear(1, 1), tmp_path / "old.pt")
    with pytest.raises(CasmiError, match="allow_legacy=true"):
        demo.evaluation("scorer=ms2ds", f"scorer.weights={tmp_path}/old.pt")
