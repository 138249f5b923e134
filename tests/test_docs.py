"""The manual's commands and Python blocks, run in order on the demo. To cover a page, add it to PAGES."""

import json
import re
import shlex
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import click
import pandas as pd
import pytest

from casmi_mlflow import cli
from casmi_mlflow.scorers.framework.values import plain_id
from tests.support import DECIDING, ROOT, all_runs, casmi, mgf, write

#: With the demo's settings, these take the place of the example.
FEW = ["strata.s_tims=null", "split.swaps=1", "scenarios.known=false"]
#: Added to a command that holds the word, to make it cheap.
CHEAPER = {"sweep": ["sweep.trials=2"]}
#: Commands that read the cache, although they name no data.
CACHED = {"predict", "register", "benchmark", "confirm"}
#: Commands that would run on the example, which is slow, if they name no data.
ON_THE_EXAMPLE = {"evaluate", "sweep", "split", "export", "audit", "ladder", "transfer", "predict"}
#: The first line of a block that the reader is to save.
SAVED_AS = re.compile(r"# (\w+\.(?:py|yaml))\n")
CODE = re.compile(r"^```(\w*)\n(.*?)^```$|`(casmi [^`]+)`", re.MULTILINE | re.DOTALL)


def steps(text):
    """Each Python block, each line of a shell block, and each `casmi ...` in the prose."""
    for language, block, in_prose in CODE.findall(text):
        if in_prose:
            yield "prose", in_prose
        elif language == "sh":
            yield from (("sh", line) for line in block.replace("\\\n", " ").splitlines())
        elif SAVED_AS.match(block):
            yield "file", block
        elif language == "python":
            yield "python", block
        else:
            assert language in ("yaml", "json", "text"), f"Cannot tell how to run:\n{block}"


@dataclass
class Reader:
    """Follows a page. ``words`` gives a value for each of its placeholders."""

    demo: object
    words: dict = field(default_factory=dict)
    names: dict = field(default_factory=dict)

    def follow(self, text):
        for kind, code in steps(text):
            if kind == "python":
                self.python(code)
            elif kind == "file":
                write(SAVED_AS.match(code)[1], code)
            elif words := shlex.split(code, comments=True):
                if kind == "prose" and len(words) == 2:  # a mention
                    assert words[1] in cli.casmi.commands, code
                else:
                    getattr(self, words[0])(*(self.words.get(word, word) for word in words[1:]))

    def python(self, code):
        exec(code, self.names)

    def casmi(self, verb, *words):
        added = [setting for word in (verb, *words) for setting in CHEAPER.get(word, [])]
        takes_a_run = any(word.startswith("from_run=") for word in words)
        if "data=example" in words or (verb in ON_THE_EXAMPLE and not takes_a_run):
            words = [word for word in words if word != "data=example"]
            # As ordinary files, since a simulated run is never the champion that a page predicts with.
            words = [*self.demo.settings, *self.demo.files(), *FEW, *words]
        elif verb in CACHED:
            added += [f"cache_dir={self.demo.cache}", "bootstrap.resamples=1000"]
        casmi(verb, *words, *added)

    def make(self, *targets):
        rules = re.findall(r"^(\w+):", (ROOT / "Makefile").read_text(encoding="utf-8"), re.MULTILINE)
        assert set(targets) <= set(rules)

    def source(self, script):
        assert script == ".venv/bin/activate"

    def mlflow(self, *words):
        """MLflow's own parser reads it, and the model must exist. test_predict.py really serves one."""
        from mlflow.cli import cli as command
        from mlflow.models import get_model_info

        while hasattr(command, "commands"):
            command, words = command.commands[words[0]], words[1:]
        assert get_model_info(command.make_context("mlflow", list(words)).params["model_uri"]).signature


def known_spectra(demo, count=6):
    """Some molecules' truths, each with its first query spectrum."""
    truths = demo.prepared.split.of(DECIDING).set_index("molecule_id").smiles
    queries = demo.prepared.questions(DECIDING).queries()[:count]
    return [
        (f"q{i}", truths[plain_id(query.molecule_id)], query.spectra[0]) for i, query in enumerate(queries)
    ]


def write_mgf(path, spectra):
    records = [
        (
            {"NAME": name, "SMILES": smiles, "PEPMASS": s.precursor_mz, "ADDUCT": s.adduct},
            zip(s.mz, s.intensity, strict=True),
        )
        for name, smiles, s in spectra
    ]
    Path(path).write_text(mgf(records), encoding="utf-8")


def paper_inputs(demo):
    write_mgf("challenges.mgf", spectra := known_spectra(demo))
    answers = [f"{name},{smiles}" for name, smiles, _ in spectra]
    for path in ("truth.csv", "de_novo.csv"):
        write(path, "molecule_id,smiles", *answers)
    write(
        "sirius/structure_identifications_all.tsv",
        "CSI:FingerIDScore\tsmiles\tmappingFeatureId",
        *(f"-9\t{smiles}\t{name}" for name, smiles, _ in spectra[1:]),
    )
    for name, smiles, _ in spectra:
        write(f"metfrag_results/{name}.csv", "SMILES,Score", "CCO,2", f"{smiles},1")
    rows = [
        {
            "identifier": name,
            "mzs": ",".join(map(str, s.mz)),
            "intensities": ",".join(map(str, s.intensity)),
            "smiles": smiles,
            "precursor_mz": s.precursor_mz,
            "adduct": s.adduct,
            "fold": "test" if i < 6 else "train",
        }
        for i, (name, smiles, s) in enumerate(known_spectra(demo, 20))
    ]
    pd.DataFrame(rows).to_csv("MassSpecGym.tsv", sep="\t", index=False)
    lists = {smiles: [smiles, "CCO"] for _, smiles, _ in spectra}
    Path("candidates_mass.json").write_text(json.dumps(lists), encoding="utf-8")


@dataclass
class Page:
    """``runs`` and ``files`` are what following it must leave, so that steps cannot go unseen."""

    path: str
    runs: set
    files: tuple = ()
    inputs: Callable = lambda demo: None
    words: dict = field(default_factory=dict)


def sample_inputs(demo):
    spectra = known_spectra(demo, 9)
    write_mgf("features.mgf", [(name, "", spectrum) for name, _, spectrum in spectra[:3]])
    for path in ("standards.msp", "some_standards.msp"):
        lines = []
        for name, smiles, s in spectra[3:]:
            lines += [
                f"Name: {name}",
                f"SMILES: {smiles}",
                f"PrecursorMZ: {s.precursor_mz}",
                f"Num Peaks: {len(s.mz)}",
            ]
            lines += [f"{mz} {height}" for mz, height in zip(s.mz, s.intensity, strict=True)]
        write(path, *lines)


def predicting_inputs(demo):
    pd.read_parquet(demo.folder / "test.parquet").head(6).to_parquet("test.parquet")
    sample_inputs(demo)
    paper_inputs(demo)


PAGES = [
    Page("README.md", {"analog", "fusion"}, ("runs/ledger.jsonl",), words={"scorer=NAME": "scorer=chance"}),
    Page("docs/tutorial.md", {"losses", "analog", "fusion", "one-core", "tuned"}, ("runs/ledger.jsonl",)),
    Page(
        "docs/predicting.md",
        {"analog", "fusion", "mine", "SIRIUS", "MetFrag", "ours"},
        (
            "submission_scores.csv",
            "sample_annotations.csv",
            "ranks.csv",
            "paper/table.tex",
            "paper/pairs.csv",
        ),
        predicting_inputs,
        {"TRUTH": "truth.csv", "ANSWERS": "de_novo.csv"},
    ),
]


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.path)
def test_a_page_can_be_followed(demo, project, monkeypatch, page):
    monkeypatch.setattr("casmi_mlflow.tracking.store.TrackingStore.serve", lambda *_: None)
    # MLflow remembers its first default store, where a reader's process has only one.
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{project.as_posix()}/mlflow.db")
    monkeypatch.setattr("casmi_mlflow.splits.sealed.FEWEST", 20)  # the demo has few molecules to spare
    page.inputs(demo)
    Reader(demo, page.words).follow((ROOT / page.path).read_text(encoding="utf-8"))
    assert page.runs <= {run.info.run_name for run in all_runs()}
    assert {run.info.status for run in all_runs()} == {"FINISHED"}
    assert [name for name in page.files if not Path(name).is_file()] == []


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("```sh\ncasmi evalute data=example\n```", "No such command"),
        ("```sh\ncasmi compare a b --notes\n```", "notes"),
        ("```sh\ncasmi evaluate data=exampel\n```", "exampel"),
        ("```sh\ncasmi evaluate data=example scorer=analogue\n```", "analogue"),
        ("```sh\ncasmi evaluate data=example pool.pmm=5\n```", "pool.pmm"),
        ("```sh\ncasmi compare analog fusion\n```", "analog"),
        ("```sh\nmake tests\n```", "tests"),
        ("```sh\ncasim ui\n```", "casim"),
        ("```sh\nmlflow models serve --modle x\n```", "modle"),
        ("```shell\ncasmi ui\n```", "Cannot tell how to run"),
        ("```python\nimport casmi_mlflow\ncasmi_mlflow.mces_distances\n```", "mces_distances"),
        ("See `casmi ladders`.", "ladders"),
        ("Run `casmi score a b --per-molecules c`.", "per-molecules"),
    ],
)
def test_a_mistake_on_a_page_is_found(demo, project, text, message):
    with pytest.raises((AssertionError, AttributeError, click.UsageError), match=message):
        Reader(demo).follow(text)
