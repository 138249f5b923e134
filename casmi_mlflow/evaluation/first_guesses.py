"""The first guess of each list, with what the estimate of its chance goes by."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from casmi_mlflow.evaluation.library_matches import LibraryMatches
from casmi_mlflow.evaluation.marking import Round
from casmi_mlflow.scorers.framework.answering import RankedList
from casmi_mlflow.scorers.framework.questions import Questions
from casmi_mlflow.scorers.framework.values import Query
from casmi_mlflow.stats.confidence import FEATURES, list_features
from casmi_mlflow.stats.protocol import UNLISTED
from casmi_mlflow.stats.ranks import hit

COLUMNS = ["molecule_id", "scenario", "right", *FEATURES]


def leading_list(ranking: RankedList) -> tuple[int, RankedList]:
    """Where several adducts were tried, the turn and the list that gave the first guess."""
    lists = ranking.by_adduct or [ranking]
    return next(((turn, one) for turn, one in enumerate(lists) if one.offered.any()), (0, lists[0]))


def features_of(ranking: RankedList, order: np.ndarray, similarity: float) -> dict[str, float]:
    """``order`` has the positions of the entries that count, best first."""
    if ranking.raw is None:
        return list_features(np.zeros(max(len(ranking.members), 1)), similarity, has_scores=False)
    return list_features(ranking.raw[order], similarity)


def first_guesses(questions: Questions, answers: Round, scenario: str) -> pd.DataFrame:
    """A row for each list as it is, and one in `unlisted` for what is left of it without the truth."""
    cases = []
    for queries, answer in zip(questions.in_turns(), answers, strict=True):
        turn, ranking = leading_list(answer.ranking)
        order, query = ranking.best_first(), queries[turn]
        truth = answer.ranking.keys[answer.truth] if answer.truth >= 0 else ""
        is_truth = order == answer.truth if ranking is answer.ranking else ranking.keys[order] == truth
        right = float(hit(np.array(answer.place.better), np.array(answer.place.tied), 1))
        for kind, entries, label in ((scenario, order, right), (UNLISTED, order[~is_truth], 0.0)):
            if len(entries):
                cases.append((query, ranking, entries, kind, label))
    similarities = _similarities(
        questions, [(query, one.keys[entries[0]]) for query, one, entries, *_ in cases]
    )
    rows = [
        {
            "molecule_id": query.molecule_id,
            "scenario": kind,
            "right": label,
            **features_of(ranking, entries, similarity),
        }
        for (query, ranking, entries, kind, label), similarity in zip(cases, similarities, strict=True)
    ]
    return pd.DataFrame(rows, columns=COLUMNS)


def _similarities(questions: Questions, pairs: Sequence[tuple[Query, str | None]]) -> list[float]:
    matches, store = LibraryMatches(questions.training), questions.resources.store("similarities")
    training = matches.digest
    names = [f"{training}{query.digest}{key}" if matches.has(key) else "" for query, key in pairs]
    known = {"": 0.0, **store.get(names)}
    if new := {
        name: matches.best(*pair).similarity
        for name, pair in zip(names, pairs, strict=True)
        if name not in known
    }:
        store.put((name, repr(value)) for name, value in new.items())
    return [float(known[name] if name in known else new[name]) for name in names]
