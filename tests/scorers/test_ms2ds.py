import pickle
import subprocess
import sys

import mlflow
import numpy as np
import pandas as pd
import pytest

from casmi_mlflow import CasmiError, register
from casmi_mlflow.data.spectra import Peaks
from casmi_mlflow.scorers.ms2ds_encoder import NetworkSettings, Spectra
from tests.support import DECIDING, model_folder, mrr

# One worker takes them all, as torch is slow to import; some need the example.
pytestmark = pytest.mark.xdist_group("example")

SMALL = ["scorer=ms2ds", "scorer.network.bin_width=1", "scorer.network.epochs=3", "scorer.network.hidden=128"]
TINY = NetworkSettings(
    hidden=16, dimensions=8, bin_width=1, epochs=2, patience=2, pairs_per_structure=2, batch_size=16,
    learning_rate=0.01, validation_share=0.1, max_structures=60,
)  # fmt: skip


@pytest.fixture(scope="module")
def network():
    return pytest.importorskip("casmi_mlflow.scorers.ms2ds_network")


def one_spectrum(mz, precursor):
    peaks = Peaks.of([np.array(mz, float)], [np.ones(len(mz))])
    return Spectra(peaks, np.array([precursor], float), np.array([True]))


def test_without_the_extra_it_stops_at_once_with_the_install_command(demo, monkeypatch):
    monkeypatch.setitem(sys.modules, "ms2deepscore", None)
    with pytest.raises(CasmiError, match=r'pip install "\.\[ms2ds\]"'):
        demo.inputs("scorer=ms2ds").method()


def test_it_trains_and_validates_on_purged_spectra_only_and_once(example, network, monkeypatch):
    seen, read = [], Spectra.of_training

    def watched(training, rows):
        seen.extend(training.structures.key[training.spectra.structure[rows]])
        return read(training, rows)

    monkeypatch.setattr(Spectra, "of_training", watched)
    found = example.deciding_only(*SMALL)
    assert mrr(found) > found.blind(DECIDING)["chance"].mean()
    assert found.info.batch_check.status == "passed" and not found.info.deterministic
    assert seen and set(seen) <= set(example.prepared.questions(DECIDING).training.keys)
    seen.clear()
    other = example.deciding_only(*SMALL, "scorer.power=9")
    assert mrr(other) != mrr(found)
    assert not seen


def test_training_spectra_are_cut_like_queries(example):
    training = example.view(0)
    rows = np.arange(3000)
    whole, cut = training.peaks(rows), Spectra.of_training(training, rows)
    above = whole.mz > np.repeat(cut.precursor + 2, whole.sizes)
    assert above.any() and np.array_equal(cut.peaks.mz, whole.mz[~above])
    assert set(cut.peaks.reduce(np.maximum)) <= {0, 1}


def test_peaks_over_1000_are_learnt_and_read(example, network):
    training = example.view(0)
    heavy = np.flatnonzero(training.spectra.precursor_mz > 900)
    encoder = network.train_on(training, heavy, TINY)
    assert encoder.bins[-1] > 1000
    low, high = (one_spectrum(mz, 2000) for mz in ([100], [100, encoder.bins[-1] + 0.5]))
    assert not np.allclose(encoder.embed(low), encoder.embed(high))


def test_one_seed_gives_one_fit_whatever_the_threads_and_it_loads_without_torch(demo, network, tmp_path):
    import torch

    def fit(seed, threads):
        torch.set_num_threads(threads)
        training = demo.view(seed)
        return pickle.dumps(network.train_on(training, np.arange(len(training)), TINY))

    assert fit(0, 2) == fit(0, 1) != fit(1, 1)
    (tmp_path / "fit").write_bytes(fit(0, 1))
    script = "import pickle, sys; sys.modules['torch'] = None; pickle.load(open(sys.argv[1], 'rb')).bins"
    subprocess.run([sys.executable, "-c", script, tmp_path / "fit"], check=True)


def test_the_arrays_embed_as_the_packages_network_does(demo, network):
    import torch
    from ms2deepscore.tensorize_spectra import vectorize_spectrum

    spectra = Spectra.of_training(demo.view(0), np.arange(20))
    model = network.new_network(2000, TINY)
    theirs = np.array([vectorize_spectrum.py_func(*spectra.peaks[i], 0, 1000, 0.5, 0.5) for i in range(20)])
    expected = model(torch.tensor(theirs).float(), torch.tensor(spectra.metadata())).detach().numpy()
    assert network.as_arrays(model, 0.5, np.arange(2000)).embed(spectra) == pytest.approx(expected, abs=1e-5)


@pytest.mark.filterwarnings("ignore")
def test_pretrained_weights_load_as_pt_or_onnx_are_unverified_and_can_be_registered(demo, network, project):
    from ms2deepscore import SettingsMS2Deepscore
    from ms2deepscore.models import SiameseSpectralModel

    settings = SettingsMS2Deepscore(base_dims=(16,), embedding_dim=8, mz_bin_width=1.0)
    model = SiameseSpectralModel(settings)
    model.save(project / "model.pt")
    model.export_to_onnx(project, "model")
    scores = []
    for name in ("model.pt", "model.onnx"):
        loaded = demo.deciding_only("scorer=ms2ds", f"scorer.weights={project / name}")
        assert loaded.info.training_check.status == "unverified"
        scores.append(loaded.scores.score)
    assert scores[0].nunique() > 100 and np.isclose(*scores, rtol=1e-3).mean() > 0.95

    folder = model_folder(register(demo.settings, "scorer=ms2ds", "scorer.weights=model.onnx").run_id)
    for path in project.glob("model.*"):
        path.unlink()
    test = pd.read_parquet(demo.folder / "test.parquet")[:3]
    assert (mlflow.pyfunc.load_model(str(folder)).predict(test).problem == "").all()
    pins = (folder / "requirements.txt").read_text(encoding="utf-8")
    assert all(f"{name}==" in pins for name in ("ms2deepscore", "onnxruntime", "torch")) and "+" not in pins


def test_the_packages_own_test_model_loads(real_data, network):
    from casmi_mlflow.scorers.ms2ds_network import load_weights

    encoder = load_weights(real_data / "ms2deepscore" / "testmodel_v1.pt", allow_legacy=False)
    assert not np.allclose(encoder.embed(one_spectrum([50], 180)), encoder.embed(one_spectrum([90], 180)))


@pytest.mark.parametrize(("name", "message"), [("old.pt", "allow_legacy=true"), ("a.onnx", "not an .* ONNX")])
def test_a_pickled_model_needs_the_users_consent(demo, network, tmp_path, name, message):
    import torch

    torch.save(torch.nn.Linear(1, 1), tmp_path / name)
    with pytest.raises(CasmiError, match=message):
        demo.evaluation("scorer=ms2ds", f"scorer.weights={tmp_path / name}")
