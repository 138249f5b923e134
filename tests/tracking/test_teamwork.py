"""A ledger that is stale, damaged or merged, and runs that are lost."""

import json
import random
import shutil
import subprocess
from pathlib import Path

import pytest

from casmi_mlflow import CasmiError, acknowledge_loss, compare, ledger, merge_ledger, verify_ledger
from casmi_mlflow.comparison.ledger import PATH, Ledger, lines_of, merge_lines
from tests.support import DECIDING, ROOT, artifacts, casmi, client, git, run_id


@pytest.mark.slow
def test_a_stale_ledger_stops_every_read_and_write_until_it_is_mended(compared):
    earlier = PATH.read_bytes()
    compare("champion", "best")
    whole = PATH.read_bytes()
    for stale in (earlier, b""):
        PATH.write_bytes(stale)
        for command in (["compare", "champion", "weak"], ["compare", "weak", "best"], ["ledger"]):
            assert "is stale" in casmi(*command, code=2)[1]
        assert PATH.read_bytes() == stale
        assert json.loads(casmi("ledger", "merge", "--json")[0])["entries"] == 2
        assert PATH.read_bytes() == whole  # or git would keep each entry twice
    assert verify_ledger()["ok"] and compare("champion", "weak")["champion"] == run_id("best")


@pytest.mark.parametrize("line_end", [b"\n", b"\r\n", b"\r"])
@pytest.mark.parametrize("damage", [b"", b'{"format": 2, "ind', b"a remark \xff\n"])
@pytest.mark.slow
def test_no_byte_of_a_ledger_is_ever_dropped(compared, line_end, damage):
    PATH.write_bytes(before := PATH.read_bytes().replace(b"\n", line_end) + damage)
    assert verify_ledger()["ok"] == (not damage)
    assert compare("good", "best")["index"] == 2
    assert PATH.read_bytes().startswith(before) and verify_ledger()["ok"]


def test_an_entry_that_was_cut_short_comes_back_from_the_store(runs):
    first = compare("weak", "good")
    PATH.write_bytes(cut := PATH.read_bytes()[:500])
    with pytest.raises(CasmiError, match="is stale"):
        compare("good", "best")
    merge_ledger()
    assert compare("good", "best")["previous"] == first["hash"]
    assert cut in lines_of(PATH) and verify_ledger()["ok"]


def two_branches(ours, theirs):
    """From one entry, each branch makes its comparisons. Ours is checked out at the end."""
    Path(".gitignore").write_text("*\n!runs/\n!runs/ledger.jsonl\n", encoding="utf-8")
    git("init", "-b", "main")
    compare("weak", "weak")
    git("add", PATH)
    git("commit", "-m", "start")
    for branch, pairs in (("theirs", theirs), ("ours", ours)):
        git("checkout", "-b", branch, "main")
        for pair in pairs:
            compare(*pair)
        git("commit", "-am", branch)
        shutil.copy(PATH, f"{branch}.jsonl")


@pytest.mark.slow
def test_a_title_that_both_branches_moved_is_left_to_a_new_comparison(runs):
    two_branches([("champion", "good")], [("champion", "best")])
    assert "other git branches (theirs)" in verify_ledger()["notes"][0]
    merged = merge_ledger("theirs.jsonl")
    assert (merged["entries"], merged["added"], merged["titles"][0]["champion"]) == (3, 1, None)
    assert {*lines_of(Path("ours.jsonl")), *lines_of(Path("theirs.jsonl"))} == set(lines_of(PATH))
    assert merge_ledger("theirs.jsonl")["added"] == 0 and verify_ledger(full=True)["ok"]
    assert "Comparisons: 3" in str(ledger()) and "champions of merged branches" in str(ledger())
    with pytest.raises(CasmiError, match="several champions"):
        compare("champion", "weak")
    assert compare("weak", "good")["champion"] is None
    settled = compare("best", "good")
    assert (settled["verdict"], settled["champion"], settled["looks"]) == ("reject", run_id("best"), 4)
    assert verify_ledger(full=True) == {"ok": True, "entries": 4, "problems": []}
    assert ledger()["champions"][settled["split"]][-1]["name"] == "best"


@pytest.mark.slow
def test_merge_settles_a_git_conflict_and_a_title_that_one_branch_moved_stays_moved(runs):
    two_branches([("champion", "good")], [("best", "good")])
    with pytest.raises(subprocess.CalledProcessError):
        git("merge", "theirs")
    assert "git conflict" in casmi("ledger", code=2)[1]
    assert merge_ledger()["titles"][0]["champion"] == run_id("good")
    assert verify_ledger()["ok"] and b"<<<<" not in PATH.read_bytes()


@pytest.mark.parametrize("was_merged", [True, False])
@pytest.mark.slow
def test_the_entry_of_a_deleted_branch_comes_back_from_the_store(runs, was_merged):
    two_branches([("champion", "good")], [("best", "good")])
    assert merge_ledger()["added"] == 0  # its branch is still to be merged
    if was_merged:
        git("merge", "-X", "ours", "--no-edit", "theirs")
    git("branch", "-D", "theirs")
    assert "casmi ledger merge" in casmi("ledger", code=2 if was_merged else 0)[1]
    assert merge_ledger()["added"] == 1
    out, warnings = casmi("ledger")
    assert (
        "Comparisons: 3" in out
        and not warnings
        and verify_ledger() == {"ok": True, "entries": 3, "problems": []}
    )


@pytest.mark.parametrize("how", ["--no-ff", "--squash"])
@pytest.mark.slow
def test_a_branch_that_was_merged_without_its_ledger_line_is_not_waited_for(runs, how):
    two_branches([("best", "good")], [("best", "weak")])
    git("checkout", "-b", "forgetful", "main")
    compare("champion", "good")
    git("checkout", PATH)
    Path("model.py").write_text("power = 4", encoding="utf-8")
    git("add", "--force", "model.py")
    git("commit", "-m", "the code alone")
    git("checkout", "main")
    assert merge_ledger()["added"] == 0
    git("merge", how, "--no-commit", "forgetful")
    git("commit", "-m", "merge")
    awaited, abandoned = verify_ledger()["notes"]
    assert "(ours, theirs)" in awaited and "(forgetful)" in abandoned and "casmi ledger merge" in abandoned
    assert merge_ledger()["titles"][0]["champion"] == run_id("good")
    assert verify_ledger()["notes"] == [awaited]


def test_any_order_of_merges_gives_the_same_titles_and_looks(tmp_path):
    template = Ledger.read(ROOT / "tests/stored/format-1/ledger.jsonl").entries[0]
    draw = random.Random(0)
    for trial in range(10):
        paths = [tmp_path / f"{trial}-{user}.jsonl" for user in range(3)]
        pairs = set()
        for step in range(12):
            book = Ledger.read(draw.choice(paths))
            if draw.random() < 0.3:
                merge_lines(book.path, lines_of(draw.choice(paths)))
                continue
            pairs.add(
                pair := (draw.choice(sorted(book.holders(template.split)) or "a"), draw.choice("bcdef"))
            )
            runs = [template.baseline.model_copy(update={"run_id": name}) for name in pair]
            changed = {
                "baseline": runs[0],
                "candidate": runs[1],
                "verdict": draw.choice(["accept", "reject"]),
            }
            entry = template.model_copy(update=changed | {"note": str(step)})
            book.append(entry.to_json() | book.standing_after(entry).to_json())
        forward, backward = (
            merge_lines(
                tmp_path / f"{trial}{step}", [line for path in paths[::step] for line in lines_of(path)]
            )[0]
            for step in (1, -1)
        )
        assert forward.history.titles() == backward.history.titles()
        assert len({(e.baseline.run_id, e.candidate.run_id) for e in forward.entries}) == len(pairs)
        for entry in backward.entries:
            again = backward.history.standing_after(entry, entry.parents)
            assert (again.holders, again.looks) == (entry.holders, entry.looks)


def test_merge_refuses_an_edited_entry_and_a_file_that_is_no_ledger(compared):
    before = PATH.read_bytes()
    Path("edited.jsonl").write_bytes(before.replace(b'"accept"', b'"reject"'))
    assert "was edited" in casmi("ledger", "merge", "edited.jsonl", code=2)[1]
    assert "holds no ledger entry" in casmi("ledger", "merge", "mlflow.db", code=2)[1]
    assert PATH.read_bytes() == before


@pytest.mark.slow
def test_a_deleted_run_is_named_and_its_loss_can_be_acknowledged(runs):
    comparison, lost = compare("weak", "good"), run_id("good")
    with pytest.raises(CasmiError, match="Lost runs: none"):
        acknowledge_loss("good")
    for deleted in (lost, comparison.run_id):
        client().delete_run(deleted)
    with pytest.raises(CasmiError, match=r"The champion, good, is gone.*ledger acknowledge"):
        compare("champion", "best")
    assert len(verify_ledger()["problems"]) == 2
    out, _ = casmi("ledger", "acknowledge", "good", comparison.run_id[:8], "--note", "tidied up")
    assert "champion was lost" in out and "tidied up" in str(ledger())
    assert verify_ledger()["ok"] and "cannot be recomputed: 1" in str(verify_ledger())
    later = compare("weak", "best")
    assert (later["champion"], later["looks"]) == (run_id("best"), 2) and verify_ledger(full=True)["ok"]


@pytest.mark.slow
def test_a_repeated_verify_recomputes_only_what_was_touched(compared):
    compare("weak", "best")
    assert "recomputed: 2" in str(verify_ledger())
    assert "recomputed: 0" in str(verify_ledger())
    assert "recomputed: 2" in casmi("ledger", "verify", "--full")[0]
    (artifacts(run_id("good")) / "cells.csv").touch()
    assert "recomputed: 1" in str(verify_ledger())
    client().log_metric(run_id("best"), f"{DECIDING}/mrr", 1)
    assert not verify_ledger()["ok"] and not verify_ledger()["ok"]


@pytest.mark.parametrize("move", [shutil.copytree, shutil.move])
@pytest.mark.slow
def test_a_working_folder_that_was_moved_just_works(demo, runs, tmp_path_factory, monkeypatch, move):
    compare("weak", "good")
    monkeypatch.chdir(elsewhere := tmp_path_factory.mktemp("elsewhere"))
    move(runs, elsewhere / "my folder")
    monkeypatch.chdir("my folder")
    new = demo.run(scorer=demo.planted(2.6))
    assert compare("champion", new)["verdict"] == "accept" and verify_ledger(full=True)["ok"]
    assert artifacts(new.run_id).is_dir() and not (runs / artifacts(new.run_id)).exists()
    assert client().get_run(run_id("weak")).info.artifact_uri.startswith(Path.cwd().as_uri())
