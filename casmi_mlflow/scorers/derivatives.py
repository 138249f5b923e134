"""Proposes structures that are one biosynthetic step from a database's, and lets a base scorer rank them."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from pydantic import NonNegativeFloat, PositiveInt, validate_call
from rdkit.Chem import rdMolDescriptors

from casmi_mlflow.chem.descriptors import PRIORS, RECORD, record_of
from casmi_mlflow.chem.edits import NAMES, Edit, edits_of
from casmi_mlflow.chem.keys import flattened, parse
from casmi_mlflow.scorers.framework.contract import Composite, checked_scores
from casmi_mlflow.scorers.framework.values import PROPOSED, Candidates, DatabaseView, Query


class Derivatives(Composite):
    """Only the ``keep`` best products of the best ``parents`` are ever keyed.

    A proposal ranks ``penalty`` standard deviations of the list's scores below a candidate that scores alike.
    """

    @validate_call
    def __init__(
        self, base: Any, edits: list[str], parents: PositiveInt, keep: PositiveInt, penalty: NonNegativeFloat
    ) -> None:
        if unknown := set(edits) - set(NAMES):
            raise ValueError(f"there is no edit {min(unknown)}. They are: {', '.join(NAMES)}")
        super().__init__([base])
        (self.base,) = self.parts
        if self.traits.queries_per_batch is None:
            raise ValueError("its base is asked twice for each query, so it cannot be a command")
        self.edits, self.parents, self.keep, self.penalty = edits, parents, keep, penalty

    def propose(self, query: Query, candidates: Candidates, database: DatabaseView) -> list[str]:
        steps = {
            parent: edit
            for name in self.edits
            for edit in edits_of(name)
            for parent in database.smiles_near(query.neutral_mass - edit.shift)
        }
        parents = self._best(query, list(steps), self.parents, candidates)
        products = {product for parent in parents for product in _products(steps[parent], parent)}
        return self._best(query, sorted(products - set(candidates.smiles)), self.keep, candidates)

    def score_batch(self, queries: Sequence[Query], candidates: Sequence[Candidates]) -> list[np.ndarray]:
        scaled = zip(super().score_batch(queries, candidates), candidates, strict=True)
        return [row - self.penalty * options.columns.get(PROPOSED, 0) for row, options in scaled]

    def combine(self, scores: np.ndarray) -> np.ndarray:
        scored = np.sort(scores[0][np.isfinite(scores[0])])
        return scores[0] / scored.std() if len(scored) and scored[0] < scored[-1] else scores[0]

    def _best(self, query: Query, smiles: list[str], count: int, listed: Candidates) -> list[str]:
        if not smiles:
            return []
        (scores,) = checked_scores(self.parts[0], [query], [_drafts(smiles, listed.columns)])
        return [smiles[i] for i in np.argsort(-scores, kind="stable")[:count]]


@lru_cache(maxsize=20_000)
def _products(edit: Edit, parent: str) -> frozenset[str]:
    return frozenset(filter(None, map(flattened, set(edit.products(parent)))))


def _drafts(smiles: list[str], priors: Iterable[str] = ()) -> Candidates:
    """Return candidates without keys, which are what takes the time. They tie in the user's ``priors``."""
    formulas, masses, records = zip(*map(_described, smiles), strict=True)
    described = np.frombuffer(b"".join(records), RECORD)
    columns: dict[str, np.ndarray] = dict.fromkeys(priors, np.zeros(len(smiles)))
    columns |= {name: described[name] for name in PRIORS} | {PROPOSED: np.ones(len(smiles), bool)}
    keys, texts = np.full(len(smiles), "", object), np.array(smiles, object)
    prints = described["fingerprint"].copy()
    return Candidates(keys, texts, np.array(formulas, object), np.array(masses), prints, columns)


@lru_cache(maxsize=200_000)
def _described(smiles: str) -> tuple[str, float, bytes]:
    mol = parse(smiles)
    return rdMolDescriptors.CalcMolFormula(mol), rdMolDescriptors.CalcExactMolWt(mol), record_of(mol)
