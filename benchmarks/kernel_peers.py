"""Keying, spectral search and the bootstrap against their peers, each timed in the same call."""

import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy.stats
from rdkit import Chem, rdBase
from rdkit.Chem.MolStandardize import rdMolStandardize

from benchmarks.commands import wall
from casmi_mlflow.chem.key_cache import identify_all
from casmi_mlflow.data.spectral_library import Library
from casmi_mlflow.evaluation.value import Evaluation
from casmi_mlflow.runtime.cache import Resources
from casmi_mlflow.scorers.search import Index, References, SearchSettings
from casmi_mlflow.stats.cells import LEVELS, cell_table


def keying(smiles: Sequence[str], resources: Resources, sample: int = 15_000) -> dict[str, float]:
    """Cold on a sample, worker start-up included; warm on all of ``smiles`` from the given cache."""
    cold = pd.Series(smiles).sample(min(sample, len(smiles)), random_state=0).tolist()
    enumerator = rdMolStandardize.TautomerEnumerator()

    def plain(text: str) -> str:
        mol = Chem.MolFromSmiles(text)
        Chem.RemoveStereochemistry(mol)
        return Chem.MolToInchiKey(enumerator.Canonicalize(mol))[:14]

    with tempfile.TemporaryDirectory() as empty:
        ours, seconds = wall(lambda: identify_all(cold, Resources(Path(empty))).key[cold].tolist())
    with rdBase.BlockLogs():
        theirs, peer = wall(lambda: [plain(text) for text in cold])
    return {
        "structures": len(cold),
        "seconds": seconds,
        "peer_seconds": peer,
        "speedup": peer / seconds,
        "disagreements": sum(a != b for a, b in zip(ours, theirs, strict=True)),
        "warm_structures": len(smiles),
        "warm_seconds": wall(lambda: identify_all(smiles, resources))[1],
    }


def search(library: Library, queries: int = 500, keep: int = 200) -> dict[str, float]:
    """Both sides index the same condensed positive spectra, and answer the same queries on one core."""
    from ms_entropy import FlashEntropySearch

    settings = SearchSettings(similarity="entropy", tolerance=0.01, noise=0.01, max_peaks=48, merge=False)
    rows = np.flatnonzero(library.spectra.polarity > 0)
    rows = rows[np.argsort(library.spectra.precursor_mz.to_numpy()[rows], kind="stable")]
    precursor = library.spectra.precursor_mz.to_numpy()[rows]
    wider = settings.model_copy(update={"tolerance": 0.0105})  # Flash refuses gaps that round to its limit
    peaks = wider.condense(library.peaks(rows), precursor, np.arange(len(rows) + 1))
    index = Index(
        References(peaks, precursor, np.ones(len(rows), bool), np.arange(len(rows))), True, settings
    )
    flash = FlashEntropySearch(max_ms2_tolerance_in_da=settings.tolerance, intensity_weight=None)
    lists = [np.column_stack([mz, 2 * weight]) for mz, weight in map(peaks.__getitem__, range(len(peaks)))]
    flash.build_index(
        [
            {"precursor_mz": p, "peaks": pairs}
            for p, pairs in zip(precursor, lists, strict=True)
            if len(pairs)
        ],
        min_ms2_difference_in_da=2 * settings.tolerance,
        clean_spectra=False,
    )
    asked = np.random.default_rng(0).choice(np.flatnonzero(peaks.sizes), queries, replace=False)

    def flash_analogs(i: int) -> float:
        similarities = flash.hybrid_search(precursor[i], lists[i], settings.tolerance)
        return similarities[np.argpartition(-similarities, keep)[:keep]].sum()

    def our_analogs(i: int) -> float:
        _, direct, shifted = index.search(*peaks[i], precursor[i], keep)
        return np.sort(direct + shifted)[-keep:].sum()

    def our_library(i: int) -> float:
        near = np.arange(*np.searchsorted(precursor, precursor[i] + np.array([-0.01, 0.01])))
        return settings.similarities(peaks[i], peaks, near).sum()

    def flash_library(i: int) -> float:
        return flash.identity_search(precursor[i], lists[i], 0.01, settings.tolerance).sum()

    figures: dict[str, float] = {"references": len(rows), "queries": queries}
    contests = (("analog", our_analogs, flash_analogs), ("library", our_library, flash_library))
    for name, our_search, flash_search in contests:
        ours, seconds = _timed_queries(our_search, asked)
        theirs, peer = _timed_queries(flash_search, asked)
        figures |= {
            f"{name}_seconds": seconds,
            f"{name}_peer_seconds": peer,
            f"{name}_speedup": peer / seconds,
        }
        figures[f"{name}_median_difference"] = float(np.median(np.abs(ours / theirs - 1)))
    return figures


def _timed_queries(work: Any, asked: np.ndarray) -> tuple[np.ndarray, float]:
    work(asked[0])  # compilation stays off the clock
    return wall(lambda: np.array([work(i) for i in asked]))


def bootstrap(evaluation: Evaluation, stratum: str, sampled_cells: int = 25) -> dict[str, float]:
    """Every cell, for the scorer and each baseline. The peer's time is scaled from a sample of cells."""
    molecules = evaluation.of(stratum)
    membership = evaluation.membership(stratum)
    values = molecules.filter(regex="^(rr|recall|blind_.*)$")
    settings = evaluation.bootstrap.model_copy(update={"seed": 1})  # resamples that no cache holds yet
    table, seconds = wall(
        lambda: cell_table(
            membership, values, settings.counts(stratum, len(molecules)), settings.confidence, 10
        )
    )
    cells = table[table.molecules > 1]
    sample = cells.sample(min(sampled_cells, len(cells)), random_state=0)
    peer = 0.0
    gaps = []
    for cell in sample.to_dict("records"):
        axes = list(LEVELS[cell["level"]])
        rows = membership[(membership[axes] == pd.Series(cell)[axes]).all(axis=1)]
        weight = np.bincount(rows.molecule, rows.share, len(molecules))
        start = time.perf_counter()
        limits = {
            column: _scipy_interval(weight, values[column].to_numpy(), settings.resamples)
            for column in values
        }
        peer += time.perf_counter() - start
        gaps.append(abs(limits["rr"][0] - cell["rr_low"]))
    peer *= len(cells) / len(sample)
    return {
        "cells": len(cells),
        "columns": values.shape[1],
        "seconds": seconds,
        "peer_seconds": peer,
        "speedup": peer / seconds,
        "median_limit_difference": float(np.median(gaps)),
    }


def _scipy_interval(weight: np.ndarray, values: np.ndarray, resamples: int) -> tuple[float, float]:
    """Over the cell's own molecules only, which is the least work that scipy can be given."""
    inside = weight > 0
    result = scipy.stats.bootstrap(
        (weight[inside] * values[inside], weight[inside]),
        lambda top, bottom, axis: top.sum(axis) / bottom.sum(axis),
        paired=True, vectorized=True, n_resamples=resamples, batch=1000, method="percentile", rng=0,
    )  # fmt: skip
    return result.confidence_interval
