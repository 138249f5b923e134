"""From a scorer to a submission, and to a registered model."""

import json
import os
import shutil
import sys
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
import pytest
import requests

from casmi_mlflow import CasmiError, benchmark, compare, ledger, metric_key, predict, register, verify_ledger
from casmi_mlflow.chem.keys import identify
from casmi_mlflow.data.submissions import read_submission
from casmi_mlflow.splits.pool import given_pool
from casmi_mlflow.tracking.ledger.mirror import named_run
from casmi_mlflow.tracking.store import open_store
from tests.forking import python
from tests.support import (
    DECIDING,
    casmi,
    client,
    free_port,
    kill_tree,
    listening,
    mgf,
    wait_for,
    write_scorer,
)


@pytest.fixture
def exported(demo, project):
    """The deciding stratum as a competition folder, with overrides that train on it."""
    casmi("export", *demo.settings, "out=out")
    return project / "out" / DECIDING


def test_predict_ranks_as_evaluate_does_and_the_metric_accepts_its_file(demo, exported):
    files = [*demo.settings, *demo.files(train=exported / "train.parquet"), "pool.tiers=[database]"]
    result = predict(files, "predict.chunk=25", test=exported / "test.parquet", out="submission.csv")
    evaluation = demo.deciding_only("pool.tiers=[database]")
    scores = pd.read_csv(result["scores"])
    expected = (
        evaluation.scores.sort_values("score", ascending=False, kind="stable").groupby("molecule_id").head(25)
    )
    assert scores.groupby("molecule_id").key.agg(list).equals(expected.groupby("molecule_id").key.agg(list))
    margins = scores.groupby("molecule_id").margin.first()
    assert margins.to_numpy() == pytest.approx(evaluation.of(DECIDING).margin.to_numpy())
    evaluation.molecules[["molecule_id", "smiles"]].to_csv("truth.csv", index=False)
    scored = json.loads(casmi("score", "truth.csv", "submission.csv", "--json")[0])
    assert (result["molecules"], scored["missing"]) == (60, 0)
    assert scored["mrr"] == pytest.approx(evaluation.molecules.rr.mean(), abs=0.02)  # but for ties


def test_features_missing_adducts_and_hopeless_queries_all_get_their_row(demo, project):
    truth = demo.prepared.split.of(DECIDING).iloc[0]
    peaks = [(91.054, 1), (105.07, 0.5)]
    records = [
        (
            {
                "FEATURE_ID": 7,
                "TITLE": "scan 1",
                "PEPMASS": truth.mass + 1.007276,
                "CHARGE": "1+",
                "IONMODE": "positive",
            },
            peaks,
        ),
        (
            {"FEATURE_ID": 7, "TITLE": "scan 2", "PEPMASS": truth.mass + 22.98922, "IONMODE": "positive"},
            peaks,
        ),
        ({"FEATURE_ID": 7, "MSLEVEL": 1, "PEPMASS": truth.mass + 1.007276}, peaks),
        ({"NAME": "negative", "PEPMASS": truth.mass - 1.007276, "CHARGE": "1-"}, peaks),
        ({"NAME": "=heavy", "PEPMASS": 3000, "ADDUCT": "[M+H]+"}, peaks),
        ({"NAME": "empty", "PEPMASS": 300, "ADDUCT": "[M+H]+"}, []),
        ({"NAME": "broken", "PEPMASS": 300, "ADDUCT": "[M+H]+"}, [("91", "x")]),
    ]
    Path("unknown.mgf").write_text(mgf(records), encoding="utf-8")
    # These peaks are nobody's, so the truth can be far down its list.
    files = ["test=unknown.mgf", "out=s.csv", "predict.top=500"]
    result = json.loads(casmi("predict", *demo.settings, *files, "--json")[0])
    assert list(read_submission(Path("s.csv"))) == ["7", "negative", "=heavy", "empty", "broken"]
    assert result["unanswered"] == {
        "=heavy": "no_candidate",
        "empty": "no_peaks",
        "broken": "bad_peak_line",
    }
    assert result["assumed_adducts"] == {"7": "[M+H]+", "negative": "[M-H]-"}
    scores = pd.read_csv("s_scores.csv", dtype=str)
    assert set(scores.molecule_id[scores.key == truth.key]) == {"7", "negative"}
    assert "=heavy" in set(scores.molecule_id)
    assert "overwrite" in casmi("predict", *demo.settings, "test=unknown.mgf", "out=unknown.mgf", code=2)[1]


def test_a_written_smiles_has_the_key_that_we_credit(demo):
    sources = [
        "C[N+]1=CC=CC(=C1)C(=O)[O-]",
        "C[N+]1=C(C)C=CC=C1O",
        "CN1C=CC=C[CH+]1",
        "Oc1cc[n+](C)cc1",
        "CC(=O)C[n+]1ccccc1",
        "CCO",
    ]
    pool = given_pool({"m": sources}, False, 0, demo.inputs().resources)
    rows = np.arange(len(pool.structures))
    assert [identify(text).key for text in pool.structures.smiles] != pool.structures.key.tolist()
    assert (
        list(map(metric_key, pool.official_smiles(rows, demo.inputs().resources)))
        == pool.structures.key.tolist()
    )


OWN = """from casmi_mlflow import make_scorer

class score:
    deterministic = True

    def fit(self, training):
        self.training, self.analog = training, make_scorer("analog")
        self.analog.fit(training)

    def score_batch(self, queries, candidates):
        assert len(self.training.structures)
        return self.analog.score_batch(queries, candidates)
"""


@pytest.mark.slow
def test_the_registered_champion_answers_elsewhere_and_when_served(
    small_demo, project, tmp_path_factory, monkeypatch
):
    for name in ("train.parquet", "pool.csv"):
        shutil.copy(small_demo.folder / name, name)
    files, cache = small_demo.files("train.parquet", "pool.csv"), f"cache_dir={small_demo.cache}"
    weak, good = small_demo.run(*files, scorer="chance"), small_demo.run(*files, write_scorer(OWN))
    compare(weak, good, overrides=["rule.sigmas=0.5", "rule.blind_share=2"])
    with pytest.raises(CasmiError, match="--trust"):
        register(cache, from_run="champion")
    test = pd.read_parquet(small_demo.folder / "test.parquet").head(12)
    test.to_parquet("test.parquet")
    answered = predict(
        cache, "trust=true", "predict.model=true", from_run="champion", test="test.parquet", out="s.csv"
    )
    assert answered["model"]["alias"] == "champion"
    assert register(cache, from_run=weak)["alias"] is None
    assert int(client().get_model_version_by_alias("casmi", "champion").version) == 1
    assert [(m["version"], m["source"], m["alias"]) for m in ledger()["models"]] == [
        (1, good.run_id, "champion"),
        (2, weak.run_id, None),
    ]
    assert verify_ledger()["ok"]

    expected = pd.read_csv("s.csv")
    for path in (*project.glob("*.py"), Path("train.parquet"), Path("pool.csv")):
        path.unlink()
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{project.as_posix()}/mlflow.db")
    monkeypatch.chdir(tmp_path_factory.mktemp("elsewhere"))
    model = mlflow.pyfunc.load_model("models:/casmi@champion")
    assert model.predict(test)[["molecule_id", "smiles"]].equals(expected)
    assert model.metadata.signature and model.input_example is not None

    port = free_port()
    command = [
        "models",
        "serve",
        "-m",
        "models:/casmi@champion",
        "--env-manager",
        "local",
        "-h",
        "127.0.0.1",
        "-p",
        str(port),
    ]
    variables = os.environ | {"PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])}
    server = python("-m", "mlflow", *command, env=variables)
    try:
        wait_for(lambda: listening(port), server)
        records = json.loads(test.to_json(orient="records", double_precision=15))
        reply = requests.post(
            f"http://127.0.0.1:{port}/invocations", json={"dataframe_records": records}, timeout=300
        )
    finally:
        kill_tree(server)
    assert reply.ok, reply.text
    assert pd.DataFrame(reply.json()["predictions"])[["molecule_id", "smiles"]].equals(expected)


@pytest.mark.slow
def test_a_champion_with_a_changed_setting_does_not_get_the_alias(small_demo, project):
    run = small_demo.run(*small_demo.files(), scorer="fragments")
    compare(run, run)
    assert (
        register(f"cache_dir={small_demo.cache}", "scorer.tolerance=0.01", from_run="champion")["alias"]
        is None
    )


@pytest.mark.parametrize("change", ["data.infer_adduct_ppm=5", "pool.ppm=5"])
@pytest.mark.slow
def test_a_champion_fitted_on_other_data_does_not_get_the_alias(small_demo, project, change):
    run = small_demo.run(*small_demo.files(), scorer="chance")
    compare(run, run)
    out, err = casmi(
        "register", f"cache_dir={small_demo.cache}", "from_run=champion", *change.split(), "--json"
    )
    assert json.loads(out)["alias"] is None and change.split()[0].partition("=")[0] in err


@pytest.mark.slow
def test_a_simulated_run_is_champion_only_of_its_own_split(small_demo, project):
    simulated, cache = small_demo.run(scorer="chance"), f"cache_dir={small_demo.cache}"
    compare(simulated, simulated)
    assert named_run(open_store(), "champion").info.run_id == simulated.run_id
    with pytest.raises(CasmiError, match="no champion on real spectra"):
        predict(cache, from_run="champion", test="test.parquet", out="out.csv")
    assert register(cache, from_run=simulated)["alias"] is None

    real = small_demo.run(*small_demo.files(), "strata.s_np_tims.size=20", scorer="chance")
    compare(real, real)
    compare(simulated, simulated, note="the latest entry")
    assert ledger()["entries"][-1]["simulated"]
    assert named_run(open_store(), "champion").info.run_id == real.run_id


def test_a_benchmark_tries_the_adducts_that_predict_does(demo, project):
    truth = demo.prepared.split.of(DECIDING).iloc[0]
    fields = {"NAME": "sodiated", "SMILES": truth.smiles, "PEPMASS": truth.mass + 22.98922}
    Path("one.mgf").write_text(mgf([(fields, [(91.054, 1)])]), encoding="utf-8")
    settings = [*demo.settings, "test=one.mgf", "predict.adducts=[[M+K]+,[M+Na]+]", "pool.ppm=2"]
    answered = pd.read_csv(predict(settings, "predict.top=500", out="s.csv").scores)
    scored = benchmark(settings, "purge.mces=null")
    assert answered.adduct[answered.key == truth.key].tolist() == ["[M+Na]+"]
    assert scored.tables["molecules"].better[0] + 1 == answered["rank"][answered.key == truth.key].item()
    assert any("weaker than the protocol" in warning for warning in scored.warnings)
