"""Which source files a result came from: a module's own, and those that it imports, however indirectly.

Imports are followed through this package and through the user's own code, and not into installed libraries.
"""

import ast
import re
import site
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from functools import cache, lru_cache
from importlib import metadata
from importlib.util import find_spec, resolve_name
from pathlib import Path
from typing import NamedTuple

import psutil

from casmi_mlflow.runtime.digests import digest

INSTALLED = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())
_PACKAGE = "casmi_mlflow"
_IMPORTS_BY_NAME = re.compile(rb"import_module|__import__|spec_from_file_location|run_path")


class Sources(NamedTuple):
    """``parts`` has a digest for each module, and ``libraries`` the version of each library that they import.

    ``settled`` is false if a file was edited since this process began, and so may not be the running code.
    """

    parts: dict[str, str]
    libraries: dict[str, str]
    settled: bool


def sources(modules: Iterable[str], libraries: Iterable[str] = ()) -> Sources:
    """Follow the imports of these modules. ``libraries`` are those that code with no file is seen to use."""
    parts: dict[str, str] = {}
    queue, settled, outside = list(modules), True, set(libraries)
    began = psutil.Process().create_time() + 1  # it is that coarse
    while queue:
        name = queue.pop()
        if name in parts or name.partition(".")[0] in sys.stdlib_module_names:
            continue
        if (path := source_file(name)) is None:
            parts[name] = ""
            continue
        status = path.stat()
        parts[name], imported = read_source(name, path, status.st_ctime_ns)
        settled = settled and (is_ours(name) or status.st_mtime < began)
        queue += [other for other in imported if _is_followed(other, name)]
        if is_users(name) and "." in name:
            queue += filter(source_file, [name.rpartition(".")[0]])
        if not name.startswith(f"{_PACKAGE}.runtime"):  # a progress bar's release changes no score
            outside |= {other.partition(".")[0] for other in imported}
    return Sources(parts, library_versions(outside), settled)


def library_versions(modules: Iterable[str]) -> dict[str, str]:
    """Return the version of each installed library among these modules, by the name that pip knows."""
    tops = {name.partition(".")[0] for name in modules} - {_PACKAGE, *sys.stdlib_module_names}
    return dict(pair for top in sorted(tops) if not is_users(top) for pair in _versions_of(top))


@cache
def _versions_of(top: str) -> list[tuple[str, str]]:
    names = [top] if any(metadata.distributions(name=top)) else _providers().get(top, [])
    return [(name, metadata.version(name)) for name in names]


_providers = cache(metadata.packages_distributions)  # it takes most of a second


def imported_by_user(modules: Iterable[str]) -> set[str]:
    """Return what the user's own among these modules import, be it only inside a function."""
    paths = {name: path for name in modules if is_users(name) and (path := source_file(name))}
    return {imported for name, path in paths.items() for imported in imports_of(name, path)}


def imports_of(module: str, path: Path) -> tuple[str, ...]:
    return read_source(module, path, path.stat().st_ctime_ns)[1]


def is_ours(module: str) -> bool:
    return module.partition(".")[0] == _PACKAGE


def is_users(module: str) -> bool:
    """Tell whether it is neither ours nor an installed library. A notebook's module has no file."""
    if is_ours(module) or module.partition(".")[0] in sys.stdlib_module_names:
        return False
    return not str(source_file(module)).startswith(INSTALLED)


def source_file(module: str) -> Path | None:
    """Find a module's file without importing it."""
    file = getattr(sys.modules[module], "__file__", None) if module in sys.modules else _find(module)
    return Path(file) if file and Path(file).is_file() else None


def _find(module: str) -> str | None:
    top, *rest = module.split(".")
    spec = getattr(sys.modules[top], "__spec__", None) if top in sys.modules else find_spec(top)
    folders = spec and spec.submodule_search_locations
    if not rest:
        return spec.origin if spec else None
    places = (Path(folder, *rest) for folder in folders or ())
    files = (file for place in places for file in (place / "__init__.py", place.with_suffix(".py")))
    return next((str(file) for file in files if file.is_file()), None)


def _is_followed(module: str, importer: str) -> bool:
    """A scorer that is itself installed is followed within its own package."""
    top = module.partition(".")[0]
    if top == _PACKAGE:
        return _is_our_module(module)
    if top == importer.partition(".")[0]:
        return source_file(module) is not None
    return not is_ours(importer) and is_users(top) and source_file(module) is not None


@cache  # each scorer asks about a thousand names, most of which are functions and classes
def _is_our_module(name: str) -> bool:
    return source_file(name) is not None


@lru_cache(maxsize=1024)
def read_source(module: str, path: Path, _touched: int) -> tuple[str, tuple[str, ...]]:
    """Return the file's digest, whatever its line ends, and every module that its imports could mean."""
    data = path.read_bytes().replace(b"\r\n", b"\n")
    package = module if path.stem == "__init__" else module.rpartition(".")[0]
    try:
        imported = list(_imports(ast.parse(data), package))
    except (SyntaxError, ValueError, ImportError):  # a compiled module, or a file that is being edited
        imported = []
    if _IMPORTS_BY_NAME.search(data) and is_users(module):  # which may then be any module beside it
        imported += [f"{package}.{file.stem}".lstrip(".") for file in sorted(path.parent.glob("*.py"))]
    return digest(data), tuple(imported)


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
