"""Which source files a result came from: a module's own, and those that it imports, however indirectly.

Imports are followed through this package and through the user's own code, and not into installed libraries.
"""

import ast
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from functools import lru_cache
from importlib.machinery import PathFinder
from importlib.util import resolve_name
from pathlib import Path
from typing import NamedTuple

import psutil

from casmi_mlflow.runtime.digests import digest

_INSTALLED = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
_PACKAGE = "casmi_mlflow"


class Sources(NamedTuple):
    """``parts`` has a digest for each module. ``settled`` says that the files are the code that is running.

    It is false for code with no file, or with one that was edited since this process began.
    """

    parts: dict[str, str]
    settled: bool

    @property
    def digest(self) -> str:
        return digest(self.parts)


def sources(modules: Iterable[str]) -> Sources:
    parts: dict[str, str] = {}
    queue, settled = list(modules), True
    began = psutil.Process().create_time() + 1  # it is that coarse
    while queue:
        name = queue.pop()
        if name in parts:
            continue
        if (path := source_file(name)) is None:
            parts[name], settled = "", False
            continue
        modified = path.stat().st_mtime
        parts[name], imported = _read(name, path, modified)
        settled = settled and (is_ours(name) or modified < began)
        queue += [other for other in imported if _is_followed(other, name)]
    return Sources(parts, settled)


def imported_by_user(modules: Iterable[str]) -> set[str]:
    """What the user's own among these modules import, be it only inside a function."""
    paths = {name: path for name in modules if is_users(name) and (path := source_file(name))}
    return {other for name, path in paths.items() for other in _read(name, path, path.stat().st_mtime)[1]}


def is_ours(module: str) -> bool:
    return module.partition(".")[0] == _PACKAGE


def is_users(module: str) -> bool:
    """Whether it is neither ours nor an installed library. A notebook's module has no file."""
    if is_ours(module) or module.partition(".")[0] in sys.stdlib_module_names:
        return False
    return not str(source_file(module)).startswith(_INSTALLED)


def source_file(module: str) -> Path | None:
    """Found without importing it."""
    file = getattr(sys.modules[module], "__file__", None) if module in sys.modules else _find(module)
    return Path(file) if file and Path(file).is_file() else None


def _find(module: str) -> str | None:
    top, *rest = module.split(".")
    spec = getattr(sys.modules.get(top), "__spec__", None) or PathFinder.find_spec(top)
    folders = spec and spec.submodule_search_locations
    if not rest:
        return spec.origin if spec else None
    places = (Path(folder, *rest) for folder in folders or ())
    files = (file for place in places for file in (place / "__init__.py", place.with_suffix(".py")))
    return next((str(file) for file in files if file.is_file()), None)


def _is_followed(module: str, importer: str) -> bool:
    """A scorer that is itself installed is followed within its own package."""
    top = module.partition(".")[0]
    if top == _PACKAGE or top == importer.partition(".")[0]:
        return source_file(module) is not None
    return not is_ours(importer) and is_users(top) and source_file(module) is not None


@lru_cache(maxsize=1024)
def _read(module: str, path: Path, _modified: float) -> tuple[str, tuple[str, ...]]:
    """The file's digest, whatever its line ends, and every name that its imports could mean as a module."""
    data = path.read_bytes().replace(b"\r\n", b"\n")
    package = module if path.stem == "__init__" else module.rpartition(".")[0]
    try:
        imported = tuple(_imports(ast.parse(data), package))
    except (SyntaxError, ValueError, ImportError):  # a compiled module, or a file that is being edited
        imported = ()
    return digest(data), imported


def _imports(node: ast.AST, package: str) -> Iterator[str]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.Import):
            yield from (alias.name for alias in child.names)
        elif isinstance(child, ast.ImportFrom):
            parent = resolve_name("." * child.level + (child.module or ""), package)
            yield parent
            yield from (f"{parent}.{alias.name}" for alias in child.names)
        elif not isinstance(child, ast.expr) and not _only_for_types(child):
            yield from _imports(child, package)


def _only_for_types(node: ast.AST) -> bool:
    return isinstance(node, ast.If) and ast.unparse(node.test).endswith("TYPE_CHECKING")
