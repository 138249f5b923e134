"""The share of a query's intensity that breaking one or two of a candidate's bonds explains."""

from functools import lru_cache
from typing import Annotated

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveFloat
from pydantic.dataclasses import dataclass

from casmi_mlflow.chem.adducts import ELECTRON, parse_adduct
from casmi_mlflow.chem.cleavage import HYDROGEN, fragments
from casmi_mlflow.scorers.framework.contract import Candidates, Query, Scorer, Spectrum

_KEEP_METAL = ("[M+Na]+", "[M+K]+")


@dataclass
class Fragments(Scorer):
    """A peak counts in full if one break explains it, and by ``second_break`` if it takes two."""

    tolerance: PositiveFloat
    hydrogen_shifts: Annotated[int, Field(ge=0, le=4)]
    second_break: Annotated[float, Field(ge=0, le=1)]
    intensity_power: NonNegativeFloat
    deterministic = parallel = True

    def score(self, query: Query, candidates: Candidates) -> np.ndarray:
        scores = np.zeros(len(candidates))
        for spectrum in query.spectra:
            below = spectrum.mz < spectrum.precursor_mz - 1
            weight = spectrum.intensity[below] ** self.intensity_power
            neutral = spectrum.mz[below, None] - self._carriers(spectrum)
            low, high = neutral - self.tolerance, neutral + self.tolerance
            for i, smiles in enumerate(candidates.smiles if len(weight) else ()):
                one, two = ((m.searchsorted(high) > m.searchsorted(low)).any(axis=1) for m in _masses(smiles))
                scores[i] += np.maximum(one, self.second_break * two) @ weight / weight.sum()
        return scores / len(query.spectra)

    def _carriers(self, spectrum: Spectrum) -> np.ndarray:
        """What may be added to a neutral piece to make the ion."""
        charges = [(HYDROGEN - ELECTRON) * (1 if spectrum.positive else -1)]
        if spectrum.adduct in _KEEP_METAL and (adduct := parse_adduct(spectrum.adduct)):
            charges.append(adduct.shift)
        return np.add.outer(
            charges, HYDROGEN * np.arange(-self.hydrogen_shifts, self.hydrogen_shifts + 1)
        ).ravel()


@lru_cache(maxsize=50_000)
def _masses(smiles: str) -> tuple[np.ndarray, np.ndarray]:
    mass, breaks, _ = fragments(smiles)
    return np.unique(mass[breaks == 1].round(6)), np.unique(mass[breaks == 2].round(6))
