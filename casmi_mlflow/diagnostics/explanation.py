"""One molecule in detail: its spectra, the top structures, the peaks each explains, and its neighbour."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from casmi_mlflow.chem.fingerprints import fingerprints, tanimoto
from casmi_mlflow.chem.key_cache import is_same
from casmi_mlflow.data.queries import Unknowns
from casmi_mlflow.diagnostics.assessment import DiagnosticSettings
from casmi_mlflow.evaluation.value import Evaluation
from casmi_mlflow.runtime.errors import CasmiError
from casmi_mlflow.scorers.fragments import Fragments, pieces_of
from casmi_mlflow.scorers.framework.questions import QuerySet, Questions, TrainingSet
from casmi_mlflow.scorers.framework.values import Spectrum
from casmi_mlflow.scorers.search import SearchSettings, pair_similarities

#: Fixed, so that two runs' pages show the same peaks whatever their scorers.
_CLEAVAGE = Fragments(tolerance=0.005, hydrogen_shifts=2, second_break=1, intensity_power=1)
_SEARCH = SearchSettings(similarity="entropy", tolerance=0.01, noise=0.01, max_peaks=48, merge=False)
#: Searching all of a large library would take a minute, so it is these many spectra closest in precursor,
#: and as many of the structures most like the truth.
SEARCHED = 5000


@dataclass(frozen=True)
class Listed:
    """An entry of a ranked list. ``explains`` marks the peaks of the shown spectrum."""

    smiles: str
    rank: int | None
    score: float | None
    is_truth: bool
    explains: np.ndarray
    #: How many have its score, itself included. They share the ranks from ``rank`` on.
    tied: int = 1


@dataclass(frozen=True)
class Neighbour:
    mz: np.ndarray
    intensity: np.ndarray
    precursor_mz: float
    adduct: str
    smiles: str
    similarity: float
    tanimoto: float


@dataclass(frozen=True)
class Explanation:
    """``molecule`` is its row of the evaluation. ``shown`` is the one of its ``spectra`` with most peaks."""

    molecule: pd.Series
    spectra: tuple[Spectrum, ...]
    shown: Spectrum
    structures: list[Listed]
    neighbour: Neighbour | None
    #: False in a prediction, where ``molecule`` is a row of the annotations.
    has_truth: bool = True


def explain_worst(
    evaluation: Evaluation, questions: Questions, settings: DiagnosticSettings
) -> list[Explanation]:
    """The deciding stratum's molecules that have most structures ranked above their truth."""
    molecules = evaluation.of(evaluation.protocol.deciding)
    missed = molecules[(molecules.miss != "") & (molecules.spectra > 0) & (molecules.key != "")]
    worst = missed.sort_values(["better", "tied"], ascending=False, kind="stable")[: settings.worst_misses]
    return [
        explain_molecule(evaluation, questions, name, settings.top_candidates) for name in worst.molecule_id
    ]


def find_molecule(evaluation: Evaluation, text: str) -> pd.Series:
    """By its id, or the truth's key, or the start of either."""
    return find_by_id(evaluation.molecules, text)


def find_by_id(molecules: pd.DataFrame, text: str) -> pd.Series:
    keys = molecules.get("key", molecules.molecule_id.str[:0])
    for matching in (
        molecules[molecules.molecule_id == text],
        molecules[molecules.molecule_id.str.startswith(text) | keys.str.startswith(text[:14])],
    ):
        if len(matching) == 1:
            return matching.iloc[0]
    problem = f"{len(matching)} molecules fit" if len(matching) else "No molecule has the id or key"
    example = (matching if len(matching) else molecules).molecule_id.iloc[0]
    raise CasmiError(f"{problem} {text!r}. Give an id from the report's list, such as {example}.")


def explain_molecule(evaluation: Evaluation, questions: Questions, molecule_id: str, top: int) -> Explanation:
    molecule = find_molecule(evaluation, molecule_id)
    spectra = questions.queries()[questions.asked.masses.index.get_loc(molecule_id)].spectra
    if not spectra:
        raise CasmiError(
            f"Molecule {molecule_id} has no spectrum that can be used, so there is none to show."
        )
    shown = max(spectra, key=lambda spectrum: len(spectrum.mz))
    entries = _entries(evaluation, questions, molecule)
    if molecule.tied and not (entries.key == molecule.key).any():  # a guess is stored without its key
        matching = [bool(text) and is_same(text, molecule.smiles) for text in entries.smiles]
        entries = entries.assign(key=entries.key.mask(matching, molecule.key))
    truth = entries[entries.key == molecule.key]
    listed = [
        _listed(shown, molecule.smiles, truth.iloc[0] if len(truth) else None, True, molecule),
        *(
            _listed(shown, row.smiles, row, False, molecule)
            for _, row in entries[entries.key != molecule.key][:top].iterrows()
        ),
    ]
    return Explanation(
        molecule, spectra, shown, listed, _neighbour(questions.training, shown, molecule.smiles)
    )


def explain_guess(
    molecule: pd.Series, scores: pd.DataFrame, unknowns: Unknowns, training: TrainingSet, top: int
) -> Explanation:
    """A row of a prediction's annotations. The neighbour is the first guess's own spectrum, if it has one."""
    name = molecule.molecule_id
    assumed = unknowns.only([name]).assuming({name: molecule.adduct} if molecule.adduct_assumed else {})
    (query,) = QuerySet.of(assumed.spectra, assumed.peaks, assumed.masses).queries(0)
    shown, entries = (
        max(query.spectra, key=lambda spectrum: len(spectrum.mz)),
        scores[scores.molecule_id == name],
    )
    rows = entries.assign(position=entries["rank"].astype(int))[:top].iterrows()
    listed = [_listed(shown, row.smiles, row, False, molecule) for _, row in rows]
    library = training.library
    is_own = (library.structures.key == entries.key.iloc[0]).to_numpy()[library.spectra.structure]
    own = _neighbour(replace(training, permitted=np.flatnonzero(is_own)), shown, molecule.smiles)
    neighbour = own or _neighbour(training, shown, molecule.smiles)
    return Explanation(molecule, query.spectra, shown, listed, neighbour, has_truth=False)


def _entries(evaluation: Evaluation, questions: Questions, molecule: pd.Series) -> pd.DataFrame:
    """The first seed's list, best first."""
    scores = evaluation.scores
    entries = scores[(scores.molecule_id == molecule.molecule_id) & (scores.seed == evaluation.info.seeds[0])]
    if "smiles" not in entries:  # the first release stored keys alone
        members = questions.pool.structures.iloc[questions.pool.members[molecule.molecule_id]]
        entries = entries.merge(members[["key", "smiles"]], on="key")
    entries = entries[np.isfinite(entries.score)].sort_values("score", ascending=False, kind="stable")
    return entries.assign(
        position=entries.score.rank(method="min", ascending=False).astype(int),
        tied=entries.groupby("score").score.transform("size"),
    )


def _listed(
    spectrum: Spectrum, smiles: str, entry: pd.Series | None, is_truth: bool, molecule: pd.Series
) -> Listed:
    explains = np.zeros(len(spectrum.mz), bool)
    (credit,) = _CLEAVAGE.credit(spectrum, pieces_of([smiles]))
    explains[: len(credit)] = credit > 0
    if entry is None:
        return Listed(
            smiles, molecule.better + 1 if molecule.tied else None, None, is_truth, explains, molecule.tied
        )
    return Listed(smiles, entry.position, float(entry.score), is_truth, explains, entry.get("tied", 1))


def _neighbour(training: TrainingSet, spectrum: Spectrum, truth: str) -> Neighbour | None:
    library, rows = training.library, training.rows
    rows = rows[(library.spectra.polarity.to_numpy()[rows] > 0) == spectrum.positive]
    if not len(rows) or not len(spectrum.mz):
        return None
    precursors, structure = (library.spectra[name].to_numpy() for name in ("precursor_mz", "structure"))
    likeness = tanimoto(fingerprints([truth]), library.fingerprints)[0]
    distances = np.abs(precursors[rows] - spectrum.precursor_mz), -likeness[structure[rows]]
    rows = np.unique([rows[np.argsort(distance, kind="stable")[:SEARCHED]] for distance in distances])
    peaks = library.peaks(rows)
    known = _SEARCH.condense(peaks, precursors[rows], np.arange(len(rows) + 1))
    asked = _SEARCH.condense(
        peaks.of([spectrum.mz], [spectrum.intensity]), np.array([spectrum.precursor_mz]), np.arange(2)
    )
    similarities = pair_similarities(
        *asked[0], known.mz, known.intensity, known.offsets, np.arange(len(rows)), _SEARCH.tolerance, True
    )
    best = int(similarities.argmax())
    row = library.spectra.iloc[rows[best]]
    smiles = library.structures.smiles.iloc[row.structure]
    return Neighbour(
        *peaks[best],
        row.precursor_mz,
        row.adduct,
        smiles,
        float(similarities[best]),
        float(likeness[row.structure]),
    )
