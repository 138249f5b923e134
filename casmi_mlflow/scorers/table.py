"""Scores from a table of molecule, candidate and score, or from another tool's results."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from pydantic import validate_call

from casmi_mlflow.chem.key_cache import plain_keys
from casmi_mlflow.data.readers.scores import no_candidate_error, read_results, top_hits_only, with_ids
from casmi_mlflow.data.readers.values import is_inchikey
from casmi_mlflow.runtime.compute import Compute
from casmi_mlflow.runtime.digests import lottery, text_hashes
from casmi_mlflow.scorers.framework.answering import Answerer, ByScores, RankedList
from casmi_mlflow.scorers.framework.outside import FromTable, Kind
from casmi_mlflow.scorers.framework.questions import Questions
from casmi_mlflow.scorers.framework.training import TrainingView
from casmi_mlflow.scorers.framework.values import Candidates, Query


class Table(FromTable, Answerer):
    """On its own, a molecule without a row scores 0. Where there is no pool, its rows are the whole list."""

    needs_pool = False

    @validate_call
    def __init__(
        self,
        path: str,
        swapped_path: str | None,
        kind: Kind,
        lower_is_better: bool,
        known_path: str | None = None,
    ) -> None:
        def read(file: str) -> pd.DataFrame:
            return read_results(Path(file).expanduser(), lower_is_better)

        self.lower_is_better = lower_is_better
        super().__init__(path, swapped_path, known_path, kind, read)

    def fit(self, training: TrainingView) -> None:
        rows = self._rows(training)
        is_key = rows.candidate.map(is_inchikey).astype(bool)
        keys = dict(training.metric_keys(rows.candidate[~is_key].unique().tolist()))
        in_pool = training.pool_keys(False)
        if not rows.candidate[is_key].isin(in_pool).all():
            in_pool = training.pool_keys(True)
        keys |= {key: in_pool.get(key, key) for key in rows.candidate[is_key]}
        rows = rows.assign(key=rows.candidate.map(keys))
        own = rows[rows.molecule_id.isin(training.molecule_ids)]
        if len(unmatched := own.candidate[~own.key.isin(in_pool.values())]):
            if in_pool and len(unmatched) == len(own):
                raise no_candidate_error(Path(self.path).expanduser(), unmatched, training.pool_keys(False))
            self.warnings = [
                *self.warnings,
                f"{self.path}: {len(unmatched):,} of the {len(own):,} rows for {training.stratum} match no "
                "candidate by SMILES, metric key or InChIKey, and are left out. One is "
                f"{unmatched.iloc[0]!r}.",
            ]
        # Stereoisomers and tautomers share a key; the best of them stands, as in a submission.
        self._scores = rows.groupby(["molecule_id", "key"]).score.max().to_dict()

    def score(self, query: Query, candidates: Candidates) -> list[float | None]:
        return [self._scores.get((self.id_of(query), key)) for key in candidates.keys]

    def prepare(self, questions: Questions, seed: int) -> None:
        if questions.has_pool:
            ByScores(self).prepare(questions, seed)
        if questions.has_pool and not questions.pool.has_plain_keys:
            return
        rows = self._rows(questions.view(seed))
        # A structure that a tool lists under several database entries takes one rank.
        texts = rows.candidate[~rows.candidate.map(is_inchikey).astype(bool)].unique().tolist()
        keys = plain_keys(texts, questions.resources)
        same = {text: key or text for text, key in zip(texts, keys, strict=True)}
        rows = rows.assign(same=rows.candidate.map(same).fillna(rows.candidate))
        # Ties come in a shuffle, because the file may list the truth first.
        rows["ticket"] = lottery(text_hashes(rows.molecule_id + " " + rows.same), seed, "ties")
        rows = rows.sort_values(["score", "ticket"], ascending=False)
        self._lists = dict(iter(rows.drop_duplicates(["molecule_id", "same"]).groupby("molecule_id")))

    def answer(self, questions: Questions, queries: Sequence[Query], compute: Compute) -> list[RankedList]:
        if not questions.has_pool:
            lists = [(q.molecule_id, self._lists.get(self.id_of(q), self.table[:0])) for q in queries]
            return [
                RankedList.from_guesses(questions, name, rows.candidate.tolist(), rows.score.tolist())
                for name, rows in lists
            ]
        rankings = []
        for query, ranking in zip(queries, ByScores(self).answer(questions, queries, compute), strict=True):
            if self.id_of(query) not in self._answered:
                ranking = ranking.unanswered()
            elif questions.pool.has_plain_keys:
                ranking = self._with_tautomers_apart(questions, query, ranking)
            rankings.append(ranking)
        return rankings

    def _with_tautomers_apart(self, questions: Questions, query: Query, ranking: RankedList) -> RankedList:
        """`score` goes by the metric's key, which gives all tautomers the best of their rows."""
        assert ranking.raw is not None
        rows = self._lists[self.id_of(query)]
        by_plain_key = dict(zip(rows.same, rows.score, strict=True))
        own = np.array([by_plain_key.get(key, -np.inf) for key in questions.keys[ranking.members]])
        metric_keys = pd.Series(questions.candidates.keys[ranking.members])
        is_told_apart = metric_keys.isin(metric_keys[np.isfinite(own)])
        return RankedList.from_scores(questions, query.molecule_id, np.where(is_told_apart, own, ranking.raw))

    def _rows(self, training: TrainingView) -> pd.DataFrame:
        asked = {name for molecule, swaps in training.swapped_ids.items() for name in (molecule, *swaps)}
        tables = [with_ids(table, asked, training.other_ids) for table in self._results]
        self.table = pd.concat(tables, ignore_index=True)
        if self._known is not None:
            self._known = with_ids(self._known, asked)
        rows = self.rows_for(training)
        self.warnings = [*self.warnings, *top_hits_only(rows, self.path)]
        self._answered = set(rows.molecule_id)
        return rows
