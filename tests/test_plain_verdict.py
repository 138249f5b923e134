import re
from dataclasses import replace

import pytest

from casmi_mlflow.comparison.records import Costs, Flags, Ruling, RunRecord
from casmi_mlflow.evaluation.validation.checks import TOO_GOOD
from casmi_mlflow.evaluation.value import Cost, TrainingCheck
from casmi_mlflow.report.comparison import comparison_page
from casmi_mlflow.report.page import with_interval
from casmi_mlflow.report.plain import as_markdown, plain_lines
from tests.support import DECIDING, verdict

PRIVATE = re.compile(
    r"\b(strat(um|a)|D|mixture|provenance|peers?|looks?|s_np\w*|s_tims|baseline|the candidate(?! lists))\b"
)


@pytest.fixture(scope="module")
def old(demo):
    return demo.evaluation(scorer=demo.planted(1))


def ruling(found, **more):
    nothing = dict.fromkeys(["commit", "dirty", "changes"]) | {"pool": "", "artifacts": {}, "metrics": ""}
    return Ruling(
        **found.outcome().to_json(),
        **{name: getattr(found, name) for name in ("rule", "notes", "why", "advice")},
        baseline=RunRecord(run_id="1", name="old", **nothing),
        candidate=RunRecord(run_id="2", name="new", **nothing),
        note="",
        flags=Flags(allow_unverified=False, allow_swept=False),
        tuned_on_deciding=[],
        split="",
        simulated=True,
        config_difference=[],
        champion="1",
        promoted=False,
        looks=1,
        false_acceptance=0,
        **more,
    )


@pytest.mark.parametrize(
    ("planted", "outcome", "next_step"),
    [
        ({"skill": (2.5, 2.5, 2.5), "seed": 1}, "BETTER", "Keep the change"),
        ({"skill": (1, 1, 1)}, "NO WORSE", "rule=no_worse"),
        ({"skill": (1.01, 1.01, 1.01), "seed": 1}, "UNDECIDED", "test molecules to show"),
        ({"skill": (2.5, 2.5, 2.46)}, "NO GAIN", "try another idea"),
        ({"skill": (2, 0, 2)}, "WORSE", "mend the loss"),
        ({"skill": 1, "popularity": 1.5}, "NOT TRUSTED", "ignores the spectrum"),
    ],
)
def test_a_planted_change_gets_its_outcome_in_plain_words(demo, old, planted, outcome, next_step):
    if outcome == "NO GAIN":  # with this much skill, a little less costs only a few molecules their place
        old = demo.evaluation(scorer=demo.planted(2.5))
    found = verdict(old, demo.evaluation(scorer=demo.planted(**planted)))
    entry = ruling(found)
    lines, details = plain_lines(found, entry), comparison_page(found, entry, None).brief()
    text = "\n".join(lines)
    assert lines[0].startswith(f"{outcome}: ") and lines[-1].startswith("Next: ") and next_step in lines[-1]
    assert len(lines) < 15 and not PRIVATE.search(text)
    assert f"On {len(old.of(DECIDING))} simulated molecules" in text and "mean 1/rank" in text
    assert all(line in details for line in lines if not line.startswith("SIMULATED"))
    assert "SIMULATED" in details and (found.accepted or "believable" not in details)


def test_no_worse_takes_the_very_same_method_but_no_run_that_may_have_seen_the_test(demo, old):
    assert verdict(old, old, "rule=no_worse").accepted
    new = demo.evaluation(scorer=demo.planted((2.5, 2.5, 2.5), seed=1))
    new = replace(
        new, info=new.info.model_copy(update={"training_check": TrainingCheck(status="unverified")})
    )
    found = verdict(old, new, "rule=no_worse")
    assert (found.reasons, found.meaning) == (["unverified"], "not_trusted")
    assert "has seen the like of" not in "".join(plain_lines(found, ruling(found)))


@pytest.mark.parametrize("planted", [{"skill": (2.5, 2.5, 2.5), "seed": 1}, {"skill": 1, "popularity": 1.5}])
def test_a_leak_is_told_first_whichever_check_it_fails(demo, old, planted):
    new = demo.evaluation(scorer=demo.planted(**planted))
    check = TrainingCheck(status="unverified", why=f"{TOO_GOOD} It reads all.pkl.")
    found = verdict(old, replace(new, info=new.info.model_copy(update={"training_check": check})))
    assert "too well" in found.why[0] and "checkpoint" in found.advice[0]
    text = "\n".join(plain_lines(found, ruling(found)))
    assert "all.pkl" in text and "pretrained=false" not in text and "Count on" not in text


def test_rounding_gives_no_score_a_negative_limit():
    assert with_interval(0.006, -1e-18, 0.017) == "0.006 (0.000 to 0.017)"


@pytest.mark.parametrize(
    ("data", "test", "words"),
    [
        ({"example": True}, None, "natural products from MassBank"),
        ({"path": ["lab/a.mgf", "b.msp"]}, None, "molecules from a.mgf, b.msp"),
        ({"example": True}, "in/casmi.mgf", "molecules from casmi.mgf"),
    ],
)
def test_the_molecules_are_called_after_their_data(old, data, test, words):
    config = {"data": data, "test": test, "pool": {}, "strata": {DECIDING: {"in_database": True}}}
    info = old.info.model_copy(update={"config": config, "simulated": False, "given_test": bool(test)})
    assert info.deciding_molecules == words


@pytest.mark.parametrize(("machine", "said"), [("a", ["Answering takes 1.8 times as long."]), ("b", [])])
def test_costs_are_compared_only_on_one_machine(old, machine, said):
    before = Cost(machine="a", fit_seconds=0.1, query_seconds=0.5, peak_megabytes=100)
    after = Cost(machine=machine, fit_seconds=0.3, query_seconds=0.9, peak_megabytes=110)
    found = verdict(old, old)
    lines = plain_lines(found, ruling(found, cost=Costs.of(before, after)))
    assert [line for line in lines if line.startswith(("Answering", "It takes"))] == said


def test_a_name_cannot_close_the_block_of_markdown():
    assert as_markdown("WORSE", "```\n@all <b>") == "### WORSE\n\n````text\n```\n@all <b>\n````"


@pytest.mark.slow
@pytest.mark.parametrize("has_known", [True, False])
def test_no_worse_speaks_of_library_spectra_only_if_such_molecules_were_asked(demo, has_known):
    run = demo.evaluation(f"scenarios.known={has_known}", scorer=demo.planted(1))
    found = verdict(run, run, "rule=no_worse")
    details = comparison_page(found, ruling(found), None).html()
    assert ("with and without library spectra" in details) == has_known
    assert ("on all molecules without library spectra" in details) != has_known
