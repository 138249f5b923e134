"""Putting a run's code back together in a scratch folder: its commit, its patch and its logged sources."""

import io
import os
import re
import shutil
import subprocess
import tarfile
from dataclasses import dataclass, field
from pathlib import Path

from casmi_mlflow.runtime.errors import CasmiError
from casmi_mlflow.tracking.reproduction import provenance
from casmi_mlflow.tracking.reproduction.recipe import PATCH, SOURCE, Recipe


@dataclass
class Checkout:
    """``import_folders`` go first on Python's path. ``notes`` say what could not be put back."""

    import_folders: list[Path] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def check_out(recipe: Recipe, artifacts: Path, scratch: Path) -> Checkout:
    """The user's own repository and working tree are only read."""
    checkout, tree = Checkout(), scratch / "repository"
    tree.mkdir()
    if recipe.commit and not _extract(recipe.commit, tree):
        checkout.notes.append(
            f"Commit {recipe.commit[:10]} is not in this repository, so only the logged sources were used. "
            "`git fetch` may bring it."
        )
    elif recipe.patch_left_out:
        checkout.notes.append("The run's uncommitted changes were too large to log.")
    elif (artifacts / PATCH).is_file() and not _apply(artifacts / PATCH, tree):
        checkout.notes.append(f"The run's {PATCH} does not apply to its commit.")
    if recipe.package_root is not None and (tree / recipe.package_root / "casmi_mlflow").is_dir():
        checkout.import_folders.append(_inside(tree, recipe.package_root))
    for source in recipe.sources:
        root = scratch / "outside" if source.root is None else _inside(tree, source.root)
        target = _inside(root, source.file)
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(_inside(artifacts / SOURCE, source.file), target)
        checkout.import_folders.append(root)
    checkout.import_folders = list(dict.fromkeys([*checkout.import_folders, tree]))
    return checkout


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
