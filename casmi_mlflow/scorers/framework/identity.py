"""What a method is: its settings, its source, the files that it reads and the libraries that it imports."""

import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from casmi_mlflow.runtime.digests import digest, path_digest
from casmi_mlflow.runtime.files import Stamp, stamp_of
from casmi_mlflow.runtime.processes import leading_variables
from casmi_mlflow.runtime.settings import as_section, flatten
from casmi_mlflow.scorers.framework.code_digests import is_ours, is_users, source_file, sources
from casmi_mlflow.scorers.framework.programs import (
    COMMAND,
    STEPS,
    files_among,
    program_source,
    scripts_in,
    words_of,
)
from casmi_mlflow.scorers.framework.reads import ABSENT, Reads, digest_as_read, read_earlier_by
from casmi_mlflow.scorers.framework.survey import PLAIN, Survey

TARGET = "_target_"
#: How the names of an identity's parts begin.
SOURCE_OF, STATE_OF, VERSION_OF = "source of ", "code and state of ", "version of "
CONTENT_OF, FILE = "content of ", "file "
SEEDS = ("seed", "random_state")
# A value such as "scores" or "data" can be a folder by chance, so a folder counts only under such a key.
_NAMES_A_PLACE = re.compile(r"(path|dir|folder|weights|checkpoint|model)s?$")


class Parameter(NamedTuple):
    """``name`` is the path within ``owner``, and ``path`` the one from the top of the config."""

    owner: str
    name: str
    path: str
    value: Any


def parameters(
    tree: Mapping[str, Any], owner: str = "", name: str = "", path: str = "scorer."
) -> Iterator[Parameter]:
    """Yield each parameter of a scorer's config, with the scorer that it belongs to.

    >>> list(parameters({"_target_": "Outer", "base": {"_target_": "Inner", "power": 2}}))
    [Parameter(owner='Inner', name='power', path='scorer.base.power', value=2)]
    """
    if TARGET in tree:
        owner, name = tree[TARGET], ""
    for key, value in tree.items():
        if (section := as_section(value)) is not None:
            yield from parameters(section, owner, f"{name}{key}.", f"{path}{key}.")
        elif key != TARGET:
            yield Parameter(owner, f"{name}{key}", f"{path}{key}", value)


@dataclass(frozen=True)
class Identity:
    """The cache, "what differs", the check for an unchanged method, `confirm` and `register` read this."""

    settings: Mapping[str, Any]
    #: The modules that its targets are in, and all of ours and the user's that those import.
    modules: list[str]
    #: A digest of each of its modules and Python objects, and each library's version.
    code: dict[str, str]
    #: Its files, by the name of their part, each with its stamp when it was first seen.
    files: dict[str, tuple[Path, Stamp]]
    #: The programs that it runs, and the names of the values that it arrives with data in.
    programs: list[str]
    data: list[str]
    #: False if it may depend on more than we can see, so that nothing of it is reused by a later command.
    is_known: bool
    content_digest: Callable[[Path], str] = field(repr=False)
    #: The files that it was seen to open. It may only name the others.
    opened: frozenset[Path] = frozenset()
    _digests: dict[tuple[Path, Stamp], str] = field(default_factory=dict, repr=False)

    @classmethod
    def of(
        cls,
        settings: Mapping[str, Any],
        scorer: Any,
        is_given: bool = False,
        content_digest: Callable[[Path], str] = path_digest,
    ) -> "Identity":
        """``scorer`` is what the settings build or, if it ``is_given``, the object that they describe."""
        leaves = flatten({"scorer": settings})
        targets = [_module_of(value) for key, value in leaves.items() if key.endswith(TARGET)]
        survey = Survey(exact=False).add("the scorer", scorer)
        found = sources([*targets, *sorted(survey.modules)], survey.libraries)
        code = {f"{SOURCE_OF}{module}": value for module, value in found.parts.items() if value}
        code |= {f"{VERSION_OF}{name}": version for name, version in found.libraries.items()}
        has_state = is_given or not all(map(source_file, targets))
        if has_state:
            code[f"{STATE_OF}{settings[TARGET]}"] = _state(survey, scorer, settings)
        read = {path: stamp for name in found.parts for path, stamp in read_earlier_by(name).items()}
        read |= {path: stamp_of(path) for path in sorted(survey.named_files)} | survey.files_read
        commands = _command_sections(leaves)
        lines = [words_of(leaves.get(section + step)) for section in commands for step in STEPS]
        for line in lines:
            read |= {path: stamp_of(path) for path in (*program_source(line), *files_among(line))}
        programs_name_their_files = all(leaves.get(f"{section}files") for section in commands)
        identity = cls(
            settings=settings,
            modules=list(found.parts),
            code=code,
            files={f"{CONTENT_OF}{key}": (path, stamp_of(path)) for key, path in named_paths(leaves)},
            programs=[" ".join(leading_variables(line)[1][:2]) for line in lines if line],
            data=[*survey.data, *survey.opaque],
            is_known=found.settled and programs_name_their_files and not (has_state and survey.opaque),
            content_digest=content_digest,
        )
        return identity._with_files(read)

    def after(self, reads: Reads) -> "Identity":
        """Add what the scorer read as it ran. A file that it only names and that changed is its output."""

        def is_input(path: Path, stamp: Stamp) -> bool:
            is_written = path.absolute() in reads.written or (self.programs and stamp_of(path) != stamp)
            return path.absolute() in reads.files or not is_written

        return replace(
            self,
            files={name: file for name, file in self.files.items() if is_input(*file)},
            programs=[*self.programs, *sorted(reads.programs)],
            is_known=self.is_known and not reads.programs,
            opened=frozenset(reads.files),
        )._with_files(reads.files)

    def _with_files(self, files: Mapping[Path, Stamp]) -> "Identity":
        """The digests are taken at once, so that they are of the files that the scores come from."""
        known = {path.absolute() for path, _ in self.files.values()}
        new = {path: stamp for path, stamp in files.items() if stamp and path not in known}
        joined = self.files | {f"{FILE}{portable_name(path)}": (path, stamp) for path, stamp in new.items()}
        content = self.content_digest
        for path, stamp in set(joined.values()) - self._digests.keys():
            own = content(path) if path.is_dir() else digest_as_read(path, stamp, content)
            self._digests[path, stamp] = own
        return replace(self, files=joined)

    @property
    def parts(self) -> dict[str, str]:
        """Return a digest of all but the settings, each under a name that a verdict can show."""
        return self.code | {name: self._digests[file] for name, file in self.files.items()}

    @property
    def libraries(self) -> dict[str, str]:
        """Return the version of each library that it imports."""
        parts = [name for name in self.code if name.startswith(VERSION_OF)]
        return {name.removeprefix(VERSION_OF): self.code[name] for name in parts}

    @property
    def digest(self) -> str:
        return digest(self.settings, self.parts)

    @property
    def outside_knowledge(self) -> str | None:
        """Say how it may have learnt from more than its training set, or None if we see that it has not."""
        files = [portable_name(path) for path, _ in self.files.values() if path.suffix != ".py"]
        if self.programs:
            return f"runs the program `{self.programs[0]}`"
        if files:
            return f"reads {files[0]}" + (f" and {len(files) - 1} more" if files[1:] else "")
        return f"arrives with data in `{self.data[0]}`" if self.data else None

    def changes_since(self, parts: Mapping[str, str]) -> list[str]:
        """Name what differs from an earlier run's ``parts``. The files that it read are looked at again."""
        only_named = {name for name, (path, _) in self.files.items() if path not in self.opened}
        now = {name: one for name, one in self.parts.items() if name in parts or name not in only_named}
        for name in parts.keys() - now.keys():
            if name.startswith(FILE):
                path = Path(name.removeprefix(FILE))
                now[name] = self.content_digest(path) if path.is_file() else ABSENT
        return differing_parts(parts, now)


def differing_parts(before: Mapping[str, str], after: Mapping[str, str]) -> list[str]:
    """A file that only one side read is a difference. Any other lone part follows from one that differs."""
    changed = [name for name in before.keys() & after.keys() if before[name] != after[name]]
    return sorted([*changed, *(name for name in before.keys() ^ after.keys() if name.startswith(FILE))])


def portable_name(path: Path) -> str:
    """Write a path from the working folder if it lies there, so that it is the same in every clone."""
    path = path.absolute()
    return (path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path).as_posix()


def installed_packages(settings: Mapping[str, Any]) -> set[str]:
    """Return the installed packages that hold a scorer's targets, whose code is then the scorer's own."""
    targets = [value for key, value in flatten({"scorer": settings}).items() if key.endswith(TARGET)]
    tops = {str(target).partition(".")[0] for target in targets} - sys.stdlib_module_names
    return {top for top in tops if not is_ours(top) and not is_users(top)}


def named_paths(leaves: Mapping[str, Any]) -> Iterator[tuple[str, Path]]:
    """Yield each setting whose value is an existing file or folder, with that path."""
    commands = _command_sections(leaves)
    for section in commands:
        files = leaves.get(f"{section}files") or []
        declared = [files] if isinstance(files, str) else files
        yield from ((f"{section}files.{i}", Path(file).expanduser()) for i, file in enumerate(declared))
        for step in STEPS:
            scripts = scripts_in(words_of(leaves.get(section + step)))
            yield from ((f"{section}{step}.{i}", script) for i, script in enumerate(scripts))
    lines = tuple(f"{section}{name}" for section in commands for name in (*STEPS, "files", "format"))
    for key, value in leaves.items():
        names_a_place = bool(_NAMES_A_PLACE.search(key))
        # A built-in's word, such as "entropy" or "chance", can be the name of a file by chance.
        if key in lines or (_is_a_built_ins(key, leaves) and not names_a_place):
            continue
        listed: Iterable[tuple[str, Any]] = [(key, value)]
        if isinstance(value, list | tuple):
            listed = ((f"{key}.{position}", text) for position, text in enumerate(value))
        for name, text in listed:
            if isinstance(text, str | Path) and (path := _existing(text, names_a_place)):
                yield name, path


def _command_sections(leaves: Mapping[str, Any]) -> list[str]:
    return [key.removesuffix(TARGET) for key, value in leaves.items() if value == COMMAND]


def _is_a_built_ins(key: str, leaves: Mapping[str, Any]) -> bool:
    """Tell whether a setting belongs to one of our scorers, and not to the user's scorer or program."""
    while key:
        key = key.rpartition(".")[0]
        if owner := leaves.get(f"{key}.{TARGET}"):
            return is_ours(owner) and owner != COMMAND
    return False


def _state(survey: Survey, scorer: Any, settings: Mapping[str, Any]) -> str:
    """A seed, and a number or text that stands in the settings, is left to them."""
    held = getattr(scorer, "keywords", None) or getattr(scorer, "__dict__", {})
    plain = [name for name in settings if name in held and isinstance(held[name], PLAIN)]
    left = {f"{owner}{name}" for owner in (f"{type(scorer).__name__}.", "argument ") for name in plain}
    counted = [name for name in survey.values if name not in left and name.split(".")[-1] not in SEEDS]
    return digest({name: survey.values[name] for name in counted})


def _module_of(target: str) -> str:
    while target and target not in sys.modules:
        target = target.rpartition(".")[0]
    return getattr(sys.modules.get(target), "__name__", target)


def _existing(text: str | Path, folder_too: bool) -> Path | None:
    try:
        path = Path(text).expanduser()
        # A folder that holds the working folder holds our own runs, and so would never be the same twice.
        is_input = folder_too and path.is_dir() and not Path.cwd().is_relative_to(path.resolve())
        return path if is_input or path.is_file() else None
    except (OSError, RuntimeError, ValueError):  # text that cannot be a path
        return None
