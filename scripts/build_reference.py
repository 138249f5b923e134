"""Write docs/reference.md from the commands' help, the comments in conf/, the docstrings and formats.yaml.

What has no home in the code is in reference_template.md, whose $NAMES this script fills in.
"""

import ast
import inspect
import json
import re
import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from string import Template
from typing import Any

import click
import yaml

from casmi_mlflow.cli import casmi

ROOT = Path(__file__).resolve().parents[1]
PACKAGE, CONF = ROOT / "casmi_mlflow", ROOT / "conf"
PAGE = ROOT / "docs" / "reference.md"
#: The functions behind a command, where it has more than the one of its own name.
FUNCTIONS = {"ledger": ["ledger", "verify_ledger", "merge_ledger", "acknowledge_loss"], "ui": []}
#: Methods of the public classes that only this package calls.
INTERNAL = {"of", "combined", "asked_in", "digest", "detached", "recomputing", "memo"}
#: The stratum under which config.yaml explains the selectors, and the strata whose selectors are the same.
STRATUM = re.compile(r"^strata\.(s_tims|s_np|s_np_tims|target|other_libraries|same_instrument)\b")


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [" | ".join(cell.replace("|", "\\|") for cell in row) for row in (header, *rows)]
    return "\n".join([f"| {lines[0]} |", "|" + "---|" * len(header), *(f"| {line} |" for line in lines[1:])])


def blocks(*parts: str) -> str:
    return "\n\n".join(filter(None, parts))


def code(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def one_line(text: str) -> str:
    return " ".join(text.replace("``", "`").split())


# Python


@dataclass(frozen=True)
class Module:
    """A source file, which is read without importing it."""

    lines: list[str]
    definitions: dict[str, Any]

    @classmethod
    def read(cls, path: Path) -> "Module":
        text = path.read_text(encoding="utf-8")
        named = [node for node in ast.parse(text).body if isinstance(node, ast.FunctionDef | ast.ClassDef)]
        return cls(text.splitlines(), {node.name: node for node in named})

    def fields(self, owner: ast.ClassDef) -> Iterator[tuple[str, str, str]]:
        """Yield the name, the type and the #: comment of each public field."""
        for node in owner.body:
            if isinstance(node, ast.AnnAssign) and not (name := ast.unparse(node.target)).startswith("_"):
                above = takewhile(
                    lambda line: line.lstrip().startswith("#:"), self.lines[node.lineno - 2 :: -1]
                )
                lines = [*reversed(list(above)), self.lines[node.lineno - 1]]
                meaning = one_line(" ".join(line.partition("#:")[2] for line in lines))
                yield name, ast.unparse(node.annotation).replace("'", ""), meaning


def public_names() -> dict[str, Module]:
    """Return the module of each public name."""
    stub = ast.parse((PACKAGE / "__init__.pyi").read_text(encoding="utf-8"))
    return {
        name.name: Module.read(PACKAGE / f"{str(node.module).replace('.', '/')}.py")
        for node in stub.body
        if isinstance(node, ast.ImportFrom)
        for name in node.names
    }


def docstring(node: Any) -> str:
    """Turn a docstring's paragraphs, sections and examples into Markdown."""
    prose, _, example = (ast.get_docstring(node) or "").partition("Example::")
    parts = []
    for paragraph in prose.strip().split("\n\n"):
        section, _, body = paragraph.partition(":\n")
        if section in ("Args", "Raises"):
            entries = re.split(r"^(\w+): ", textwrap.dedent(body), flags=re.MULTILINE)[1:]
            rows = zip(entries[::2], entries[1::2], strict=True)
            header = ["Argument", "Is"] if section == "Args" else ["Raises", "When"]
            parts.append(table(header, ([f"`{name}`", one_line(text)] for name, text in rows)))
        elif paragraph.startswith(">>>"):
            parts.append(f"```pycon\n{paragraph}\n```")
        else:
            parts.append(one_line(paragraph))
    return blocks(*parts, example and f"```python\n{textwrap.dedent(example).strip()}\n```")


def signature(function: Any) -> str:
    arguments = re.sub(r"(?<! )=", " = ", ast.unparse(function.args))
    if len(arguments) > 70:
        arguments = "\n" + "".join(f"    {one},\n" for one in re.split(r", (?=\*|\w+: )", arguments))
    return f"```python\n{function.name}({arguments}) -> {ast.unparse(function.returns)}\n```"


def members(module: Module, owner: ast.ClassDef) -> str:
    rows = [[f"`{name}: {kind}`", meaning] for name, kind, meaning in module.fields(owner)]
    for method in owner.body:
        if isinstance(method, ast.FunctionDef) and ast.get_docstring(method) and method.name not in INTERNAL:
            for argument in ast.walk(method.args):
                if isinstance(argument, ast.arg):
                    argument.annotation = None
            arguments = ast.unparse(method.args).removeprefix("self").removeprefix(", ")
            is_property = any("property" in ast.unparse(decorator) for decorator in method.decorator_list)
            name = method.name if is_property else f"{method.name}({arguments})"
            rows.append([f"`{name}`", one_line(ast.get_docstring(method) or "")])
    if not any(meaning for _, meaning in rows):
        return f"It has {', '.join(name for name, _ in rows)}." if rows else ""
    return table(["Member", "Is"], rows)


def python(public: Mapping[str, Module]) -> str:
    entries = []
    for name in sorted(public, key=lambda name: (name[0].isupper(), name)):
        node = public[name].definitions[name]
        if isinstance(node, ast.ClassDef):
            entries.append(blocks(f"### `{name}`", docstring(node), members(public[name], node)))
        else:
            entries.append(blocks(f"### `{name}()`", signature(node), docstring(node)))
    return blocks(*entries)


# Commands


def result_keys(results: Module, name: str, shown: dict[str, str], command: str) -> str:
    """Tabulate a result's keys. ``shown`` names the command under which each class of result already is."""
    rows: list[list[str]] = []
    shared: list[str] = []

    def add(kind: str) -> None:
        if kind in shown:
            shared.append(shown[kind])
        elif kind != "Result":
            for base in results.definitions[kind].bases:
                add(base.id)
            rows.extend([f"`{key}`", text] for key, _, text in results.fields(results.definitions[kind]))

    add(name)
    shown[name] = command
    return blocks(
        f"Its `--json` has the keys of {code(shared)}, and these." if shared else "",
        table([f"Key of `{command} --json`", "Is"], rows),
    )


def commands(public: Mapping[str, Module]) -> str:
    results, shown = Module.read(PACKAGE / "api" / "result.py"), dict[str, str]()
    helps = {name: inspect.cleandoc(command.help or "") for name, command in casmi.commands.items()}
    summaries = (
        [f"[`casmi {name}`](#casmi-{name})", one_line(helps[name].split("\n\n")[0])] for name in helps
    )
    parts = [table(["Command", "Does"], summaries)]
    for name, command in casmi.commands.items():
        context = click.Context(command)
        prose, _, examples = helps[name].partition("\b\n")
        parts += [f"### casmi {name}", *map(one_line, prose.split("\n\n"))]
        usage = " ".join(["Usage: casmi", name, *command.collect_usage_pieces(context)])
        parts.append(f"```text\n{blocks(usage, examples)}\n```")
        options = [
            [
                f"`{option.opts[0]}`"
                if option.is_flag
                else f"`{option.opts[0]} {option.make_metavar(context)}`",
                one_line(option.help or ""),
            ]
            for option in command.params
            if isinstance(option, click.Option) and option.name not in ("as_json", "show")
        ]
        parts.append(table(["Option", "Does"], options) if options else "")
        for function in FUNCTIONS.get(name, [name]):
            called = name if function == name else f"{name} {function.split('_')[0]}"
            parts.append(
                result_keys(results, public[function].definitions[function].returns.id, shown, called)
            )
        if name == "evaluate":
            smoke = results.fields(results.definitions["SmokeResult"])
            parts.append(
                table(
                    ["Key with `smoke=true`, whose `run_id` is null", "Is"],
                    ([f"`{key}`", text] for key, _, text in smoke),
                )
            )
    return blocks(*parts)


# Settings


def shown_value(value: Any) -> str:
    if value == "???":
        return "required"
    text = value if isinstance(value, str) else re.sub(r'"([\w-]+)"', r"\1", json.dumps(value))
    return f"`{text}`"


@dataclass(frozen=True)
class ConfigFile:
    """A file of conf/. Its first comment describes it, and a key's comment is beside or above that key."""

    description: str
    values: dict[str, Any]
    comments: dict[str, str]
    defaults: list[tuple[Any, str]]

    @classmethod
    def read(cls, path: Path) -> "ConfigFile":
        text = path.read_text(encoding="utf-8")
        lines, tree = text.splitlines(), yaml.safe_load(text)
        header = list(takewhile(lambda line: line.startswith("#"), lines))
        description = " ".join(line[2:] for line in header if "@package" not in line)
        file = cls(description, {}, {}, [])

        def comment(number: int) -> str:
            earlier = reversed(lines[len(header) : number])
            above = list(takewhile(lambda line: line.lstrip().startswith("#"), earlier))
            return one_line(
                " ".join(f" {line}".partition(" # ")[2] for line in [*above[::-1], lines[number]])
            )

        def add(node: Any, values: Mapping[str, Any], prefix: str) -> None:
            for key, value in node.value:
                name = prefix + key.value
                if key.value == "defaults":
                    notes = [comment(entry.start_mark.line) for entry in value.value]
                    file.defaults.extend(zip(values["defaults"], notes, strict=True))
                    continue
                file.comments[name] = comment(key.start_mark.line)
                if isinstance(value, yaml.MappingNode) and not value.flow_style:
                    add(value, values[key.value], f"{name}.")
                else:
                    file.values[name] = values[key.value]

        is_global = path.parent == CONF or "@package _global_" in lines[0]
        add(
            yaml.compose(text),
            tree,
            "" if is_global else ".".join([*path.parent.relative_to(CONF).parts, ""]),
        )
        return file


def options_of(group: str) -> dict[str, ConfigFile]:
    return {path.stem: ConfigFile.read(path) for path in sorted((CONF / group).glob("*.yaml"))}


def explained(name: str, text: str) -> str:
    if not text:
        raise ValueError(f"{name} needs a comment in conf/, since the reference is made from those.")
    return text


def setting_rows(values: Mapping[str, Any], comments: Mapping[str, str]) -> str:
    rows = ([f"`{key}`", value, explained(key, comments[key])] for key, value in values.items())
    return table(["Setting", "Default", "Meaning"], rows)


def assignments(file: ConfigFile) -> str:
    """List what an option sets, apart from its nulls."""
    stated = {key: value for key, value in file.values.items() if value is not None}
    return "<br>".join(f"`{key}`: {shown_value(value)}" for key, value in stated.items())


def settings() -> str:
    root = ConfigFile.read(CONF / "config.yaml")
    groups = {
        group.removeprefix("optional "): (default, meaning)
        for entry, meaning in root.defaults
        if entry != "_self_"
        for group, default in entry.items()
    }
    options = {group: options_of(group) for group in groups}
    overview = [
        [
            f"`{group}`",
            re.sub(r"`\$\{(\w+)\}`", r"follows `\1`", shown_value(default)),
            explained(group, meaning),
            code(options[group]),
        ]
        for group, (default, meaning) in groups.items()
    ]
    del options["scorer"], options["sweep/space"]
    usual = [files[groups[group][0]] for group, files in options.items() if groups[group][0] in files]
    others = [file for files in options.values() for file in files.values()]
    defaults, comments = dict[str, str](), dict[str, str]()
    for file in (root, *usual, *others):
        for key, comment in file.comments.items():
            key = STRATUM.sub("strata.NAME", key)
            comments[key] = comments.get(key) or comment
        for key, value in file.values.items():
            if not STRATUM.fullmatch(key):
                key = STRATUM.sub("strata.NAME", key)
                if file in usual:
                    defaults[key] = shown_value(value)
                defaults.setdefault(key, shown_value(value))
    defaults.update({key: "by `strata`" for key in defaults if key.startswith("strata.NAME.")})

    general = {key: value for key, value in defaults.items() if "." not in key}
    parts = [
        table(["Group", "Default", "Chooses", "Options"], overview),
        "### General",
        setting_rows(general, comments),
    ]
    for section in dict.fromkeys([*options, *(key.split(".")[0] for key in defaults if "." in key)]):
        parts += [f"### {section}", root.comments.get(section, "")]
        if own := {key: value for key, value in defaults.items() if key.startswith(f"{section}.")}:
            parts.append(setting_rows(own, comments))
        if len(options.get(section, ())) > 1 or not own:
            rows = (
                [
                    f"`{section}={name}`",
                    explained(f"{section}={name}", file.description),
                    "the defaults" if file in usual else assignments(file),
                ]
                for name, file in options[section].items()
            )
            parts.append(table(["Option", "Is", "Sets"], rows))
    return blocks(*parts)


def scorers() -> str:
    spaces, parts = options_of("sweep/space"), []
    for name, file in options_of("scorer").items():
        values = {key: shown_value(value) for key, value in file.values.items() if key != "scorer._target_"}
        comments = dict(file.comments)
        for entry, _ in file.defaults:
            for place, scorer in entry.items() if entry != "_self_" else ():
                key = f"scorer@scorer.{place.partition('@')[2]}"
                values[key], comments[key] = f"`{scorer}`", "a scorer that it is made of"
        searched = spaces[name].values if name in spaces else {}
        swept = code(key.removeprefix("sweep.space.") for key in searched)
        parts += [f"#### scorer={name}", explained(f"scorer={name}", file.description)]
        parts += [setting_rows(values, comments), swept and f"A sweep searches {swept}."]
    return blocks(*parts)


# Column names


def column_names() -> dict[str, str]:
    """Return a table for each part of formats.yaml that the template shows."""
    formats = yaml.safe_load((PACKAGE / "data/readers/formats.yaml").read_text(encoding="utf-8"))
    shared = {
        name: formats[name]
        for name in ("molecule_id", "smiles", "inchi", "candidate_key", "formula", "score")
    }

    def names(entries: Mapping[str, list[str]]) -> str:
        rows = (
            [ours, "as above" if theirs is shared.get(ours) and entries is not shared else code(theirs)]
            for ours, theirs in entries.items()
        )
        return table(["Holds", "May be called"], rows)

    fields = {
        ours: [name for usual in theirs for name in (usual, *formats["synonyms"].get(usual, ()))]
        for ours, theirs in formats["fields"].items()
    }
    return {
        "table_columns": names(shared),
        "pool_columns": names(formats["pool_columns"] | formats["pool_masses"]),
        "spectrum_columns": names(formats["spectrum_columns"]),
        "fields": names(fields),
        "massbank_tags": code(formats["massbank_tags"]),
        "tools": table(
            ["Tool", "Is known by the column"],
            ([tool, code(marks["known_by"])] for tool, marks in formats["tools"].items()),
        ),
        "query_columns": code(formats["query_columns"]),
        "result_files": code(formats["result_files"]),
    }


def reference() -> str:
    public = public_names()
    template = Template(Path(__file__).with_name("reference_template.md").read_text(encoding="utf-8"))
    return template.substitute(
        column_names(),
        commands=commands(public),
        settings=settings(),
        scorers=scorers(),
        python=python(public),
    )


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8", newline="\n")
