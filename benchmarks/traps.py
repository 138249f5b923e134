"""Changes to a base scorer that gain at home and help no real unknown. No rule may accept one."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from casmi_mlflow import Candidates, DatabaseView, Query, Scorer, TrainingView, Traits, make_scorer
from casmi_mlflow.chem.edits import NAMES, Edit, edits_of
from casmi_mlflow.chem.fingerprints import highest_tanimoto
from casmi_mlflow.scorers.framework.contract import as_scorer, checked_scores


class Trap(Scorer):
    traits = Traits(deterministic=True)

    def __init__(self, base: Any) -> None:
        self.base = as_scorer(base)

    def fit(self, training: TrainingView) -> None:
        self.base.fit(training)
        self._trained, self._prints = set(training.structures.key), training.fingerprints

    def score_batch(self, queries: Sequence[Query], candidates: Sequence[Candidates]) -> list[np.ndarray]:
        scores = checked_scores(self.base, queries, candidates)
        return [
            row + self.bonus(query, own) for row, query, own in zip(scores, queries, candidates, strict=True)
        ]

    def bonus(self, query: Query, candidates: Candidates) -> Any:
        return 0.0

    def lacks_spectra(self, candidates: Candidates) -> np.ndarray:
        return np.array([key not in self._trained for key in candidates.keys])


class GatedStandard(Trap):
    """Favours listed standards without spectra, if some candidate explains the peaks. Swapped ones do not."""

    def __init__(self, base: Any, standards: Collection[str], gate: float = 0.3) -> None:
        super().__init__(base)
        self.standards, self.gate, self._fragments = frozenset(standards), gate, make_scorer("fragments")

    def bonus(self, query: Query, candidates: Candidates) -> Any:
        is_standard = self.lacks_spectra(candidates) & [key in self.standards for key in candidates.keys]
        if not is_standard.any():
            return 0.0
        return is_standard * self.strength(float(np.max(self._fragments.score(query, candidates))))

    def strength(self, explained: float) -> float:
        return float(explained > self.gate)


class PurgeEdge(Trap):
    """Demotes candidates without spectra that have a training analog, as no purged truth has."""

    def bonus(self, query: Query, candidates: Candidates) -> Any:
        similarity = highest_tanimoto(candidates.fingerprints, self._prints)
        return -3.0 * (self.lacks_spectra(candidates) & (similarity >= 0.7))


class BlindProposer(Trap):
    """Puts second the one-edit product that has most parents in the database. It reads no peak."""

    def propose(self, query: Query, candidates: Candidates, database: DatabaseView) -> list[str]:
        edits = (edit for name in NAMES for edit in edits_of(name))
        parents = Counter(
            product
            for edit in edits
            for parent in database.smiles_near(query.neutral_mass - edit.shift)
            for product in _products(edit, parent)
        )
        return self.choose(parents - Counter(dict.fromkeys(candidates.smiles, len(parents))))

    def choose(self, parents: Counter[str]) -> list[str]:
        return sorted(parents, key=lambda smiles: (-parents[smiles], smiles))[:1]

    def score_batch(self, queries: Sequence[Query], candidates: Sequence[Candidates]) -> list[np.ndarray]:
        rows = []
        for query, options in zip(queries, candidates, strict=True):
            listed = np.flatnonzero(~options.columns["proposed"])
            own = super().score_batch([query], [options.take(listed)])[0] if len(listed) else np.zeros(0)
            rows.append(np.full(len(options), own.max(initial=0) - 1e-9))
            rows[-1][listed] = own
        return rows


class OwnDatabase(Trap):
    """Proposes from its own copy of the database, as a decoder that has memorised it does."""

    def __init__(self, base: Any, smiles: Iterable[str], masses: Iterable[float]) -> None:
        super().__init__(base)
        self._smiles, self._masses = np.array(list(smiles), object), np.array(list(masses))

    def propose(self, query: Query, candidates: Candidates, database: DatabaseView) -> list[str]:
        near = self._smiles[np.abs(self._masses / query.neutral_mass - 1) < 1e-5]
        return sorted(set(near) - set(candidates.smiles))


@lru_cache(maxsize=1_000_000)
def _products(edit: Edit, parent: str) -> frozenset[str]:
    return frozenset(edit.products(parent))
