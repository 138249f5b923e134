import json
import sys
from pathlib import Path

import pandas as pd
import pytest

import casmi_mlflow
from casmi_mlflow import CasmiError, compare, ledger, verify_ledger
from casmi_mlflow.comparison.ledger import PATH, Ledger, entry_hash
from casmi_mlflow.data.writing import write_csv
from casmi_mlflow.tracking.ledger.verdicts import enter_model
from casmi_mlflow.tracking.runs.recorder import recording
from casmi_mlflow.tracking.store import open_store
from tests.forking import python
from tests.support import DECIDING, ROOT, all_runs, artifacts, casmi, client, output_of, run_id, wait_for


def rewrite(entries, rehash=False):
    for before, entry in zip([{"hash": None}, *entries], entries, strict=False) if rehash else ():
        entry["previous"] = before["hash"]
        entry["hash"] = entry_hash(entry)
    PATH.write_text("".join(json.dumps(entry) + "\n" for entry in entries), encoding="utf-8")


@pytest.mark.slow
def test_only_an_acceptance_against_the_champion_moves_the_title(runs):
    with pytest.raises(CasmiError, match="no champion yet"):
        compare("champion", "best")
    first, second = compare("good", "weak"), compare("weak", "latest")
    assert (first["reasons"], second["verdict"]) == (["regression"], "accept")
    assert first["champion"] == second["champion"] == run_id("good")
    third = compare("champion", run_id("best")[:8], note="more skill")
    assert (third["champion"], third["looks"]) == (run_id("best"), 3)
    assert third["false_acceptance"] == pytest.approx(1 - (1 - 0.02275) ** 3, abs=1e-5)
    assert {"key": "scorer.s_np", "baseline": 1.6, "candidate": 2.5} in third["config_difference"]
    assert [holder["name"] for holder in ledger()["champions"][third["split"]]] == ["good", "best"]
    assert verify_ledger() == {"ok": True, "entries": 3, "problems": []}

    tagged, comparison = (client().get_run(each).data for each in (run_id("best"), third.run_id))
    assert (tagged.tags["casmi.verdict"], tagged.tags["casmi.comparison"]) == ("accept", third.run_id)
    assert tagged.metrics[f"vs/{DECIDING}/delta"] == third["strata"][DECIDING]["delta"]
    assert (comparison.tags["casmi.baseline"], comparison.tags["casmi.candidate"]) == (
        run_id("good"),
        run_id("best"),
    )
    assert len(pd.read_parquet(artifacts(third.run_id) / "bootstrap.parquet")) == 3000
    assert "<svg" in (artifacts(third.run_id) / "report.html").read_text(encoding="utf-8")


def test_a_repeat_is_no_second_look_and_several_candidates_are_ranked(runs):
    both = compare("weak", "good", "best")
    assert [each["candidate"]["name"] for each in both["candidates"]] == ["best", "good"]
    assert both["champion"] == run_id("best")
    again = compare("weak", "good")
    assert (again["repeated"], again["looks"], len(ledger()["entries"])) == (True, 2, 2)
    stricter = compare("weak", "good", overrides=["rule.sigmas=9"])
    assert (stricter["verdict"], stricter["looks"], ledger()["entries"][2]["rule"]["sigmas"]) == (
        "reject",
        2,
        9,
    )


def test_an_acceptance_says_so_if_its_rule_is_looser(runs):
    assert "looser than" not in str(compare("weak", "good"))
    assert "looser_rule" not in str(ledger())
    loose = compare("good", "best", overrides=["rule.sigmas=1", "rule.blind_share=9"])
    assert "looser than the protocol's: rule.sigmas=1 is under 2; rule.blind_share=9" in str(loose)
    assert "looser_rule" in str(ledger())
    assert compare("weak", "best")["false_acceptance"] > loose["false_acceptance"]


def test_check_turns_a_rejection_into_an_exit_code(runs):
    assert "WORSE: weak" in casmi("compare", "good", "weak")[0]
    assert json.loads(casmi("compare", "good", "weak", "--check", "--json", code=1)[0])["verdict"] == "reject"
    PATH.write_bytes(b"")
    assert json.loads(casmi("ledger", "verify", "--json", code=1)[0])["ok"] is False


def test_unclear_names_and_other_kinds_of_run_are_refused(runs):
    client().update_run(run_id("good"), name="best")
    with pytest.raises(CasmiError, match="fits 2 runs"):
        compare("weak", "best")
    with pytest.raises(CasmiError, match=r"No run has .* weak \("):
        compare("weak", "%' or name != '")
    with pytest.raises(CasmiError, match="comparison run, not an evaluation"):
        compare("weak", compare("weak", "latest"))


def test_verify_reports_each_kind_of_tampering(runs):
    compare("good", "weak")
    compare("weak", "best")
    original = PATH.read_bytes()

    def problems(change, rehash=False):
        PATH.write_bytes(original)
        rewrite(change([entry.to_json() for entry in Ledger.read().entries]), rehash)
        return " ".join(verify_ledger()["problems"])

    def accepted(entries):
        return [entries[0] | {"verdict": "accept", "reasons": []}, entries[1]]

    assert "Entry 1 (line 1) was edited" in problems(accepted)
    with pytest.raises(CasmiError, match="damaged"):
        compare("weak", "good")
    forged = problems(accepted, rehash=True)
    assert "not the one that MLflow recorded" in forged and "another result for verdict" in forged
    assert "tail is cut off" in problems(lambda entries: entries[:1])
    assert "does not follow" in problems(lambda entries: entries[1:])
    PATH.write_bytes(original.replace(b"\n", b"\r\n"))
    assert verify_ledger()["ok"]

    client().log_metric(run_id("best"), f"{DECIDING}/mrr", 0.999)
    assert "has changed since: its metrics" in verify_ledger()["problems"][0]
    path = artifacts(run_id("best")) / "molecules.parquet"
    pd.read_parquet(path).assign(rr=1.0).to_parquet(path)
    client().delete_run(run_id("good"))
    deleted, edited = verify_ledger()["problems"]
    assert "was deleted" in deleted and "were edited" in edited


# Forked after the imports, which would otherwise be paid for eight times.
EIGHT = """
import itertools, multiprocessing
from casmi_mlflow import compare
def entry_hash(pair):
    together.wait()
    return compare(*pair)["hash"]
context = multiprocessing.get_context("fork")
together = context.Barrier(8)
with context.Pool(8) as pool:
    print(*pool.map(entry_hash, list(itertools.product(["weak", "good", "best"], repeat=2))[1:], 1))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
@pytest.mark.slow
def test_eight_processes_at_once_leave_a_valid_ledger(runs):
    hashes = output_of(python("-c", EIGHT))[0].split()
    assert sorted(hashes) == sorted(entry["hash"] for entry in ledger()["entries"])
    assert [entry["looks"] for entry in ledger()["entries"]] == list(range(1, 9))
    assert verify_ledger()["ok"]


WRITER = """
from casmi_mlflow.comparison.ledger import writing
import json, sys
content = json.load(open(sys.argv[1])) | {"note": "x" * 100_000}
while True:
    with writing() as book:
        print(book.append(content).hash, flush=True)
"""


@pytest.mark.slow
def test_a_kill_during_a_write_loses_no_finished_entry(project):
    finished = []
    for _ in range(2):
        process = python("-c", WRITER, ROOT / "tests/stored/format-1/ledger.jsonl")
        finished.append(process.stdout.readline().strip())
        stale = set(Path("runs").glob(".*.partial*"))
        wait_for(lambda stale=stale: set(Path("runs").glob(".*.partial*")) - stale, process)
        process.kill()
        finished += process.communicate()[0].split()
        book = Ledger.read()
        assert not book.problems and set(finished) <= {entry.hash for entry in book.entries}


def test_a_ledger_from_a_later_release_asks_for_an_upgrade(project):
    PATH.parent.mkdir()
    PATH.write_text('{"format": 5}\n', encoding="utf-8")
    with pytest.raises(CasmiError, match="Upgrade casmi-mlflow"):
        ledger()


@pytest.mark.renders
@pytest.mark.slow
def test_names_and_notes_stay_text(demo, runs):
    name, note = "<script>alert('$\\x{')</script>${oc.env:HOME}", '=HYPERLINK("x")<img src=x>\x1b[2J'
    demo.run(f"run_name={name}", scorer=demo.planted(2.5))
    result = compare("weak", name, note=note)
    assert (result["candidate"]["name"], ledger()["entries"][0]["note"]) == (name, note)
    assert "\x1b" not in str(result) + str(casmi_mlflow.ledger("ledger.html"))
    for path in (artifacts(result.run_id) / "report.html", Path("ledger.html")):
        page = path.read_text(encoding="utf-8")
        assert "&lt;script&gt;" in page and "<script" not in page and "<img src=x" not in page
    write_csv(pd.DataFrame({"text": [note, "[M+H]+"], "number": [-1.5, 2]}), Path("t.csv"))
    assert pd.read_csv("t.csv").to_dict("list") == {"text": [f"'{note}", "[M+H]+"], "number": [-1.5, 2]}


def test_a_failed_rerun_is_not_replaced_by_an_older_run_of_its_name(demo, runs):
    with pytest.raises(CasmiError, match=r"scorer\.power=-1"):
        demo.run("run_name=good", "scorer.power=-1")
    with pytest.raises(CasmiError, match="its status is FAILED"):
        compare("weak", "good")


def test_a_dry_run_records_nothing(runs):
    before = [run.to_dictionary() for run in all_runs()]
    out, _ = casmi("compare", "weak", "good", "--dry-run", "--check", "--format", "markdown")
    assert out.startswith("### BETTER\n") and "champion" not in out
    assert compare("weak", "good", dry_run=True).champion is None
    assert not PATH.exists() and [run.to_dictionary() for run in all_runs()] == before


@pytest.mark.slow
def test_no_worse_passes_a_refactor_moves_no_title_and_stops_a_chain_of_small_losses(runs, demo):
    assert compare("weak", "weak", rule="no_worse").champion is None
    compare("good", "best")
    for name, skill in (("refactor", 2.5), ("first", 2.46), ("second", 2.42)):
        demo.run(scorer=demo.planted((2.5, 2.5, skill)), run_name=name)
    for old, new, code in (
        ("champion", "refactor", 0),
        ("champion", "first", 0),
        ("first", "second", 0),
        ("champion", "second", 1),
    ):
        out, _ = casmi("compare", old, new, "rule=no_worse", "rule.margin=0.04", "--check", code=code)
        assert ("small losses cannot add up" in out) == (old == "first") and len(out.splitlines()) <= 15
    assert [title["rule"] for title in ledger()["titles"]] == ["strata"]
    assert ledger()["entries"][-1]["champion"] == run_id("best") and verify_ledger()["ok"]
    with pytest.raises(CasmiError, match="claims no gain"):
        casmi_mlflow.confirm(rule="no_worse")


@pytest.mark.parametrize(("name", "alias"), [("weak", None), ("good", "champion")])
def test_an_unverified_champion_gets_the_alias_only_if_it_was_accepted(runs, name, alias):
    compare("weak", name)
    for key, value in {"casmi.training": "unverified", "casmi.simulated": "false"}.items():
        client().set_tag(run_id(name), key, value)
    client().create_registered_model("casmi")
    client().create_model_version("casmi", "model")
    with recording(open_store(), "prediction") as recorder:
        assert enter_model(recorder, "casmi", 1, run_id(name), "champion").alias == alias
