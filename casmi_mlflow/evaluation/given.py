"""Questions from a file of spectra, with any truths that it has, under the likeliest adducts."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from casmi_mlflow.chem.adducts import parse_adduct
from casmi_mlflow.chem.key_cache import identify_all, plain_keys
from casmi_mlflow.data.database import Database
from casmi_mlflow.data.queries import Reading, Unknowns
from casmi_mlflow.data.repeats import peak_hashes
from casmi_mlflow.data.spectra import ABOVE_PRECURSOR, Peaks
from casmi_mlflow.evaluation.first_guesses import LibraryMatches
from casmi_mlflow.runtime.cache import Resources
from casmi_mlflow.runtime.messages import CasmiError
from casmi_mlflow.scorers.fragments import Fragments
from casmi_mlflow.scorers.framework.questions import QuerySet, Questions, TrainingSet
from casmi_mlflow.scorers.framework.values import Query
from casmi_mlflow.splits.catalogue import Catalogue
from casmi_mlflow.splits.pool import Pool, sharing_structures
from casmi_mlflow.splits.split import Draws, donors
from casmi_mlflow.stats.cells import TERCILES, UNCLASSIFIED
from casmi_mlflow.stats.ranks import SLOTS

#: Spectra of each adduct among the competition's natural-product examples.
_SHARES = {
    "[M+H]+": 569, "[M-H]-": 276, "[M+CH2O2-H]-": 105, "[M+NH4]+": 98, "[M+Na]+": 80, "[M-H2O+H]+": 24,
    "[M+K]+": 16,
}  # fmt: skip
_RARE = 8
#: What each piece of evidence adds to the log of the share. scripts/fit_adduct_weights.py gives them.
WEIGHTS = {
    "explained": 7.0,
    "log_structures": 0.5,
    "library": 4.4,
    "sheds": 2.6,
    "metal": -0.4,
    "metal_survives": 1.9,
}
_METALS = ("[M+Na]+", "[M+K]+")
_SHEDDING = {"[M+NH4]+": "[M+H]+", "[M+CH2O2-H]-": "[M-H]-", "[M+C2H4O2-H]-": "[M-H]-", "[M+Cl]-": "[M-H]-"}
_FRAGMENTS = Fragments(tolerance=0.005, hydrogen_shifts=2, second_break=0.5, intensity_power=0.5)
_SAME_PEAK = 0.01  # Da
TEST = "test"
#: By molecule, the ways to take its precursors.
Readings = Mapping[str, list[Reading]]


def questions_about(
    name: str,
    unknowns: Unknowns,
    training: TrainingSet,
    catalogue: Catalogue,
    adducts: Sequence[str],
    candidates: Callable[[pd.Series], Pool],
    truths: pd.DataFrame | None = None,
    draws: Draws | None = None,
    slots: int = SLOTS,
    matches: LibraryMatches | None = None,
) -> Questions:
    """``candidates`` gives the pool for the molecules' masses. With ``truths`` and ``draws`` there are swaps.

    A molecule that states no adduct is asked under each of ``adducts``, likeliest first, until its
    candidates would fill the ``slots``. So is one whose spectra disagree about its mass, under each mass.
    """
    options = unknowns.readings(adducts)
    if slots and any(len(own) > 1 for own in options.values()):
        options = by_evidence(options, unknowns, catalogue, matches or LibraryMatches(training))
    ids, turn = unknowns.molecules.index, 0
    waiting, found = list(ids), pd.Series(0, ids)
    assumed: dict[str, str] = {}
    asked, pools = [], []
    while waiting:
        own = {name: options[name][turn] for name in waiting if options[name]}
        assumed |= {name: reading.adduct for name, reading in own.items() if reading.adduct}
        masses = pd.Series({name: reading.mass for name, reading in own.items()}, dtype=float).reindex(ids)
        asked.append(replace(_with_swaps(unknowns.assuming(assumed), truths, draws), masses=masses))
        pools.append(candidates(masses))
        found += pd.Series({molecule: len(rows) for molecule, rows in pools[-1].members.items()})
        turn += 1
        waiting = [one for one in waiting if found[one] < slots and turn < len(options[one])]
    first, *others = zip(asked, sharing_structures(pools), strict=True)
    return Questions(name, *first, training, catalogue, truths, others, unknowns.other_ids)


def truth_table(
    unknowns: Unknowns, by_plain_key: bool, database: Database | None, resources: Resources
) -> pd.DataFrame:
    molecules = unknowns.molecules
    _require_one_structure_each(molecules, resources)
    table = identify_all(molecules.written, resources).loc[molecules.written].reset_index(drop=True)
    if (table.key == "").all():
        raise CasmiError(
            "The test file has no structure that can be read. Without truths, use `casmi predict`."
        )
    labels = pd.DataFrame({"pathway": "", "superclass": ""}, index=table.key)
    if database:
        labels = database.lookup(table[table.key != ""].drop_duplicates("key")).reindex(table.key).fillna("")
    edges = table.mass[table.key != ""].quantile([1 / 3, 2 / 3]).to_numpy()
    return table[["smiles", "mass", "formula"]].assign(
        stratum=TEST,
        molecule_id=molecules.index,
        written=molecules.written.to_numpy(),
        metric_key=table.key,
        key=plain_keys(molecules.written.tolist(), resources) if by_plain_key else table.key,
        problem=table.problem.where(table.key == "", molecules.problem.to_numpy()),
        spectra=unknowns.spectra.molecule_id.value_counts().reindex(molecules.index, fill_value=0).to_numpy(),
        query_mass=unknowns.masses.to_numpy(),
        pathway=labels.pathway.to_numpy(),
        superclass=labels.superclass.replace("", UNCLASSIFIED).to_numpy(),
        tercile=np.array(TERCILES)[np.searchsorted(edges, table.mass)],
        fold=-1,
    )


def _require_one_structure_each(molecules: pd.DataFrame, resources: Resources) -> None:
    for name, spellings in molecules.get("structures", {}).items():
        texts = set(filter(None, spellings))
        if len(texts) > 1 and identify_all(texts, resources).key.nunique() > 1:
            raise CasmiError(
                f"The test file has several structures under the id {name}. Give each its own, or add "
                "benchmark.unit=spectrum."
            )


def _with_swaps(unknowns: Unknowns, truths: pd.DataFrame | None, draws: Draws | None) -> QuerySet:
    """Return the queries, and for each swap the peaks of another formula's."""
    spectra, peaks, swaps = unknowns.spectra, unknowns.peaks, draws.swaps if draws else 0
    lent = np.zeros((0, swaps), int)
    if truths is not None and draws and len(spectra):
        molecule = pd.Index(truths.molecule_id).get_indexer(spectra.molecule_id)
        lowest_mz = peaks.mz[peaks.offsets[:-1]]
        table = spectra.assign(structure=molecule, hash=peak_hashes(peaks), lowest_mz=lowest_mz)
        lent = donors(table, truths.formula.to_numpy()[molecule], swaps, draws.seed)
    return QuerySet(unknowns.masses, partial(_swapped, spectra, peaks, lent), swaps)


def _swapped(spectra: pd.DataFrame, peaks: Peaks, lent: np.ndarray, swap: int) -> tuple[pd.DataFrame, Peaks]:
    if not swap or spectra.empty:
        return spectra, peaks
    source = lent[:, swap - 1]
    limits = np.where(source < 0, 0, spectra.precursor_mz * spectra.charge + ABOVE_PRECURSOR)
    return spectra, peaks.take(np.maximum(source, 0)).below(limits)


def by_evidence(
    options: Readings, unknowns: Unknowns, catalogue: Catalogue, matches: LibraryMatches | None
) -> dict[str, list[Reading]]:
    """Sort each molecule's readings, likeliest first. One under which the pool has no structure comes last.

    No structure is keyed for this, and the method plays no part, so all methods are asked the same lists.
    """
    undecided = {name: own for name, own in options.items() if len(own) > 1}
    found = evidence(undecided, unknowns, catalogue, matches)

    def log_odds(name: str, reading: Reading) -> float:
        if (own := found.get((name, reading))) is None:
            return -math.inf
        weighed = sum(WEIGHTS[kind] * value for kind, value in own.items())
        return math.log(usual_share(reading.adduct)) + weighed

    return {name: sorted(own, key=partial(log_odds, name), reverse=True) for name, own in options.items()}


def usual_share(adduct: str | None) -> float:
    return _SHARES.get(adduct or "", _RARE)


def evidence(
    options: Readings, unknowns: Unknowns, catalogue: Catalogue, matches: LibraryMatches | None
) -> dict[tuple[str, Reading], dict[str, float]]:
    cases = []
    for turn in range(max(map(len, options.values()), default=0)):
        readings = {name: own[turn] for name, own in options.items() if turn < len(own)}
        adducts = {name: one.adduct for name, one in readings.items() if one.adduct}
        read = unknowns.only(list(readings)).assuming(adducts)
        masses = pd.Series({name: one.mass for name, one in readings.items()})
        for query in QuerySet.of(read.spectra, read.peaks, masses).queries(0):
            if smiles := catalogue.smiles_near(query.neutral_mass, catalogue.settings.ppm, None):
                cases.append((readings[query.molecule_id], query, smiles))
    rows, found = catalogue.resources.compute.each(_of_peaks, cases, "Choosing adducts", chunk=50), {}
    for (reading, query, _), row in zip(cases, rows, strict=True):
        row["library"] = _best_match(query, catalogue, matches) if matches else 0
        found[query.molecule_id, reading] = row
    return found


def _best_match(query: Query, catalogue: Catalogue, matches: LibraryMatches) -> float:
    keys = matches.keys_between(*map(float, catalogue.settings.window(np.array(query.neutral_mass))))
    return max((matches.best(query, key).similarity for key in keys), default=0)


def _of_peaks(case: tuple[Reading, Query, list[str]]) -> dict[str, float]:
    _, query, smiles = case
    first = query.spectra[0]
    bare, is_metal = parse_adduct(_SHEDDING.get(first.adduct, "")), first.adduct in _METALS
    return {
        "explained": float(_FRAGMENTS.of_smiles(query, smiles).max()),
        "log_structures": math.log(len(smiles)),
        "sheds": float(bare is not None and _share_at(query, bare.precursor(query.neutral_mass)) > 0.01),
        "metal": float(is_metal),
        "metal_survives": is_metal * _share_at(query, first.precursor_mz),
    }


def _share_at(query: Query, mz: float) -> float:
    """Return the share of the intensity at this m/z, in the spectrum where it is largest."""
    shares = (s.intensity[np.abs(s.mz - mz) < _SAME_PEAK].sum() / s.intensity.sum() for s in query.spectra)
    return float(max(shares))
