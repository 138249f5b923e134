import json
import logging
import os
import re
import signal
from pathlib import Path

import pandas as pd
import pytest

import casmi_mlflow
from casmi_mlflow import CasmiError
from casmi_mlflow.chem.adducts import _USUAL
from casmi_mlflow.scorers.blind import FROM_POOL
from casmi_mlflow.tracking.runs.publishing import level_name
from tests.support import (
    DECIDING,
    STRATA,
    all_runs,
    artifacts,
    casmi_process,
    client,
    start,
    wait_for,
    write_scorer,
)

METRICS = (
    "se", "mrr_low", "recall", "hit_5", "pool_recall", "mrr_standardised", "isomer_ceiling", "miss/tied",
    "adduct/M_plus_H_pos/mrr", "cell/M_plus_H_pos.single.light/mrr_high", "risk_coverage_area",
)  # fmt: skip


def test_an_evaluation_logs_all_that_is_promised(demo, project):
    printing = write_scorer(
        "def score(query, candidates):\n    __import__('os').write(1, b'noise')\n    print('noise')\n    "
        "return candidates.masses * 0"
    )
    result = json.loads(casmi_process("evaluate", *demo.settings, printing, "--json", renders=True)[0])
    run, folder = client().get_run(result["run_id"]), artifacts(result["run_id"])
    metrics, tags, molecules = run.data.metrics, run.data.tags, pd.read_parquet(folder / "molecules.parquet")
    assert (
        run.info.status == "FINISHED" and tags["casmi.split"] == result["split"] == demo.prepared.split.digest
    )
    assert tags["casmi.version.rdkit"] == "2026.3.3" and run.data.params["purge.mces"] == "10.0"
    assert len(run.inputs.dataset_inputs) == 2 + len(STRATA)
    for stratum in STRATA:
        numbers, own = result["strata"][stratum], molecules[molecules.stratum == stratum]
        assert numbers["mrr"] == pytest.approx(own.rr.mean()) == metrics[f"{stratum}/mrr"]
        assert numbers["blind"] == {
            name: pytest.approx(metrics[f"{stratum}/blind/{name}/mrr"])
            for name in (*FROM_POOL, "swapped", "near_training", "minus_np_likeness", "minus_chiral_count")
        }
        weights = [
            value for name, value in metrics.items() if re.fullmatch(rf"{stratum}/cell/.*/weight", name)
        ]
        assert sum(weights) == pytest.approx(numbers["molecules"]) == len(own)
        assert {f"{stratum}/{name}" for name in METRICS} <= metrics.keys()
    replicates = pd.read_parquet(folder / "bootstrap.parquet").groupby("stratum").mrr
    assert replicates.std()["s_tims"] == pytest.approx(result["strata"]["s_tims"]["se"], rel=1e-3, abs=1e-7)
    assert {"cells.csv", "purge.csv", "filters.csv", "config.yaml"} <= {
        path.name for path in folder.iterdir()
    }
    page = (folder / "report.html").read_text(encoding="utf-8")
    assert page.count('src="data:image/png') == page.count("src=") == 12
    assert result["simulated"] and "SIMULATED" in page and run.info.run_name.startswith("simulated-")


def test_adducts_keep_distinct_legal_names():
    names = {level_name("adduct", adduct) for adduct in _USUAL}
    assert len(names) == len(_USUAL) and all(re.fullmatch(r"\w+", name) for name in names)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (
            ["data.demo=null", "data.path=absent.parquet", "pool.path=pool.csv"],
            "absent.parquet does not exist",
        ),
        (["data.demo=null", "data.path=thin.parquet", "pool.path=pool.csv"], "no .*precursor_mz column"),
        (["pool.pmm=5"], "Unknown config key pool.pmm"),
        (["+typo=1"], "Unknown config key typo"),
        (["+scorer.powr=1"], "Unknown config key scorer.powr"),
        (["scorer.top_k=-1"], "scorer.top_k=-1"),
        (["strata.s_np.libraries=[none]"], "s_np is empty"),
        (["scorer=mine.yaml"], "NaN for molecule"),
    ],
)
def test_bad_input_gives_a_message_and_a_failed_run_with_no_score(demo, project, overrides, message):
    write_scorer("def score(query, candidates):\n    return candidates.masses * float('nan')")
    pd.DataFrame({"normalized_smiles": ["CCO"]}).to_parquet("thin.parquet")
    Path("pool.csv").write_text("smiles\nCCO\n", encoding="utf-8")
    with pytest.raises(CasmiError, match=message):
        demo.run(*overrides)
    (run,) = all_runs()
    assert (run.info.status, run.data.metrics) == ("FAILED", {})
    assert re.search(message, run.data.tags["casmi.error"])


def test_an_interrupted_run_is_killed_and_cannot_be_compared(small_demo, project):
    source = (
        "import pathlib, time\ndef score(query, candidates):\n    pathlib.Path('started').touch()\n    "
        "time.sleep(600)"
    )
    process = start("evaluate", *small_demo.settings, write_scorer(source))
    wait_for(Path("started").exists, process)
    process.send_signal(signal.SIGTERM)
    assert "Interrupted" in process.communicate()[1] and process.returncode == 130
    assert [run.info.status for run in all_runs()] == ["KILLED"]
    with pytest.raises(CasmiError, match="not finished: its status is KILLED"):
        casmi_mlflow.compare("latest", "latest")


def test_a_weaker_split_is_tagged_and_warned_about(small_demo, project):
    result = small_demo.run("scorer=chance", "purge.mces=null")
    assert client().get_run(result.run_id).data.tags["casmi.leaky"] == "true"
    assert "cannot be compared" in result["warnings"][0]
    assert result["strata"][DECIDING]["molecules"] == len(
        result.tables["molecules"].query("stratum == @DECIDING")
    )


@pytest.mark.renders
def test_a_call_inside_another_projects_run_leaves_that_run_and_the_process_alone(
    small_demo, project, monkeypatch
):
    theirs = client().create_run("0", run_name="theirs").info.run_id
    monkeypatch.setenv("MLFLOW_RUN_ID", theirs)
    for name in [
        name for name in os.environ if name.startswith(("MLFLOW_HTTP", "MLFLOW_ENABLE", "MLFLOW_SUPP"))
    ]:
        monkeypatch.delenv(name)
    small_demo.evaluation(scorer="chance")  # what imports set is not ours
    before = dict(os.environ), logging.getLogger("alembic").level
    result = small_demo.run(scorer="chance")
    assert (dict(os.environ), logging.getLogger("alembic").level) == before
    run = client().get_run(theirs)
    assert result.run_id != theirs and (run.info.status, run.info.run_name) == ("RUNNING", "theirs")
    assert not run.data.metrics

    in_a_notebook = result._repr_html_()
    assert "<table" in in_a_notebook and "data:image/png;base64,iVBOR" in in_a_notebook
    assert "<html" not in in_a_notebook and not re.search(r"^(body|table|img)\b", in_a_notebook, re.MULTILINE)
