"""One molecule in detail: its spectra, the top structures, the peaks each explains, and its neighbour."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from casmi_mlflow.chem.fingerprints import fingerprints, tanimoto
from casmi_mlflow.chem.keys import is_same
from casmi_mlflow.data.queries import Unknowns
from casmi_mlflow.diagnostics.assessment import DiagnosticSettings
from casmi_mlflow.evaluation.value import Evaluation
from casmi_mlflow.runtime.messages import CasmiError
from casmi_mlflow.scorers.fragments import Fragments, pieces_of
from casmi_mlflow.scorers.framework.questions import QuerySet, Questions, TrainingSet
from casmi_mlflow.scorers.framework.values import Spectrum
from casmi_mlflow.scorers.search import SearchSettings

#: Fixed, so that two runs' pages show the same peaks whatever their scorers.
_CLEAVAGE = Fragments(tolerance=0.005, hydrogen_shifts=2, second_break=1, intensity_power=1)
_SEARCH = SearchSettings(similarity="entropy", tolerance=0.01, noise=0.01, max_peaks=48, merge=False)
#: Searching all of a large library would take a minute, so it is these many spectra closest in precursor,
#: and as many of the structures most like the truth.
_SEARCHED = 5000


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
    name: str = ""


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
    """Explain the deciding stratum's molecules that have most structures ranked above their truth."""
    molecules = evaluation.of(evaluation.protocol.deciding)
    missed = molecules[(molecules.miss != "") & (molecules.spectra > 0) & (molecules.key != "")]
    worst = missed.sort_values(["better", "tied"], ascending=False, kind="stable")[: settings.worst_misses]
    top = settings.top_candidates
    return [explain_molecule(evaluation, questions, name, top) for name in worst.molecule_id]


def find_molecule(molecules: pd.DataFrame, text: str) -> pd.Series:
    """Find a molecule's row by its id or its truth's key, or by the start of either."""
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
    molecule = find_molecule(evaluation.molecules, molecule_id)
    spectra = questions.queries()[questions.asked.masses.index.get_loc(molecule_id)].spectra
    if not spectra:
        raise CasmiError(f"Molecule {molecule_id} has no spectrum that can be used, so none can be shown.")
    shown = max(spectra, key=lambda spectrum: len(spectrum.mz))
    entries, names = _entries(evaluation, questions, molecule), questions.training.library.names()
    if molecule.tied and not (entries.key == molecule.key).any():  # a guess is stored without its key
        matching = [bool(text) and is_same(text, molecule.smiles) for text in entries.smiles]
        entries = entries.assign(key=entries.key.mask(matching, molecule.key))
    truth = entries[entries.key == molecule.key]
    if len(truth):
        listed = [_listed(shown, molecule.smiles, truth.iloc[0], is_truth=True)]
    else:
        rank, explains = molecule.better + 1 if molecule.tied else None, _explained(shown, molecule.smiles)
        listed = [Listed(molecule.smiles, rank, None, True, explains, molecule.tied)]
    rivals = entries[entries.key != molecule.key][:top]
    listed += [_listed(shown, row.smiles, row) for _, row in rivals.iterrows()]
    keys = [molecule.get("metric_key", molecule.key), *rivals.key]
    listed = [replace(one, name=names.get(key, "")) for one, key in zip(listed, keys, strict=True)]
    neighbour = _neighbour(questions.training, shown, molecule.smiles)
    return Explanation(molecule, spectra, shown, listed, neighbour)


def explain_guess(
    molecule: pd.Series, scores: pd.DataFrame, unknowns: Unknowns, training: TrainingSet, top: int
) -> Explanation:
    """Explain a row of a prediction's annotations, beside the first guess's own spectrum if it has one."""
    name = molecule.molecule_id
    assumed = unknowns.only([name]).assuming({name: molecule.adduct} if molecule.adduct_assumed else {})
    (query,) = QuerySet.of(assumed.spectra, assumed.peaks, assumed.masses).queries(0)
    # The prediction's list gives one ion of a molecule, so that is the one to draw.
    shown = max(query.spectra, key=lambda spectrum: (spectrum.adduct == molecule.adduct, len(spectrum.mz)))
    entries = scores[scores.molecule_id == name]
    alike = entries["rank"].astype(int).groupby([entries.adduct, entries.score], dropna=False)
    position = alike.transform("min")
    tied = alike.transform("size").mask(position == 1, int(molecule.tied) + 1)  # the list may end among them
    rows = entries.assign(position=position, tied=tied)[:top].iterrows()
    listed = [_listed(shown, row.smiles, row) for _, row in rows]
    library = training.library
    is_own = (library.structures.key == entries.key.iloc[0]).to_numpy()[library.spectra.structure]
    own = _neighbour(replace(training, permitted=np.flatnonzero(is_own)), shown, molecule.smiles)
    neighbour = own or _neighbour(training, shown, molecule.smiles)
    return Explanation(molecule, query.spectra, shown, listed, neighbour, has_truth=False)


def _entries(evaluation: Evaluation, questions: Questions, molecule: pd.Series) -> pd.DataFrame:
    """Return the first seed's list, best first."""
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


def _listed(spectrum: Spectrum, smiles: str, entry: pd.Series, is_truth: bool = False) -> Listed:
    explains = _explained(spectrum, smiles)
    return Listed(smiles, entry.position, float(entry.score), is_truth, explains, entry.tied)


def _explained(spectrum: Spectrum, smiles: str) -> np.ndarray:
    (credit,) = _CLEAVAGE.credit(spectrum, pieces_of([smiles]))
    return np.pad(credit > 0, (0, len(spectrum.mz) - len(credit)))


def _neighbour(training: TrainingSet, spectrum: Spectrum, truth: str) -> Neighbour | None:
    library, rows = training.library, training.rows
    rows = rows[(library.spectra.polarity.to_numpy()[rows] > 0) == spectrum.positive]
    if not len(rows) or not len(spectrum.mz):
        return None
    precursors, structure = (library.spectra[name].to_numpy() for name in ("precursor_mz", "structure"))
    likeness = tanimoto(fingerprints([truth]), library.fingerprints)[0]
    distances = np.abs(precursors[rows] - spectrum.precursor_mz), -likeness[structure[rows]]
    rows = np.unique([rows[np.argsort(distance, kind="stable")[:_SEARCHED]] for distance in distances])
    peaks = library.peaks(rows)
    known = _SEARCH.condense(peaks, precursors[rows], np.arange(len(rows) + 1))
    query = peaks.of([spectrum.mz], [spectrum.intensity])
    asked = _SEARCH.condense(query, np.array([spectrum.precursor_mz]), np.arange(2))
    similarities = _SEARCH.similarities(asked[0], known, np.arange(len(rows)))
    best = int(similarities.argmax())
    row = library.spectra.iloc[rows[best]]
    smiles = library.structures.smiles.iloc[row.structure]
    similarity, to_truth = float(similarities[best]), float(likeness[row.structure])
    return Neighbour(*peaks[best], row.precursor_mz, row.adduct, smiles, similarity, to_truth)
