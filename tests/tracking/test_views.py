"""What MLflow's UI and the pages show."""

import html
import os
import re
import shutil
import signal
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest

from casmi_mlflow import CasmiError, __version__, audit, compare, explain, ledger, split, table, verify_ledger
from casmi_mlflow.report.page import Page
from casmi_mlflow.tracking.descriptions import NOTE, OUTCOME, WHY, description_tags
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


@pytest.mark.slow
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
        and "**BETTER&#58; best beats good" in note
        and "Champion" in note
    )
    assert weak.tags["mlflow.note.content"] == "my own words"
    assert next(iter(best.metrics)) == f"1_mrr/{DECIDING}"  # on which the compare view's chart opens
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


def test_a_run_keeps_its_verdict_against_the_champion_and_lists_the_others(runs):
    compare("best", "good")
    compare("weak", "good")
    compare("good", "best")
    compare("best", "best")
    good, best = (client().get_run(run_id(name)).data for name in ("good", "best"))
    assert (good.tags["casmi.verdict"], good.tags["casmi.baseline_name"]) == ("reject", "best")
    assert good.metrics[f"vs/{DECIDING}/delta"] < 0 and "casmi.verdict" not in best.tags
    listed = re.findall(r"^- \[(\w+ \w+ \w+)", html.unescape(good.tags[NOTE]).replace(":", ""), re.M)
    assert listed == ["BETTER best beats", "BETTER good beats", "WORSE good does"]


def test_a_long_list_of_comparisons_fits_a_tag_and_stays_ours():
    tags = {OUTCOME: "worse", WHY: "WORSE: [a](b) does harm."}
    run = SimpleNamespace(
        info=SimpleNamespace(experiment_id="1", run_id="a" * 32), data=SimpleNamespace(tags=tags)
    )
    written = description_tags("b" * 32, "1", {}, tags, [run] * 100)
    note = written[NOTE]
    assert len(note) <= 5000 and f"And {100 - note.count('- [WORSE')} more" in note and "[a]" not in note
    assert description_tags("b" * 32, "1", {}, tags | written, [run])[NOTE].count("- [WORSE") == 1


def test_the_ledgers_page_says_who_did_what_with_which_code(runs):
    entry = compare("weak", "good")
    ledger("ledger.html")
    page = Path("ledger.html").read_text(encoding="utf-8")
    for text in (
        "The chain verifies",
        entry["time"],
        "uncommitted changes",
        "scorer.s_np",
        f"not in git, release {__version__}, source {entry['candidate']['source'][:12]}",
        f"/runs/{run_id('good')}?",
    ):
        assert text in page
    client().delete_run(run_id("weak"))
    assert "does not verify" in str(ledger("ledger.html"))


@pytest.mark.renders
@pytest.mark.slow
def test_a_report_is_titled_by_its_run_and_leads_to_its_molecules(demo, project):
    result = demo.run("scorer.power=5", run_name="analog-power5")
    page = (artifacts(result.run_id) / "report.html").read_text(encoding="utf-8")
    molecules = result.tables["molecules"].query("stratum == @DECIDING")
    worst = molecules.sort_values(["better", "tied"]).iloc[-1]
    assert "<h1>Evaluation of analog-power5" in page and "`" not in page and "<script" not in page
    assert page.count('<tr class="f0-') == 140 and page.count('<section class="case">') == 4
    assert page.count("data:image/png;base64,iVBOR") == page.count("src=") > 0
    assert len(page.encode()) < 900_000
    assert re.search(rf"THE TRUTH: rank {worst.better + 1}\b", page)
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


@pytest.mark.renders
def test_ties_cells_and_molecules_read_alike_everywhere(small_demo, project, monkeypatch):
    labels = []
    monkeypatch.setattr("matplotlib.axes.Axes.text", lambda axis, x, y, text, **_: labels.append(text))
    tied = small_demo.run(scorer="chance")
    page = (artifacts(tied.run_id) / "report.html").read_text(encoding="utf-8")
    row = tied.tables["molecules"].query("tied > 1").iloc[0]
    assert f"1 to {row.tied} (tied) of {row.candidates}" in page and f"{row.molecule_id} ({row.key})" in page
    listed = [
        len(re.findall(rf'<tr class="[^"]*\b{code}\b', page)) for code in re.findall(r'"(f1-\d+)">', page)
    ]
    assert sorted(listed) == sorted(int(re.search(r"\((\d+)\)", label)[1]) for label in labels)


def test_a_comparison_names_molecules_as_an_evaluation_does(runs):
    result = compare("weak", "best")
    row = (
        result.tables["molecules"].query("stratum == @DECIDING").sort_values("delta", kind="stable").iloc[-1]
    )
    assert f"{row.molecule_id} ({row.key})" in (artifacts(result.run_id) / "report.html").read_text("utf-8")


@pytest.mark.parametrize("command", [audit, split])
def test_a_run_without_a_score_has_a_description_that_links_to_its_report(small_demo, project, command):
    result = command(small_demo.settings)
    note = client().get_run(result.run_id).data.tags["mlflow.note.content"]
    assert f"{result.run_id}/artifacts/report.html" in note and "Not yet judged" not in note


def test_links_go_to_the_port_that_was_last_served(runs, monkeypatch):
    monkeypatch.setattr("casmi_mlflow.tracking.store.call_guarded", lambda command: "5072" in command)
    assert "Override saved view" in casmi("ui", "--port", 5071)[1]
    casmi("ui", "--port", 5072, code=2)  # it is taken
    printed = casmi("ui")[0] + casmi("compare", "weak", "good")[0]
    ledger("ledger.html")
    for text in (printed, Path("ledger.html").read_text(encoding="utf-8")):
        assert set(re.findall(r"127\.0\.0\.1:(\d+)", text)) == {"5071"}


def test_a_table_too_wide_for_mlflows_pane_is_stacked_and_long_words_break():
    page = Page("t", False)
    page.table([{f"measurement{i}": 1 for i in range(12)}])
    page.table([{"key": "a.b" * 30, "value": 1}])
    assert page.html().count('class="wide crowded"') == page.html().count('<td class="long">') == 1


def test_backticks_become_code_and_nothing_else_does():
    page = Page("t", False)
    page.text("Run `casmi <x>`.")
    assert "Run <code>casmi &lt;x&gt;</code>." in page.html()


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
@pytest.mark.slow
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
    assert f"{score:.6f}"[:4] in rows[0] and "champion" in rows[0] and "champion" not in rows[1]
