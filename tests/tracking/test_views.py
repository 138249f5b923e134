"""What MLflow's UI and the pages show."""

import html
import os
import re
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from casmi_mlflow import CasmiError, compare, explain, ledger, table, verify_ledger
from casmi_mlflow.report.page import Page
from tests.support import (
    DECIDING,
    all_runs,
    artifacts,
    casmi,
    client,
    free_port,
    listening,
    run_id,
    start,
    wait_for,
)


def champions():
    return {
        run.info.run_name: run.data.tags["casmi.champion"]
        for run in all_runs()
        if "casmi.champion" in run.data.tags
    }


def test_the_champion_tag_and_the_descriptions_move_with_the_title(runs):
    compare("weak", "good")
    assert champions() == {"good": "strata"}
    client().set_tag(run_id("weak"), "mlflow.note.content", "my own words")
    compare("champion", "best")
    compare("good", "weak", rule="deployment")
    assert champions() == {"best": "strata", "good": "deployment"}
    best, weak = (client().get_run(run_id(name)).data for name in ("best", "weak"))
    note = best.tags["mlflow.note.content"]
    assert (
        f"{best.metrics[f'{DECIDING}/mrr']:.3f}" in note
        and "**Accepted** against [good]" in note
        and "Champion" in note
    )
    assert weak.tags["mlflow.note.content"] == "my own words"
    assert sorted(best.metrics)[:5] == [
        f"1_mrr/{DECIDING}",
        "2_mrr/s_np",
        "2_mrr/s_tims",
        f"3_mrr_standardised/{DECIDING}",
        "4_mrr/mixture",
    ]
    assert [(row["name"], row["champion"]) for row in table()["rows"]] == [
        ("best", True),
        ("good", True),
        ("weak", False),
    ]
    client().log_metric(run_id("best"), f"1_mrr/{DECIDING}", 0.123)
    assert not verify_ledger()["ok"]


def test_the_ledgers_page_says_who_did_what_with_which_code(runs):
    entry = compare("weak", "good")
    ledger("ledger.html")
    page = Path("ledger.html").read_text(encoding="utf-8")
    for text in (
        "The chain verifies",
        entry["time"],
        "uncommitted changes",
        "scorer.s_np",
        f"/runs/{run_id('good')}?",
    ):
        assert text in page
    client().delete_run(run_id("weak"))
    assert "does not verify" in str(ledger("ledger.html"))


@pytest.mark.renders
def test_a_report_is_titled_by_its_run_and_leads_to_its_molecules(demo, project):
    result = demo.run("scorer.power=5", run_name="analog-power5")
    page = (artifacts(result.run_id) / "report.html").read_text(encoding="utf-8")
    molecules = result.tables["molecules"].query("stratum == @DECIDING")
    worst = molecules.sort_values(["better", "tied"]).iloc[-1]
    assert "<h1>Evaluation of analog-power5" in page and "`" not in page and "<script" not in page
    assert page.count('<tr class="f0-') == 140 and page.count('<section class="case">') == 4
    assert page.count("data:image/png;base64,iVBOR") == page.count("src=") > 0
    assert len(page.encode()) < 900_000
    assert f"THE TRUTH: rank {worst.better + 1}," in page
    assert (
        DECIDING in (artifacts(result.run_id) / "molecules.csv").read_text(encoding="utf-8").splitlines()[1]
    )

    drawn = Path(explain("latest", worst.key)["out"]).read_text(encoding="utf-8")
    top = result.tables["scores"].query("molecule_id == @worst.molecule_id").nlargest(1, "score").iloc[0]
    assert (
        f"rank 1, score {top.score:.4g}" in drawn
        and html.escape(top.smiles) in drawn
        and "nearest training" in drawn
    )
    with pytest.raises(CasmiError, match="molecules fit"):
        explain("latest", "m_")
    assert "No molecule" in casmi("explain", "latest", "nobody", code=2)[1]


def test_backticks_become_code_and_nothing_else_does():
    page = Page("t", False)
    page.text("Run `casmi <x>`.")
    assert "Run <code>casmi &lt;x&gt;</code>." in page.html()


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_the_linked_page_shows_score_and_champion_and_kill_stops_the_server(runs):
    compare("weak", "best")
    ui = start("ui", "--port", port := free_port())
    try:
        link = ui.stdout.readline().split()[-1]
        wait_for(lambda: listening(port), ui)
        quiet = [
            "--disable-gpu",
            "--disable-quic",
            "--no-first-run",
            "--disable-background-networking",
            "--disable-component-update",
            "--disable-sync",
        ]
        as_root = ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
        view = [
            "--window-size=1800,900",
            "--virtual-time-budget=30000",
            f"--user-data-dir={runs / 'profile'}",
        ]
        page = subprocess.run(
            ["chromium", "--headless", *quiet, *as_root, *view, "--dump-dom", link],
            capture_output=True,
            text=True,
            timeout=240,
        ).stdout
    finally:
        ui.send_signal(signal.SIGTERM)
        ui.communicate(timeout=60)
    assert not listening(port)
    rows = {}
    for index, cells in re.findall(r'row-index="(\d+)"(.*?)(?=row-index=|$)', page, re.DOTALL):
        rows[int(index)] = rows.get(int(index), "") + " ".join(re.findall(r">([^<>]+)<", cells))
    score = client().get_run(run_id("best")).data.metrics[f"{DECIDING}/mrr"]
    assert [re.search("weak|good|best", rows[i])[0] for i in sorted(rows)] == ["best", "good", "weak"]
    assert f"{score:.6f}"[:4] in rows[0] and "strata" in rows[0] and "strata" not in rows[1]
