"""The share of a query's intensity that breaking one or two of a candidate's bonds explains."""

from collections.abc import Sequence
from typing import Annotated, Any

import numpy as np
from numba import njit
from pydantic import Field, NonNegativeFloat, PositiveFloat
from pydantic.dataclasses import dataclass

from casmi_mlflow.chem.adducts import ELECTRON, parse_adduct
from casmi_mlflow.chem.cleavage import HYDROGEN, piece_masses
from casmi_mlflow.scorers.framework.contract import Scorer, Traits
from casmi_mlflow.scorers.framework.values import Candidates, Query, Spectrum

_KEEP_METAL = ("[M+Na]+", "[M+K]+")
#: The pieces of several structures end to end, and where each list begins: one break, then two, for each.
Pieces = tuple[np.ndarray, np.ndarray]


@dataclass
class Fragments(Scorer):
    """A peak counts in full if one break explains it, and by ``second_break`` if it takes two."""

    tolerance: PositiveFloat
    hydrogen_shifts: Annotated[int, Field(ge=0, le=4)]
    second_break: Annotated[float, Field(ge=0, le=1)]
    intensity_power: NonNegativeFloat

    traits = Traits(deterministic=True, parallel=True)

    def score(self, query: Query, candidates: Candidates) -> np.ndarray:
        return self.of_smiles(query, candidates.smiles)

    def of_smiles(self, query: Query, smiles: Sequence[str] | np.ndarray) -> np.ndarray:
        scores, pieces = np.zeros(len(smiles)), pieces_of(smiles)
        for spectrum in query.spectra:
            weight = spectrum.intensity[spectrum.mz < spectrum.precursor_mz - 1] ** self.intensity_power
            if len(weight):
                # Row by row, so that a sum does not depend on the candidate's place in the list.
                scores += np.vecdot(self.credit(spectrum, pieces), weight) / weight.sum()
        return scores / len(query.spectra)

    def credit(self, spectrum: Spectrum, pieces: Pieces) -> np.ndarray:
        """Return what each structure (rows) earns for each peak below the precursor (columns)."""
        carriers = self._carriers(spectrum)
        neutral = (spectrum.mz[spectrum.mz < spectrum.precursor_mz - 1, None] - carriers).ravel()
        order = np.argsort(neutral)
        windows = neutral[order] - self.tolerance, neutral[order] + self.tolerance
        peak, peaks = order // len(carriers), len(neutral) // len(carriers)
        return _credit(pieces, windows, peak, peaks, self.second_break)

    def _carriers(self, spectrum: Spectrum) -> np.ndarray:
        """Return what may be added to a neutral piece to make the ion."""
        charges = [(HYDROGEN - ELECTRON) * (1 if spectrum.positive else -1)]
        if spectrum.adduct in _KEEP_METAL and (adduct := parse_adduct(spectrum.adduct)):
            charges.append(adduct.shift)
        shifts = HYDROGEN * np.arange(-self.hydrogen_shifts, self.hydrogen_shifts + 1)
        return np.add.outer(charges, shifts).ravel()


def pieces_of(smiles: Sequence[str] | np.ndarray) -> Pieces:
    lists = [masses for text in smiles for masses in piece_masses(text)]
    return np.concatenate([[], *lists]), np.cumsum([0, *map(len, lists)])


@njit(cache=True, nogil=True)
def _credit(pieces: Pieces, windows: Any, peak: np.ndarray, peaks: int, second_break: float) -> np.ndarray:
    """The ``windows`` are their lower and their upper ends, ascending. ``peak`` says whose each one is."""
    (masses, starts), (low, high) = pieces, windows
    credit = np.zeros((len(starts) // 2, peaks))
    for number in range(len(starts) - 1):
        row, worth = credit[number // 2], second_break if number % 2 else 1.0
        piece, window = starts[number], 0
        while piece < starts[number + 1] and window < len(low):
            if masses[piece] < low[window]:
                piece += 1
            else:
                if masses[piece] < high[window]:
                    row[peak[window]] = max(row[peak[window]], worth)
                window += 1
    return credit
