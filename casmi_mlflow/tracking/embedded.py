"""The embedded store, mlflow.db: creating it, upgrading it, and following it to another folder.

The first two are done on a copy, because a store that is killed between two migrations never opens again.
"""

import os
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing, suppress
from functools import cache
from pathlib import Path

import mlflow
from alembic.script import ScriptDirectory
from mlflow.utils.file_utils import local_file_uri_to_path
from sqlalchemy import make_url

from casmi_mlflow.runtime.files import RUNS, replacing
from casmi_mlflow.runtime.messages import CasmiError, say

SQLITE = "sqlite:///"
MLRUNS = Path("mlruns")
_ARTIFACTS = "/runs/artifacts"
#: The tables and columns that hold the address of artifacts.
_PLACES = (
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("logged_models", "artifact_location"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
)


def sqlite_file(uri: str) -> Path | None:
    return Path(make_url(uri).database or "") if uri.startswith(SQLITE) else None


def prepare(path: Path) -> None:
    """Leave a store at ``path`` that the installed MLflow opens."""
    if not path.exists():
        _create(path)
    elif _has_another_schema(path):
        _upgrade(path)
    follow_folder(path)


def _has_another_schema(path: Path) -> bool:
    """This is asked before MLflow opens the store, since it would migrate some old ones in place."""
    migrations = Path(mlflow.__file__).parent / "store" / "db_migrations"
    if not migrations.is_dir():
        return False
    try:
        with closing(sqlite3.connect(path)) as store:
            revisions = [row[0] for row in store.execute("SELECT version_num FROM alembic_version")]
    except sqlite3.Error:  # an empty, damaged or busy file, which MLflow fills in or reports
        return False
    return revisions != [_latest_revision(migrations)]


@cache  # finding it runs every migration's module
def _latest_revision(migrations: Path) -> str | None:
    return ScriptDirectory(str(migrations)).get_current_head()


def _create(path: Path) -> None:
    say(f"Creating the MLflow store {path.name} (once)")
    if any(MLRUNS.glob("*/meta.yaml")) and not mlflow.is_tracking_uri_set():
        say(
            f"./{MLRUNS} is left as it is. MLflow's own commands may open that one, unless you set "
            f"MLFLOW_TRACKING_URI={SQLITE}{path.name}"
        )
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder, replacing(path) as scratch:
        made = Path(folder, "mlflow.db")
        mlflow.MlflowClient(SQLITE + made.as_posix()).search_experiments()
        shutil.copyfile(made, scratch)


def _upgrade(path: Path) -> None:
    """The old file is kept, since the MLflow that made it cannot open the new one."""
    kept = path.with_name(f"{path.name}.before-{mlflow.__version__}")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        copy = Path(folder, "mlflow.db")
        _copy(path, copy)
        command = [sys.executable, "-m", "mlflow", "db", "upgrade", SQLITE + copy.as_posix()]
        done = subprocess.run(command, capture_output=True, text=True, cwd=folder)
        if "Can't locate revision" in done.stderr:
            raise CasmiError(
                f"{path} was made by a later MLflow than the installed {mlflow.__version__}. "
                "Run `pip install --upgrade mlflow`."
            )
        if done.returncode:
            cause = done.stderr.strip().rpartition("\n")[2]
            raise CasmiError(
                f"MLflow {mlflow.__version__} cannot upgrade {path}, which is unchanged: {cause}"
            )
        _copy(path, kept)
        _copy(copy, path)
    say(f"Upgraded {path.name} to MLflow {mlflow.__version__}. The earlier file is kept as {kept.name}.")


def _copy(source: Path, target: Path) -> None:
    """Copy a store in one transaction, which connections that are already open see too."""
    with closing(sqlite3.connect(source)) as old, closing(sqlite3.connect(target)) as new:
        old.backup(new)


def follow_folder(path: Path) -> None:
    """MLflow stores absolute paths. Point those of a folder that was moved or copied at where it is now."""
    here = artifact_folder(path)
    if not here.parent.is_dir():
        return
    with suppress(sqlite3.OperationalError), closing(sqlite3.connect(path, timeout=60)) as store, store:
        tables = {name for (name,) in store.execute("SELECT name FROM sqlite_master")}
        for table, column in _PLACES:
            if table in tables:
                elsewhere = f"instr({column}, ?) != 1 AND {column} LIKE ?"
                query = f"SELECT DISTINCT {column} FROM {table} WHERE {elsewhere}"
                places = store.execute(query, (f"{here.as_uri()}/", f"file:%{_ARTIFACTS}%")).fetchall()
                moves = [(new, old) for (old,) in places if (new := _new_place(old, here)) != old]
                store.executemany(f"UPDATE {table} SET {column} = ? WHERE {column} = ?", moves)


def artifact_folder(path: Path) -> Path:
    """Artifacts lie beside the store, so that whoever can open one can open the other."""
    return path.resolve().parent / RUNS / "artifacts"


def _new_place(old: str, here: Path) -> str:
    new = here.as_uri() + old.rpartition(_ARTIFACTS)[2]
    is_there, is_here = (os.path.exists(local_file_uri_to_path(uri)) for uri in (old, new))
    return old if is_there and not is_here else new  # the old ones were left behind
