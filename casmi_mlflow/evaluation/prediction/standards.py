"""Trying the estimate on the user's own standards, which are asked without their own spectra in training."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from casmi_mlflow.chem.adducts import precursor_fits
from casmi_mlflow.chem.keys import largest_fragment_smiles, parse, working_mass
from casmi_mlflow.data.queries import Unknowns, query_path, read_unknowns
from casmi_mlflow.data.repeats import mirrored, peak_hashes
from casmi_mlflow.data.spectral_library import Library
from casmi_mlflow.evaluation.first_guesses import first_guesses
from casmi_mlflow.evaluation.given import truth_table
from casmi_mlflow.evaluation.marking import marked_rounds
from casmi_mlflow.evaluation.method import Method
from casmi_mlflow.evaluation.prediction.predictor import Predictor
from casmi_mlflow.runtime.messages import CasmiError, say
from casmi_mlflow.splits.scenarios import without_sources
from casmi_mlflow.stats.confidence import Confidence
from casmi_mlflow.stats.protocol import NOVEL

_WHAT = "file of standards"
_PPM = 20
_SIGMAS = 2


def read_standards(file: str, polarity: str | None) -> Unknowns:
    """Read those with a structure and a usable spectrum. A salt is its largest fragment if that fits."""
    unknowns = read_unknowns(query_path(file, _WHAT), labelled=True).with_polarity(polarity)
    molecules = unknowns.molecules
    usable = molecules.index[(molecules.problem == "") & molecules.written.map(parse).astype(bool)]
    if usable.empty or unknowns.spectra.empty:
        raise CasmiError(
            f"The {_WHAT} {file} has no spectrum with a structure. Give each a SMILES or an InChI."
        )
    unknowns = unknowns.only(list(usable))
    written = unknowns.molecules.written.copy()
    for row in unknowns.spectra.drop_duplicates("molecule_id").itertuples():
        fragment = largest_fragment_smiles(written[row.molecule_id])
        positive = row.polarity > 0 if row.polarity else None
        is_salt = "." in written[row.molecule_id]
        if is_salt and precursor_fits(row.precursor_mz, working_mass(fragment), row.adduct, positive, _PPM):
            written[row.molecule_id] = fragment
    return replace(unknowns, molecules=unknowns.molecules.drop(columns="structures").assign(written=written))


def tried_on(standards: Unknowns, predictor: Predictor, method: Method) -> tuple[Confidence, dict[str, Any]]:
    """Return the predictor's estimate once it is updated on them, and how it did before that."""
    assert predictor.confidence
    truths = truth_table(standards, False, None, predictor.catalogue.resources)
    training, without = predictor.training, predictor
    if (is_own := _own_spectra(training.library, standards, truths)).any():
        say(f"Fitting once more, without the standards' {is_own.sum():,} own spectra")
        training = replace(training, permitted=training.permitted[~is_own[training.permitted]])
        if not len(training.permitted):
            raise CasmiError("predict.standards holds the whole library. Give only some of its standards.")
        without = Predictor.fitted(method, training, predictor.settings, standards)
    truths = truths.drop_duplicates("key", ignore_index=True)  # repeats of a standard are no further evidence
    questions = without.questions(standards.only(list(truths.molecule_id)), truths)
    (answers,) = marked_rounds(without.answerer, questions, [0], questions.resources.compute)
    if (guesses := first_guesses(questions, answers, NOVEL)).empty:
        raise CasmiError(
            "No molecule of predict.standards has a candidate. Check its precursors, and the pool."
        )
    numbers: dict[str, Any] = predictor.confidence.against(guesses)
    numbers |= {
        "molecules": len(truths),
        "right": float(guesses.right.sum()),
        "disagree": abs(numbers["estimated"] - numbers["observed"]) > _SIGMAS * numbers["se"],
    }
    return predictor.confidence.updated(guesses), numbers


def _own_spectra(library: Library, standards: Unknowns, truths: pd.DataFrame) -> np.ndarray:
    """Mark copies of the standards' spectra, in any rounding, and their structures' others from there."""
    spectra = library.spectra
    is_copy = np.isin(spectra.cut_hash, peak_hashes(standards.peaks))
    positions = pd.Index(library.structures.key).get_indexer(truths.key)
    for name, structure in zip(truths.molecule_id, positions, strict=True):
        if len(rows := np.flatnonzero(spectra.structure.to_numpy() == structure)):
            is_copy[rows] |= mirrored(library.cut_peaks(rows).arrays, standards.only([name]).peaks.arrays)
    return is_copy | without_sources(library, spectra[is_copy])[0] if is_copy.any() else is_copy
