"""How a program is started, watched and ended."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from casmi_mlflow import CasmiError
from casmi_mlflow.scorers.framework import programs


@pytest.fixture
def launch(tmp_path, monkeypatch):
    """Run Python code as a program, and return its log."""
    monkeypatch.chdir(tmp_path)

    def run(code, *start):
        programs.run_program([*(start or [sys.executable]), "-S", "-c", code], Path("log"), Path("mlruns"))
        return Path("log").read_text(encoding="utf-8")

    return run


@pytest.mark.skipif(os.name == "nt", reason="Windows has no such signals")
@pytest.mark.parametrize(
    ("name", "said"), [("SIGKILL", "SIGKILL.*memory"), ("SIGSEGV", "SIGSEGV .Segmentation")]
)
def test_a_signal_is_named(launch, name, said):
    with pytest.raises(CasmiError, match=said):
        launch(f"import os; os.kill(os.getpid(), {int(signal.Signals[name])})")


LEAVES_A_CHILD = """
import subprocess, sys
print(subprocess.Popen([sys.executable, "-S", "-c", "import time; time.sleep(60)"], stdout=2).pid)
"""


def is_gone(pid):
    return not psutil.pid_exists(pid) or psutil.Process(pid).status() == psutil.STATUS_ZOMBIE


@pytest.mark.skipif(not psutil.LINUX, reason="elsewhere a child is known only once it has been seen")
def test_a_child_ends_with_its_program(launch):
    assert is_gone(int(launch(LEAVES_A_CHILD)))


def test_a_child_that_was_seen_ends_with_its_program_on_any_system(tmp_path):
    script = "import sys; from casmi_mlflow.runtime import processes as p; mark = p.process_mark()"
    script += "; p.has_died = lambda mark: False; p.psutil.LINUX = False; p._guard(mark, sys.argv[1:])"
    program = [sys.executable, "-S", "-c", LEAVES_A_CHILD + "import time; time.sleep(1.5)"]
    assert is_gone(int(subprocess.check_output([sys.executable, "-c", script, *program])))


def test_a_home_folder_and_leading_variables_are_read_as_by_a_shell(launch, monkeypatch):
    python = Path(sys.executable)
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(python.parent))
    words = programs.words_of(f"A='b c=d' DATA=~/data ~/{python.name}")
    assert (
        launch("import os; print(os.environ['A'], os.environ['DATA'])", *words)
        == f"b c=d {python.parent}/data\n"
    )


def test_no_step_is_pointed_at_our_store(launch, monkeypatch, tmp_path):
    for name in ("MLFLOW_TRACKING_URI", "MLFLOW_REGISTRY_URI"):
        monkeypatch.setenv(name, "sqlite:///mlflow.db")
    seen = launch("import os; print(*(os.getenv(f'MLFLOW_{name}_URI') for name in ('TRACKING', 'REGISTRY')))")
    assert seen.split() == [(tmp_path / "mlruns").as_uri(), "None"]


def test_a_silent_program_is_shown_to_be_running(launch, monkeypatch, capsys):
    monkeypatch.setattr(programs, "_QUIET_SECONDS", 0)
    launch("import time; time.sleep(0.7)")
    assert "still running, after 0:00:" in capsys.readouterr().err


def test_of_a_flood_the_start_and_the_end_are_kept_in_whole_lines(launch, capsys):
    log = launch("print('first', *['x' * 99] * 200_000, 'last', sep='\\n')")
    first, *middle, last = log.splitlines()
    (gap,) = (line for line in middle if line != "x" * 99)
    assert (first, last) == ("first", "last") and len(log) < 101_000
    if os.name != "nt":
        assert gap == f"[{(200_000 - len(middle) + 1) * 100:,} bytes left out]"
    shown = capsys.readouterr().err
    assert shown.endswith("  | last\n") and len(shown) < 1_000_000
