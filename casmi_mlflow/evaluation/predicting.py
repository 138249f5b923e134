"""Answering unknowns with a fitted method, a chunk of molecules at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from pydantic import Field, PositiveInt, field_validator

from casmi_mlflow.data.queries import Unknowns
from casmi_mlflow.data.spectra import Peaks
from casmi_mlflow.data.spectral_library import Library
from casmi_mlflow.evaluation.marking import top_two_margin
from casmi_mlflow.evaluation.method import Method
from casmi_mlflow.runtime.progress import progress
from casmi_mlflow.runtime.settings import Settings
from casmi_mlflow.scorers.framework.answering import Answerer, RankedList
from casmi_mlflow.scorers.framework.proposals import Proposals
from casmi_mlflow.scorers.framework.task import QuerySet, Task, TrainingSet
from casmi_mlflow.splits.catalogue import Catalogue
from casmi_mlflow.splits.pool import gather
from casmi_mlflow.splits.strata import usual_spelling
from casmi_mlflow.stats.ranks import SLOTS

NAME = "predict"
#: The metric rejects a row with no guess. Methane is nobody's answer.
PLACEHOLDER = "C"
NO_CANDIDATE = "no_candidate"
COLUMNS = [
    "molecule_id",
    "rank",
    "smiles",
    "key",
    "formula",
    "score",
    "margin",
    "adduct",
    "adduct_assumed",
    "proposed",
    "problem",
]


class PredictSettings(Settings):
    adducts: list[str] = Field(min_length=1)
    top: PositiveInt
    chunk: PositiveInt
    model: bool

    @field_validator("adducts")
    @classmethod
    def _spelt(cls, adducts: list[str]) -> list[str]:
        return list(map(usual_spelling, adducts))


@dataclass
class Predictor:
    answerer: Answerer
    catalogue: Catalogue
    training: TrainingSet
    settings: PredictSettings

    @classmethod
    def fitted(
        cls, method: Method, training: TrainingSet, settings: PredictSettings, ids: Sequence[str]
    ) -> "Predictor":
        """With the first seed. ``ids`` are those that will be asked, which a table of scores checks."""
        assert training.rules
        catalogue, masses = training.rules.catalogue, pd.Series(np.nan, list(ids) or [""])
        nothing = QuerySet(masses, lambda _swap: (pd.DataFrame(), Peaks.of([], [])))
        task = Task(
            NAME, nothing, gather(masses, catalogue), training, Proposals(catalogue), catalogue.resources
        )
        return cls(method.fitted(task, method.seeds[0]), catalogue, training, settings)

    def detached(self) -> "Predictor":
        """One that leads to no library and no pool file."""
        nothing = replace(self.training, library=Library.empty(), permitted=np.zeros(0, int), rules=None)
        return replace(self, catalogue=self.catalogue.detached(), training=nothing)

    def answers(self, unknowns: Unknowns) -> Iterator[pd.DataFrame]:
        """Tables in `COLUMNS`, best first for each molecule. One with no answer gets a row that says why."""
        ids, size = unknowns.molecules.index.tolist(), self.settings.chunk
        with progress("Answering", len(ids)) as advance:
            for start in range(0, len(ids), size):
                yield self._answer(unknowns.only(ids[start : start + size]))
                advance(len(ids[start : start + size]))

    def _answer(self, unknowns: Unknowns) -> pd.DataFrame:
        """Where the adduct is not stated, each usual one in turn fills the slots that are left."""
        options = unknowns.adducts_to_try(self.settings.adducts)
        slots = max(self.settings.top, SLOTS)
        rows: dict[str, list[dict[str, object]]] = {name: [] for name in unknowns.molecules.index}
        waiting, turn = list(rows), 0
        while waiting:
            assumed = {name: options[name][turn] for name in waiting if options.get(name)}
            asked = unknowns.only(waiting).assuming(assumed)
            for name, entries in self._entries(asked, slots).items():
                listed = {row["key"] for row in rows[name]}
                rows[name] += [
                    row | {"adduct_assumed": name in assumed} for row in entries if row["key"] not in listed
                ]
            turn += 1
            waiting = [name for name in assumed if len(rows[name]) < slots and turn < len(options[name])]
        table = []
        for name, entries in rows.items():
            table += [
                row | {"molecule_id": name, "rank": rank, "problem": ""}
                for rank, row in enumerate(entries[:slots], 1)
            ]
            if not entries:
                table.append(
                    {"molecule_id": name, "problem": unknowns.molecules.problem[name] or NO_CANDIDATE}
                )
        return pd.DataFrame(table, columns=COLUMNS).astype({"rank": "Int64", "score": float, "margin": float})

    def _entries(self, asked: Unknowns, slots: int) -> dict[str, list[dict[str, object]]]:
        resources, masses = self.catalogue.resources, asked.masses
        queries = QuerySet(masses, lambda _swap: (asked.spectra, asked.peaks))
        task = Task(
            NAME, queries, gather(masses, self.catalogue), self.training, Proposals(self.catalogue), resources
        )
        lists = self.answerer.answer(task, task.queries(), resources.compute)
        tops = [ranking.best_first()[:slots] for ranking in lists]
        in_pool = np.concatenate(
            [one.members[top[top < len(one.members)]] for one, top in zip(lists, tops, strict=True)]
        )
        official = dict(
            zip(task.candidates.smiles[in_pool], task.pool.official_smiles(in_pool, resources), strict=True)
        )
        entries = {}
        for query, ranking, top in zip(task.queries(), lists, tops, strict=True):
            if query.spectra:
                shared = {"margin": top_two_margin(ranking), "adduct": query.spectra[0].adduct}
                entries[query.molecule_id] = [
                    _entry(ranking, position, official) | shared for position in top
                ]
        return entries


def _entry(ranking: RankedList, position: int, official: dict[str, str]) -> dict[str, object]:
    smiles = ranking.smiles[position]
    return {
        "smiles": official.get(smiles, smiles),
        "key": ranking.keys[position],
        "formula": ranking.formulas[position],
        "score": (ranking.scores if ranking.raw is None else ranking.raw)[position],
        "proposed": bool(position >= len(ranking.members)),
    }


def submission_rows(answers: pd.DataFrame) -> pd.DataFrame:
    """A row for each molecule, with its guesses joined, and the first one's adduct and margin."""
    per_molecule = answers.groupby("molecule_id", sort=False)
    guesses = per_molecule.smiles.agg(lambda texts: ";".join(texts.dropna()[:SLOTS]) or PLACEHOLDER)
    first = answers.drop_duplicates("molecule_id")[["molecule_id", "adduct", "margin", "problem"]]
    return guesses.reset_index().merge(first, on="molecule_id").fillna({"adduct": ""})
