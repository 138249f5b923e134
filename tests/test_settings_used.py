"""A setting that a command does not read is named, and never refused."""

import pytest

import casmi_mlflow
from casmi_mlflow.config.schema import USES, Config, used_by
from tests.support import casmi

FITTING = "evaluate sweep ladder transfer benchmark predict register reproduce"
DRAWING = "evaluate sweep split export ladder reproduce explain"
READING = f"{FITTING} split export audit explain confirm"
SCORING = "evaluate sweep ladder transfer benchmark reproduce"
#: A setting of each section, and the commands that read it.
READERS = {
    "run_name": "evaluate sweep split export ladder transfer audit benchmark predict register",
    "cache_dir": f"{READING} cache",
    "smoke": "evaluate",
    "seeds": FITTING,
    "from_sweep": FITTING,
    "trained_on": f"{SCORING} confirm",
    "structures_seen": "evaluate sweep ladder reproduce confirm",
    "pretrained": SCORING,
    "out": "export predict explain",
    "test": "audit benchmark predict reproduce explain confirm",
    "from_run": "benchmark predict register",
    "trust": "reproduce confirm",
    "data.path": READING,
    "strata.s_np.size": DRAWING,
    "query.ppm": f"{FITTING} {DRAWING}",
    "purge.scope": f"{FITTING} {DRAWING}",
    "split.seed": f"{FITTING} {DRAWING}",
    "pool.ppm": f"{FITTING} export explain",
    "scorer.power": f"{FITTING} confirm",
    "training.dimers": FITTING,
    "casemix.classes": FITTING,
    "scenarios.known": "evaluate sweep ladder reproduce",
    "bootstrap.seed": SCORING,
    "checks.batch_sample": "evaluate sweep benchmark",
    "diagnostics.worst_misses": "evaluate sweep benchmark",
    "rule.sigmas": "compare confirm",
    "compute.workers": READING,
    "sweep.trials": "sweep",
    "export.light": "export",
    "benchmark.purge": "benchmark reproduce explain confirm",
    "predict.top": "predict register",
    "audit.ppm": "audit",
    "ladder.stratum": "ladder",
    "transfer.size": "transfer",
}


def test_every_section_and_every_command_with_settings_is_covered():
    assert {key.split(".")[0] for key in READERS} == set(Config.model_fields)
    assert set(casmi_mlflow.cli.casmi.commands) - set(USES) == {"ledger", "sync", "score", "ui"}


@pytest.mark.parametrize("command", [command for command in USES if "smoke" not in command])
def test_one_line_names_the_settings_that_a_command_does_not_read(command, capsys):
    for key, readers in READERS.items():
        is_read = command in readers.split()
        assert used_by(command, [f"{key}=1"]) == [f"{key}=1"] * is_read, key
        line = f"Warning: These settings have no effect on `casmi {command}`: {key}.\n"
        assert capsys.readouterr().err == ("" if is_read else line)


@pytest.mark.slow
def test_commands_go_on_after_that_line(small_demo, project):
    idle = ["test=absent.mgf", "benchmark.purge=true"]
    _, err = casmi("evaluate", *small_demo.settings, "scorer=chance", "run_name=a", *idle)
    assert err.count("no effect") == 1 and "`casmi evaluate`: test, benchmark.purge." in err
    for command in (["compare", "a", "a"], ["table", "a"], ["cache", f"cache_dir={small_demo.cache}"]):
        assert f"`casmi {command[0]}`: test, benchmark.purge." in casmi(*command, *idle)[1]


def test_a_rule_says_whose_champion_is_meant(small_demo, project):
    run = small_demo.run(scorer="chance")
    casmi_mlflow.compare(run, run, overrides="rule=deployment")
    assert "rule=NAME" in casmi("reproduce", "champion", code=2)[1]
    out, err = casmi("reproduce", "champion", "rule=deployment", f"cache_dir={small_demo.cache}")
    assert "REPRODUCED" in out and "no effect" not in err


def test_audit_reads_the_test_file_that_test_names(demo, project):
    assert "absent.parquet" in casmi("audit", *demo.settings, "test=absent.parquet", code=2)[1]
