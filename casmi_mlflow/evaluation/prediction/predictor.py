"""Answering unknowns with a fitted method, a chunk of molecules at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from pydantic import Field, PositiveInt

from casmi_mlflow.data.queries import Unknowns
from casmi_mlflow.data.spectral_library import Library
from casmi_mlflow.evaluation.first_guesses import LibraryMatches, Match, features_of
from casmi_mlflow.evaluation.given import questions_about
from casmi_mlflow.evaluation.marking import top_two_margin
from casmi_mlflow.evaluation.method import Method
from casmi_mlflow.runtime.cache import pickled_once
from casmi_mlflow.runtime.messages import progress
from casmi_mlflow.runtime.settings import Settings
from casmi_mlflow.scorers.framework.answering import Answerer, RankedList, ask
from casmi_mlflow.scorers.framework.questions import Questions, TrainingSet
from casmi_mlflow.scorers.framework.values import Query
from casmi_mlflow.splits.catalogue import Catalogue
from casmi_mlflow.splits.pool import gather
from casmi_mlflow.splits.strata import Adducts
from casmi_mlflow.stats.confidence import CHANCE, CHANCE_IF_UNLISTED, FEATURES, Confidence
from casmi_mlflow.stats.ranks import SLOTS

NAME = "predict"
#: The metric rejects a row with no guess. Methane is nobody's answer.
PLACEHOLDER = "C"
NO_CANDIDATE = "no_candidate"
COLUMNS = [
    "molecule_id", "rank", "smiles", "key", "formula", "score", "margin", "adduct", "adduct_assumed",
    "proposed", "problem",
]  # fmt: skip
#: Filled in for a first guess alone.
EVIDENCE = ["candidates", "tied", "neutral_mass", "library_source", *FEATURES]


class PredictSettings(Settings):
    adducts: Adducts
    top: PositiveInt
    chunk: PositiveInt
    model: bool
    standards: str | None = None
    polarity: Literal["positive", "negative"] | None = None
    model_name: str = Field("casmi", min_length=1)


@dataclass
class Predictor:
    answerer: Answerer
    catalogue: Catalogue
    training: TrainingSet
    settings: PredictSettings
    #: A model of an earlier release has neither.
    matches: LibraryMatches | None = None
    confidence: Confidence | None = None

    @classmethod
    def fitted(
        cls, method: Method, training: TrainingSet, settings: PredictSettings, asked: Unknowns
    ) -> Self:
        """Fit with the first seed. Of what will be ``asked`` it shows the ids, which a table checks."""
        assert training.rules
        catalogue, by_mass = training.rules.catalogue, partial(gather, catalogue=training.rules.catalogue)
        ids = list(asked.molecules.index) or [""]
        named = replace(Unknowns.without_spectra(ids), other_ids=asked.other_ids)
        questions = questions_about(NAME, named, training, catalogue, (), by_mass)
        answerer = method.fitted(questions, method.seeds[0])
        return cls(answerer, catalogue, training, settings, LibraryMatches(training))

    def detached(self) -> "Predictor":
        """Return a copy that leads to no library and no pool file."""
        nothing = replace(self.training, library=Library.empty(), permitted=np.zeros(0, int), rules=None)
        matches = self.matches and self.matches.detached()
        return replace(self, catalogue=self.catalogue.detached(), training=nothing, matches=matches)

    def answers(self, unknowns: Unknowns, kept_in: Path | None = None) -> Iterator[pd.DataFrame]:
        """Yield tables in `COLUMNS` and `EVIDENCE`, best first by molecule. One with no answer gets a row
        that says why. Those that an interrupted call has ``kept_in`` the folder are not worked out again.
        """
        ids, size = unknowns.molecules.index.tolist(), self.settings.chunk
        with progress("Answering", len(ids)) as advance:
            for start in range(0, len(ids), size):
                answer = partial(self._answer, unknowns.only(ids[start : start + size]))
                yield pickled_once(kept_in / str(start), answer)[0] if kept_in else answer()
                advance(len(ids[start : start + size]))

    def questions(self, unknowns: Unknowns, truths: pd.DataFrame | None = None) -> Questions:
        about = partial(questions_about, NAME, unknowns, self.training, self.catalogue, self.settings.adducts)
        by_mass = partial(gather, catalogue=self.catalogue)
        return about(by_mass, truths, slots=max(self.settings.top, SLOTS), matches=self.matches)

    def first_guesses(self, answers: pd.DataFrame) -> pd.DataFrame:
        """Return each molecule's first guess, the chance that it is right, and all its ``guesses``."""
        first = answers.drop_duplicates("molecule_id").reset_index(drop=True)
        chances: dict[str, Any] = dict.fromkeys([CHANCE, CHANCE_IF_UNLISTED], np.nan)
        if self.confidence:
            chances = self.confidence.columns(first)
        return first.assign(**chances, guesses=_joined_guesses(answers).to_numpy())

    def _evidence(self, queries: Sequence[Query], ranking: RankedList) -> dict[str, Any]:
        turn, leading = ranking.leading()
        order = leading.best_first()
        match = self.matches.best(queries[turn], leading.keys[order[0]]) if self.matches else Match()
        return {
            "candidates": len(order),
            "tied": int((leading.scores[order] == leading.scores[order[0]]).sum()) - 1,
            "neutral_mass": queries[turn].neutral_mass,
            "library_source": match.source,
            **features_of(leading, order, match.similarity),
        }

    def _answer(self, unknowns: Unknowns) -> pd.DataFrame:
        questions, slots = self.questions(unknowns), max(self.settings.top, SLOTS)
        (lists,) = ask(self.answerer, questions, compute=questions.resources.compute)
        tops = [ranking.best_first()[:slots] for ranking in lists]
        in_pool = [one.members[top[top < len(one.members)]] for one, top in zip(lists, tops, strict=True)]
        official = questions.official_spellings(np.concatenate(in_pool))
        options, rows = unknowns.adducts_to_try(self.settings.adducts), []
        for queries, ranking, top in zip(questions.in_turns(), lists, tops, strict=True):
            query = queries[0]
            name = query.molecule_id
            if not (query.spectra and len(top)):
                problem = unknowns.molecules.problem[name] or NO_CANDIDATE
                rows.append({"molecule_id": name, "problem": problem})
                continue
            about = {"molecule_id": name, "adduct_assumed": name in options, "problem": ""}
            tried = [each.spectra[0].adduct for each in queries]
            first, *others = (about | entry for entry in _entries(ranking, top, tried, official))
            rows += [first | self._evidence(queries, ranking), *others]
        types = {"score": float, "margin": float, **dict.fromkeys(["rank", "candidates", "tied"], "Int64")}
        return pd.DataFrame(rows, columns=[*COLUMNS, *EVIDENCE]).astype(types)


def submission_rows(answers: pd.DataFrame) -> pd.DataFrame:
    """Return a row for each molecule, with its guesses joined, and the first one's adduct and margin."""
    guesses = _joined_guesses(answers).replace("", PLACEHOLDER)
    first = answers.drop_duplicates("molecule_id")[["molecule_id", "adduct", "margin", "problem"]]
    return guesses.reset_index().merge(first, on="molecule_id").fillna({"adduct": ""})


def _joined_guesses(answers: pd.DataFrame) -> pd.Series:
    smiles = answers.groupby("molecule_id", sort=False).smiles
    return smiles.agg(lambda texts: ";".join(texts.dropna()[:SLOTS]))


def _entries(
    ranking: RankedList, top: np.ndarray, adducts: list[str], official: dict[str, str]
) -> Iterator[dict[str, object]]:
    margins = list(map(top_two_margin, ranking.by_adduct or [ranking]))
    for rank, position in enumerate(top, 1):
        smiles, turn = ranking.smiles[position], 0 if ranking.sources is None else ranking.sources[position]
        yield {
            "rank": rank,
            "smiles": official.get(smiles, smiles),
            "key": ranking.keys[position],
            "formula": ranking.formulas[position],
            "score": (ranking.scores if ranking.raw is None else ranking.raw)[position],
            "margin": margins[turn],
            "adduct": adducts[turn],
            "proposed": bool(position >= len(ranking.members)),
        }
