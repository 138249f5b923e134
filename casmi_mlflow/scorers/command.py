"""A program in an environment of its own, which is fitted and asked through files."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pandas as pd
import pyarrow as pa
from pydantic import validate_call

from casmi_mlflow.chem.keys import plain_key, working_mass
from casmi_mlflow.data.readers.libraries import SCHEMA
from casmi_mlflow.data.readers.scores import is_long_table, no_candidate_error, no_query_error, read_results
from casmi_mlflow.data.readers.values import is_inchikey
from casmi_mlflow.data.spectra import Peaks
from casmi_mlflow.data.submissions import read_submission
from casmi_mlflow.data.writing import (
    Format,
    query_table,
    spectra_path,
    spectrum_columns,
    table_path,
    table_writer,
    write_tables,
)
from casmi_mlflow.runtime.compute import Compute
from casmi_mlflow.runtime.cost import Spent, charge, metered
from casmi_mlflow.runtime.digests import digest, path_digest
from casmi_mlflow.runtime.files import locked, read_json, remove, write_json
from casmi_mlflow.runtime.journal import journal
from casmi_mlflow.runtime.messages import CasmiError, progress, say
from casmi_mlflow.runtime.processes import has_died, process_mark
from casmi_mlflow.runtime.settings import flatten
from casmi_mlflow.scorers.framework import programs
from casmi_mlflow.scorers.framework.answering import Answerer, ByScores, RankedList
from casmi_mlflow.scorers.framework.contract import Scorer, Traits
from casmi_mlflow.scorers.framework.identity import named_paths
from casmi_mlflow.scorers.framework.questions import Questions
from casmi_mlflow.scorers.framework.training import TrainingView
from casmi_mlflow.scorers.framework.values import (
    PROPOSED,
    Candidates,
    Databases,
    DatabaseView,
    Query,
    plain_id,
)

_DONE, _LOG, _OUT, _OWNER = "done", "output.log", "out.csv", "owner"
_TRACKING = "mlruns"
T = TypeVar("T")
#: By query, the structures that a program named, best first, and their scores.
Lists = dict[str, tuple[list[str], list[float]]]
#: By placeholder, the path of a file that a program is given, and how to write it.
Inputs = dict[str, tuple[Path, Callable[[Path], object]]]
Line = str | list[str | int | float]
_CHUNK = 8192


@dataclass
class ProgramAnswers(Scorer):
    """This is what one launch answered. Its ``lists`` go by `_name_of` each query."""

    lists: Lists
    are_guesses: bool
    metric_keys: Callable[[Sequence[str]], Mapping[str, str]]
    adds_structures: bool

    def of(self, query: Query) -> tuple[list[str], list[float]]:
        return self.lists.get(_name_of(query), ([], []))

    @property
    def proposes(self) -> bool:
        return self.adds_structures

    def propose(self, query: Query, candidates: Candidates, database: DatabaseView) -> list[str]:
        listed = {*candidates.smiles, *candidates.keys}
        return [text for text in self.of(query)[0] if text not in listed]

    def score(self, query: Query, candidates: Candidates) -> list[float | None]:
        texts, scores = self.of(query)
        keys = dict(zip(candidates.smiles, candidates.keys, strict=True))
        keys |= {key: key for key in candidates.keys}
        if others := [text for text in texts if text not in keys]:
            keys |= self._keys_among(others, candidates)
        best = {keys.get(text): score for text, score in zip(texts[::-1], scores[::-1], strict=True)}
        return [best.get(key) for key in candidates.keys]

    def _keys_among(self, texts: list[str], candidates: Candidates) -> dict[str, str]:
        """Keying is slow, so only what has a candidate's mass is keyed."""
        smiles = [text for text in texts if not is_inchikey(text)]
        fitting = [text for text in smiles if (np.abs(candidates.masses - working_mass(text)) < 0.01).any()]
        keys = dict(self.metric_keys(fitting))
        if len(smiles) < len(texts):
            keys |= dict(zip(map(plain_key, candidates.smiles), candidates.keys, strict=True))
        return keys


class Command(Scorer, Answerer):
    """On its own, a program that writes a submission is scored by the official rules. As a part of another
    scorer, its ranks are its scores.
    """

    computes = True

    @validate_call
    def __init__(
        self,
        answer: Line,
        fit: Line | None = None,
        format: Format = "parquet",
        params: dict[str, Any] | None = None,
        files: list[str] | str | None = None,
        deterministic: bool = False,
    ) -> None:
        # Not as attributes, since two have the names of methods.
        self.constructor_arguments = {
            "answer": answer, "fit": fit, "format": format, "params": params or {}, "files": files or [],
            "deterministic": deterministic,
        }  # fmt: skip
        self._lines = {"fit": programs.words_of(fit), "answer": programs.words_of(answer)}
        self._format, self._params = format, flatten({"params": params}) if params else {}
        declared = [files] if isinstance(files, str) else files or []
        self._files = [Path(file).expanduser() for file in declared]
        self._check()
        self.needs_pool = self._uses("candidates") or self.proposes
        self._latest: ProgramAnswers | None = None
        self._has_matched = False
        idle = [name for name in self._params if not self._uses(name)]
        warnings = [f"scorer.{name} has no effect, as no command holds {{{name}}}." for name in idle]
        self.traits = Traits(deterministic=deterministic, queries_per_batch=None, warnings=warnings)

    def _check(self) -> None:
        for step, words in self._lines.items():
            if strange := programs.placeholders(words) - {*programs.STEPS[step], *self._params}:
                usable = ", ".join(f"{{{name}}}" for name in (*programs.STEPS[step], *self._params))
                raise CasmiError(
                    f"scorer.{step} holds {{{min(strange)}}}, which has no value there. It can use {usable}."
                )
        if lacking := {"test", "out"} - programs.placeholders(self._lines["answer"]):
            raise CasmiError(
                f"scorer.answer lacks {{{max(lacking)}}}. The program reads its queries from {{test}}, and "
                f"writes its answers to {{out}}."
            )
        for path in self._files:
            exists = path.exists()
            if not exists or Path.cwd().is_relative_to(path.resolve()):
                problem = "holds the working folder, which every run changes" if exists else "does not exist"
                raise CasmiError(f"scorer.files names {path}, which {problem}. Name the program's own files.")

    def _uses(self, placeholder: str) -> bool:
        return any(placeholder in programs.placeholders(words) for words in self._lines.values())

    @property
    def proposes(self) -> bool:
        return self._uses("database")

    def fit(self, training: TrainingView) -> None:
        self._training, self._values = training, self._params | {"seed": training.seed}
        self._declared = list(map(path_digest, self._files))
        self._folder = training.folder(seeded=not self.traits.deterministic, program=self._identity("fit"))
        if not self._files:
            self._folder = self._for_this_command(self._folder)
        (self._folder / "model").mkdir(parents=True, exist_ok=True)
        if not self._lines["fit"]:
            return
        train = spectra_path(self._folder, "train", self._format)
        inputs: Inputs = {"train": (train, partial(_write_training, training))} if self._uses("train") else {}
        journal().cached(str(self._folder), is_new := not (self._folder / _DONE).exists())
        try:
            self._step("fit", self._folder, inputs, {}, lambda: None)
        finally:
            if is_new and (self._folder / _TRACKING).is_dir():
                journal().tracked(self._folder / _TRACKING)

    def _identity(self, step: str) -> str:
        words = programs.filled(self._lines[step], self._values)
        used = {
            name: self._params[name]
            for name in programs.placeholders(self._lines[step]) & self._params.keys()
        }
        files = [*programs.program_source(words), *(path for _, path in sorted(named_paths(used)))]
        return digest(words, list(map(path_digest, files)), self._declared, self._format)

    def _for_this_command(self, parent: Path) -> Path:
        """Without ``files`` we cannot know what a program reads, so no launch serves a later command.

        Only the ``{model}`` of a fit that was cut short is kept, for the program to go on from.
        """
        this = [process_mark(), journal().command]
        with locked(parent):
            for folder in (parent / str(number) for number in count()):
                owner = read_json(folder / _OWNER) if (folder / _OWNER).exists() else [this[0], ""]
                if owner[0] == this[0] or has_died(owner[0]):
                    break
            if owner != this:
                if (folder / _DONE).exists() or not self._lines["fit"]:
                    remove(folder)
                write_json(folder / _OWNER, this)
        return folder

    def _step(
        self, step: str, folder: Path, inputs: Inputs, others: dict[str, Path], result: Callable[[], T]
    ) -> T:
        """Launch the program unless that has succeeded before, and return the ``result`` of its files."""
        log, stratum = folder / _LOG, self._training.stratum
        with locked(folder), metered(memory=False):  # of all this, the launch alone is the method's cost
            try:
                if (folder / _DONE).exists():
                    spent = Spent(**read_json(folder / _DONE))
                else:
                    for path, write in inputs.values():
                        write(path)
                    (folder / _OUT).unlink(missing_ok=True)
                    paths = {name: path for name, (path, _) in inputs.items()} | others
                    paths["model"] = self._folder / "model"
                    words = programs.filled(self._lines[step], self._values | paths)
                    say(f"Running the program's {step} step for {stratum}")
                    with metered() as spent:
                        programs.run_program(words, log, self._folder / _TRACKING)
                value = result()
            except CasmiError as error:
                (folder / _DONE).unlink(missing_ok=True)
                if not log.exists():
                    raise
                raise CasmiError(
                    f"The program's {step} step failed for {stratum}, in the folder {folder}. "
                    f"{error}\n{programs.last_lines(log)}"
                ) from error
            finally:
                if log.exists():
                    launch = f"{stratum}-seed_{self._training.seed}-{step}-{digest(str(folder))[:8]}"
                    journal().output(launch, log)
            write_json(folder / _DONE, vars(spent))
            for path, _ in inputs.values():  # which can be gigabytes
                path.unlink(missing_ok=True)
        charge(spent)
        return value

    def _ask(
        self, queries: Sequence[Query], candidates: Sequence[Candidates], databases: Databases | None
    ) -> ProgramAnswers:
        """Answer in one launch. A training fold has no database, so there a proposer only ranks."""
        kind = self._format
        database = databases.as_file(kind) if databases else None
        launch = digest(self._identity("fit"), self._identity("answer"), database and database.parent.name)
        occasion = launch, self._training.digest, 0 if self.traits.deterministic else self._training.seed
        # An id tells neither the molecule nor whether the peaks are swapped, and recurs in no other fit.
        pairs = {
            f"q_{digest(occasion, _name_of(query), len(own))[:14]}": (query, own)
            for query, own in zip(queries, candidates, strict=True)
            if query.spectra and (len(own) or self.proposes or not self.needs_pool)
        }

        def answers(lists: Lists, are_guesses: bool) -> ProgramAnswers:
            by_query = {_name_of(query): lists[name] for name, (query, _) in pairs.items() if name in lists}
            return ProgramAnswers(by_query, are_guesses, self._training.metric_keys, self.proposes)

        if not pairs:
            return answers({}, False)
        asked = {name: pairs[name][0] for name in sorted(pairs)}
        table = _candidate_table({name: pairs[name][1] for name in asked})
        content = pd.util.hash_pandas_object(table, index=False).to_numpy()
        folder = self._folder / "answers" / digest(launch, list(asked), content, list(table))
        inputs: Inputs = {
            "test": (spectra_path(folder, "test", kind), partial(_write_queries, asked)),
            "candidates": (table_path(folder, "candidates", kind), partial(write_tables, tables=[table])),
        }
        if self.proposes and not database:
            nothing = [table[["smiles", "mass"]][:0]]
            inputs["database"] = table_path(folder, "database", kind), partial(write_tables, tables=nothing)
        others = {"out": folder / _OUT} | ({"database": database} if database else {})
        due = [name for name, (_, own) in pairs.items() if len(own) or not self.needs_pool]

        def read() -> ProgramAnswers:
            found = answers(*_whole_answer(folder / _OUT, due))
            # Once a launch has named a candidate, a later and smaller one may by chance name none.
            if len(table) and not (self._has_matched or found.are_guesses or self.proposes):
                scores = (score for query, own in pairs.values() for score in found.score(query, own))
                self._has_matched = any(score is not None for score in scores)
                named = [text for texts, _ in found.lists.values() for text in texts if text != "C"]
                if named and not self._has_matched:
                    raise no_candidate_error(folder / _OUT, named, table.smiles)
            return found

        return self._step("answer", folder, inputs, others, read)

    def propose_batch(
        self, queries: Sequence[Query], candidates: Sequence[Candidates], databases: Databases
    ) -> Iterable[Iterable[str]]:
        if not self.proposes:
            return [()] * len(queries)
        self._latest = self._ask(queries, candidates, databases)
        return self._latest.propose_batch(queries, candidates, databases)

    def score_batch(self, queries: Sequence[Query], candidates: Sequence[Candidates]) -> Sequence[Any]:
        has_just_proposed = all(PROPOSED in own.columns for own in candidates)
        answers = self._latest if self._latest and has_just_proposed else self._ask(queries, candidates, None)
        return answers.score_batch(queries, candidates)

    def prepare(self, questions: Questions, seed: int) -> None:
        self.fit(questions.view(seed))

    def answer(self, questions: Questions, queries: Sequence[Query], compute: Compute) -> list[RankedList]:
        candidates = list(map(questions.candidates_of, queries))
        answers = self._ask(queries, candidates, questions.databases(queries) if self.proposes else None)
        if questions.has_pool and not answers.are_guesses:
            return ByScores(answers).answer(questions, queries, compute)
        rows = np.concatenate([questions.pool.members[query.molecule_id] for query in queries])
        official, rankings = questions.official_spellings(rows), []
        for query in queries:
            texts, scores = answers.of(query)
            guesses = [official.get(text, text) for text in texts]
            own_scores = None if answers.are_guesses else scores
            rankings.append(RankedList.from_guesses(questions, query.molecule_id, guesses, own_scores))
        return rankings


def _whole_answer(path: Path, due: Sequence[str]) -> tuple[Lists, bool]:
    """Read the lists, and whether they are guesses. One that lacks swapped queries would flatter the run."""
    if not path.is_file():
        raise CasmiError(f"It wrote no answer to {{out}}, which is {path}.")
    if are_guesses := not is_long_table(path):
        lists = {name: (own, list(-1.0 * np.arange(len(own)))) for name, own in read_submission(path).items()}
    else:
        table = read_results(path).sort_values("score", ascending=False, kind="stable")
        lists = {name: (list(own.candidate), list(own.score)) for name, own in table.groupby("molecule_id")}
    if due and lists.keys().isdisjoint(due):
        raise no_query_error(path, lists, due)
    if missing := [name for name in due if name not in lists]:
        raise CasmiError(
            f"Its answer lacks {len(missing):,} of the {len(due):,} queries, such as {missing[0]}. Give each "
            "at least one row; for one that it cannot answer, name the structure C."
        )
    return lists, are_guesses


def _name_of(query: Query) -> str:
    """Name a query in the same way whichever ids a scorer is shown."""
    return f"{plain_id(query.query_id)} {query.digest}"


def _write_training(training: TrainingView, path: Path) -> None:
    with table_writer(path) as write, progress("Writing the training set", len(training.spectra)) as advance:
        for start in range(0, len(training), _CHUNK):
            spectra = training.spectra[start : start + _CHUNK]
            structures = training.structures.iloc[spectra.structure]
            peaks = training.peaks(spectra.index.to_numpy())
            columns = spectrum_columns(spectra, peaks) | {
                "ingest_lib": spectra.library.tolist(),
                "normalized_smiles": structures.smiles.tolist(),
                "inchikey14": structures.key.tolist(),
                "molecular_formula": structures.formula.tolist(),
                "num_peaks": peaks.sizes,
            }
            nothing = pa.nulls(len(spectra))
            write(pa.table({name: columns.get(name, nothing) for name in SCHEMA.names}).cast(SCHEMA))
            advance(len(spectra))


def _write_queries(queries: Mapping[str, Query], path: Path) -> None:
    rows = [(name, spectrum) for name, query in queries.items() for spectrum in query.spectra]
    spectra = pd.DataFrame([vars(spectrum) for _, spectrum in rows])
    peaks = Peaks.of(spectra.mz.tolist(), spectra.intensity.tolist())
    write_tables(path, [query_table(pd.Series([name for name, _ in rows]), spectra, peaks)])


def _candidate_table(by_id: Mapping[str, Candidates]) -> pd.DataFrame:
    lists = list(by_id.values())
    columns = {"molecule_id": np.repeat(list(by_id), list(map(len, lists)))}
    for name, field in {"smiles": "smiles", "key": "keys", "formula": "formulas", "mass": "masses"}.items():
        columns[name] = np.concatenate([getattr(own, field) for own in lists])
    for name in lists[0].columns:
        columns[name] = np.concatenate([own.columns[name] for own in lists])
    return pd.DataFrame(columns)
