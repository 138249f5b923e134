"""What a run logs so that it can be made again, and putting its code back together from that."""

import glob
import io
import os
import re
import shutil
import subprocess
import sys
import tarfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from casmi_mlflow.runtime.files import require_format, write_json
from casmi_mlflow.runtime.masking import masked_file
from casmi_mlflow.runtime.messages import CasmiError, warn
from casmi_mlflow.runtime.settings import Record
from casmi_mlflow.scorers.framework.code_digests import is_users, library_versions, source_file
from casmi_mlflow.scorers.framework.identity import Identity
from casmi_mlflow.tracking import provenance
from casmi_mlflow.tracking.runs.loading import LoadedRun, load_json
from casmi_mlflow.tracking.store import TrackingStore

FORMAT = 2
RECIPE, PATCH, SOURCE = "recipe.json", "changes.patch", "source"
MAX_BYTES = 5_000_000
_OF_SECRETS = re.compile(rb'(\.env(\.[^/]*|rc)?|[._]netrc|\.pgpass|/credentials|\.pem|\.key)"?$')


class InputFile(Record):
    """``key`` is the setting that names it."""

    key: str
    path: str
    digest: str


class SourceFile(Record):
    """``file`` is its place under the artifact folder `SOURCE`, from which it can be imported. ``root`` is
    the folder that it was imported from, within the git repository, or None if it was outside.
    """

    module: str
    file: str
    root: str | None


class Recipe(Record):
    format: int
    command: list[str]
    versions: dict[str, str]
    inputs: list[InputFile]
    sources: list[SourceFile]
    commit: str | None
    #: Whether there were uncommitted changes that were too large to log.
    patch_left_out: bool
    #: The folder within the repository that holds this package, if it ran from there.
    package_root: str | None
    #: Whether the scorer was handed over as a Python object.
    given_as_object: bool


@dataclass(frozen=True)
class Snapshot:
    """The code as it was when a run began. ``files`` has each of the user's modules' path and content."""

    commit: str | None
    top: Path | None
    patch: bytes
    files: dict[str, tuple[Path, bytes]]
    libraries: dict[str, str]

    @classmethod
    def take(cls, identity: Identity) -> "Snapshot":
        dotted = (name.split(".") for name in identity.modules)
        with_packages = {".".join(parts[: n + 1]) for parts in dotted for n in range(len(parts))}
        paths = {name: source_file(name) for name in sorted(with_packages) if is_users(name)}
        files = {
            name: (path.resolve(), path.read_bytes())
            for name, path in paths.items()
            if path and path.suffix == ".py" and path.stat().st_size <= MAX_BYTES
        }
        commit = provenance.code_state()["commit"]
        return cls(commit, provenance.top_folder(), provenance.patch(), files, identity.libraries)

    def save(self, folder: Path, command: list[str], inputs: list[InputFile], given_as_object: bool) -> None:
        """Call once the scorer has run. A module that it never imported is not logged."""
        sources = [self._save_source(name, folder) for name in self.files if name in sys.modules]
        if too_large := len(self.patch) > MAX_BYTES:
            warn(
                f"The uncommitted changes are over {MAX_BYTES:,} bytes, so they are not logged. Commit them."
            )
        elif patch := _without_secrets(self.patch):
            (folder / PATCH).write_bytes(patch)
        recipe = Recipe(
            format=FORMAT,
            command=command,
            versions=provenance.versions() | self.libraries,
            inputs=inputs,
            sources=sources,
            commit=self.commit,
            patch_left_out=too_large,
            package_root=self._within_repository(provenance.PACKAGE.resolve().parent),
            given_as_object=given_as_object,
        )
        write_json(folder / RECIPE, recipe.to_json())

    def _save_source(self, module: str, folder: Path) -> SourceFile:
        path, content = self.files[module]
        root = path.parents[module.count(".") + (path.stem == "__init__")]
        file = path.relative_to(root)
        target = folder / SOURCE / file
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_bytes(logged := masked_file(content, is_python=True))
        if logged != content:
            warn(
                f"{path.name} holds a secret, which is masked in the copy that the run logs. Read it from an "
                "environment variable, so that the run can be reproduced."
            )
        return SourceFile(module=module, file=file.as_posix(), root=self._within_repository(root))

    def _within_repository(self, path: Path) -> str | None:
        return path.relative_to(self.top).as_posix() if self.top and path.is_relative_to(self.top) else None


def _without_secrets(patch: bytes) -> bytes:
    """Mask a patch's secrets, and drop the files that exist to hold them, such as .env."""
    files = [(part.partition(b"\n")[0], part) for part in re.split(rb"(?m)^(?=diff --git )", patch)]
    return b"".join(
        part if b"\nGIT binary patch\n" in part else masked_file(part, header.endswith((b".py", b'.py"')))
        for header, part in files
        if not _OF_SECRETS.search(header)
    )


def load_recipe(store: TrackingStore, loaded: LoadedRun) -> Recipe | None:
    """Read a run's recipe. The first release logged none."""
    if (run := store.get(loaded.run_id)).data.tags["casmi.format"] == "1":
        return None
    content = load_json(store, run, RECIPE)
    require_format(content["format"], FORMAT, "This run")
    return Recipe(**content)


def import_folders(store: TrackingStore, run: LoadedRun) -> list[str]:
    """Find where in this repository, or else in the working folder, the run's scorer is imported from."""
    recipe, top = load_recipe(store, run), provenance.top_folder()
    sources = recipe.sources if recipe else []
    roots = [(top / source.root).resolve() for source in sources if top and source.root is not None]
    found = [
        path.parents[source.file.count("/")]
        for source in sources
        for path in Path.cwd().glob(f"*/{glob.escape(source.file)}")
    ]
    within = top or Path.cwd()
    return [str(folder) for folder in (Path.cwd(), *roots, *found) if folder.is_relative_to(within)]


def version_differences(tags: Mapping[str, Any]) -> list[str]:
    """Say how a run's packages, by its tags, differ from those installed."""
    prefix = "casmi.version."
    then = {name.removeprefix(prefix): version for name, version in tags.items() if name.startswith(prefix)}
    now = provenance.versions() | library_versions(then)
    return [
        f"{name} was {version}, and is {now.get(name, 'not installed')}."
        for name, version in sorted(then.items())
        if now.get(name) != version
    ]


def check_out(recipe: Recipe, artifacts: Path, scratch: Path, notes: list[str]) -> list[Path]:
    """Put a run's code together in ``scratch``, and return the folders that go first on Python's path.

    What could not be put back is added to ``notes``. The user's repository and working tree are only read.
    """
    folders, tree = [], scratch / "repository"
    tree.mkdir()
    if recipe.commit and not _extract(recipe.commit, tree):
        notes.append(
            f"Commit {recipe.commit[:10]} is not in this repository, so only the logged sources were used. "
            "`git fetch` may bring it."
        )
    elif recipe.patch_left_out:
        notes.append("The run's uncommitted changes were too large to log.")
    elif (artifacts / PATCH).is_file() and not _apply(artifacts / PATCH, tree):
        notes.append(f"The run's {PATCH} does not apply to its commit.")
    if recipe.package_root is not None and (tree / recipe.package_root / "casmi_mlflow").is_dir():
        folders.append(_inside(tree, recipe.package_root))
    for source in recipe.sources:
        root = scratch / "outside" if source.root is None else _inside(tree, source.root)
        target = _inside(root, source.file)
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(_inside(artifacts / SOURCE, source.file), target)
        folders.append(root)
    return list(dict.fromkeys([*folders, tree]))


def _extract(commit: str, tree: Path) -> bool:
    top = provenance.top_folder()
    if not top or not re.fullmatch(r"[0-9a-f]{40,64}", commit):
        return False
    if archive := provenance.git_output("-C", str(top), "archive", commit):
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            # One by one, as `extractall` has no filter before Python 3.11.4.
            for file in files:
                if file.isfile() and (content := files.extractfile(file)):
                    target = _inside(tree, file.name)
                    target.parent.mkdir(parents=True, exist_ok=True)
                    target.write_bytes(content.read())
                    target.chmod(file.mode & 0o755)
    return bool(archive)


def _apply(patch: Path, tree: Path) -> bool:
    outside_any_repository = os.environ | {"GIT_CEILING_DIRECTORIES": str(tree.parent)}
    command = ["git", "apply", str(patch.resolve())]
    return not subprocess.run(command, cwd=tree, env=outside_any_repository, capture_output=True).returncode


def _inside(folder: Path, name: str) -> Path:
    if not (path := (folder / name).resolve()).is_relative_to(folder.resolve()):
        raise CasmiError(f"The run names the source file {name}, which lies outside its own folder.")
    return path
