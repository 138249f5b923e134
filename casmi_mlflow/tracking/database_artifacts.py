"""Artifacts kept in the tracking database itself, for a team that shares a database and no disk.

MLflow loads this for addresses that start with `SCHEME`, in every `import mlflow`, so it is light.
"""

import os
from functools import cache
from itertools import count
from pathlib import Path, PurePosixPath
from typing import Any

from mlflow.entities import FileInfo
from mlflow.exceptions import MlflowException
from mlflow.store.artifact.artifact_repo import ArtifactRepository

SCHEME = "casmi-db"
ROOT = f"{SCHEME}:/artifacts"
_DIALECTS = ("postgresql", "mysql", "mssql")
_PART_BYTES = 8_000_000
_SERVERS_STORE = "_MLFLOW_SERVER_FILE_STORE"  # how MLflow's server tells its workers the backend


def is_database_server(uri: str) -> bool:
    return uri.startswith(_DIALECTS)


class DatabaseArtifacts(ArtifactRepository):
    """A file is rows of the table casmi_artifacts, one for each part. The address names no database, and so
    no password: it is always the tracking store in use.
    """

    def __init__(self, artifact_uri: str, tracking_uri: str | None = None, **_: Any) -> None:
        import mlflow

        super().__init__(artifact_uri)
        known = (tracking_uri, os.environ.get(_SERVERS_STORE), mlflow.get_tracking_uri())
        if not (databases := [uri for uri in known if uri and is_database_server(uri)]):
            raise MlflowException("These artifacts are in a database. Set MLFLOW_TRACKING_URI to it.")
        self._engine, self._table = _connect(databases[0])
        self._root = PurePosixPath(artifact_uri.removeprefix(f"{SCHEME}:"))

    def log_artifact(self, local_file: str, artifact_path: str | None = None) -> None:
        table, name = self._table, self._name(artifact_path, Path(local_file).name)
        with self._engine.begin() as db, open(local_file, "rb") as file:
            db.execute(table.delete().where(table.c.path == name))
            for part in count():
                content = file.read(_PART_BYTES)
                db.execute(table.insert().values(path=name, part=part, size=len(content), content=content))
                if len(content) < _PART_BYTES:
                    break

    def log_artifacts(self, local_dir: str, artifact_path: str | None = None) -> None:
        for file in filter(Path.is_file, Path(local_dir).rglob("*")):
            folder = PurePosixPath(artifact_path or "", file.parent.relative_to(local_dir).as_posix())
            self.log_artifact(str(file), str(folder))

    def list_artifacts(self, path: str | None = None) -> list[Any]:
        table, folder = self._table, self._name(path) + "/"
        query = table.select().with_only_columns(table.c.path, table.c.size)
        sizes: dict[str, int] = {}
        folders = set()
        with self._engine.connect() as db:
            for name, size in db.execute(query.where(table.c.path.startswith(folder, autoescape=True))):
                first, slash, _ = name.removeprefix(folder).partition("/")
                shown = str(PurePosixPath(path or "", first))
                sizes[shown] = sizes.get(shown, 0) + size
                if slash:
                    folders.add(shown)
        return [FileInfo(n, n in folders, None if n in folders else sizes[n]) for n in sorted(sizes)]

    def delete_artifacts(self, artifact_path: str | None = None) -> None:
        column, name = self._table.c.path, self._name(artifact_path)
        is_within = (column == name) | column.startswith(f"{name}/", autoescape=True)
        with self._engine.begin() as db:
            db.execute(self._table.delete().where(is_within))

    def _download_file(self, remote_file_path: str, local_path: str) -> None:
        table = self._table
        query = table.select().where(table.c.path == self._name(remote_file_path)).order_by(table.c.part)
        with self._engine.connect() as db:
            parts = [row.content for row in db.execute(query)]
        if not parts:
            raise MlflowException(f"No such artifact: {remote_file_path}")
        with open(local_path, "wb") as file:
            file.writelines(parts)

    def _name(self, *parts: str | None) -> str:
        return str(self._root.joinpath(*filter(None, parts)))


@cache
def _connect(uri: str) -> tuple[Any, Any]:
    import sqlalchemy as sql

    binary = sql.LargeBinary().with_variant(sql.LargeBinary(_PART_BYTES), "mysql")
    table = sql.Table(
        "casmi_artifacts",
        sql.MetaData(),
        sql.Column("path", sql.String(500), primary_key=True),
        sql.Column("part", sql.Integer, primary_key=True, autoincrement=False),
        sql.Column("size", sql.Integer, nullable=False),
        sql.Column("content", binary, nullable=False),
    )
    engine = sql.create_engine(uri, pool_pre_ping=True)
    table.create(engine, checkfirst=True)
    return engine, table
