"""The training view: all that a scorer may see of a library while it is fitted."""

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
import pandas as pd

from casmi_mlflow import __version__
from casmi_mlflow.data.spectra import ABOVE_PRECURSOR, Peaks, energy_kind, energy_values
from casmi_mlflow.runtime.cache import Resources
from casmi_mlflow.runtime.digests import digest
from casmi_mlflow.runtime.messages import CasmiError, say
from casmi_mlflow.runtime.settings import Settings
from casmi_mlflow.scorers.framework.fit_cache import FitCache, ListUse, Memo
from casmi_mlflow.scorers.framework.folds import Fold
from casmi_mlflow.scorers.framework.values import Spectrum
from casmi_mlflow.stats.casemix import Target, standardiser
from casmi_mlflow.stats.cells import UNCLASSIFIED
from casmi_mlflow.stats.protocol import FOLD_SIZE, FoldKind

if TYPE_CHECKING:  # importing it would tie every cached fit to the readers' code
    from casmi_mlflow.data.spectral_library import Library

T = TypeVar("T")
_CHUNK = 8192


class TrainingSettings(Settings):
    dimers: bool


def _not_saved(*_: Any) -> Any:
    raise CasmiError("A saved model has no library. Read all that the scorer needs from `training` in `fit`.")


@dataclass(frozen=True)
class Services:
    """This is what a view can ask of its questions, which it must not reach. Rows are library positions."""

    metric_keys: Callable[[Sequence[str]], Mapping[str, str]]
    pool_keys: Callable[[bool], Mapping[str, str]]
    view: Callable[[np.ndarray], "TrainingView"]
    lists: Callable[[np.ndarray, int, str, int], list[Fold]]
    lists_digest: Callable[[], str]


class TrainingView:
    """This is the purged training set that `fit` is given, with the fit's ``seed`` and its ``stratum``.

    That is a stratum's name, or ``known``. ``metric_keys`` keys a list of SMILES through the cache.
    ``molecule_ids`` are the ids that will be asked about, opaque in a split, and ``swapped_ids`` the
    ids of each one's swapped queries. ``other_ids`` leads to them from a test file's scans and feature ids.
    """

    _cache: Callable[[], FitCache] = _not_saved

    def __init__(
        self,
        library: "Library",
        rows: np.ndarray,
        target: Target,
        resources: Resources,
        *,
        stratum: str,
        seed: int,
        swapped_ids: Mapping[str, Sequence[str]],
        services: Services,
        other_ids: Mapping[str, Mapping[str, str]],
    ) -> None:
        self.stratum, self.seed, self.other_ids = stratum, seed, other_ids
        self.molecule_ids, self.swapped_ids = tuple(swapped_ids), swapped_ids
        self.metric_keys, self.pool_keys = services.metric_keys, services.pool_keys
        kept, structure = np.unique(library.spectra.structure.to_numpy()[rows], return_inverse=True)
        # Closures, so that the view has no attribute that leads to a file or to a purged row.
        self._column = lambda name: library.spectra[name].iloc[rows].to_numpy()
        self._peaks = lambda positions: library.peaks(rows[positions])
        self._structures = lambda: library.readable_structures.iloc[kept].reset_index(drop=True)
        self._fingerprints = lambda: library.fingerprints[kept]
        self._subset = lambda positions: services.view(rows[positions])
        self._lists = lambda *options: services.lists(rows, *options)
        self._structure, self._target = structure, target
        self.digest = digest(self._column("hash"), target.model_dump(exclude={"classes"}), __version__)
        cache = FitCache(self.digest, stratum, seed, resources, ListUse(services.lists_digest))
        self._cache = lambda: cache

    def __len__(self) -> int:
        return len(self._structure)

    @cached_property
    def spectra(self) -> pd.DataFrame:
        """Return a row for each spectrum, without its peaks.

        ``precursor_mz``, ``adduct``, ``positive``, ``energies_ev`` and ``instrument`` are as in a `Spectrum`.
        ``energies`` is single, merged or unknown, ``library`` names the source, and ``structure`` is a
        position in `structures` and `fingerprints`.
        """
        if not len(self):
            raise CasmiError("This scorer needs training spectra. Add data=library data.path=FILE.")
        names = ("precursor_mz", "adduct", "instrument", "library")
        written = self._column("energies_ev")
        values = {text: energy_values(text) for text in pd.unique(written)}
        return pd.DataFrame({name: self._column(name) for name in names}).assign(
            positive=self._column("polarity") > 0,
            energies=energy_kind(self._column("energies")),
            energies_ev=pd.Series(map(values.__getitem__, written), dtype=object),
            structure=self._structure,
        )

    @cached_property
    def structures(self) -> pd.DataFrame:
        """Return each structure's ``key``, ``smiles``, neutral ``mass`` and ``formula``, sorted by key."""
        return self._structures()

    @cached_property
    def fingerprints(self) -> np.ndarray:
        """Return one packed Morgan fingerprint per structure."""
        return self._fingerprints()

    @cached_property
    def weights(self) -> np.ndarray:
        """Return sampling probabilities per spectrum that give the target's adduct and energy mix."""
        groups = self.spectra.groupby(["adduct", "energies"])
        cells = groups.size().reset_index(name="share").assign(pathway="", superclass=UNCLASSIFIED)
        raked = standardiser(cells.assign(molecule=cells.index), self._target).weights
        return (raked / cells.share.to_numpy())[groups.ngroup().to_numpy()]

    def peaks(self, positions: Sequence[int] | np.ndarray) -> Peaks:
        """Return the peak lists of these rows of ``spectra``. Ask for some thousands at a time."""
        return self._peaks(np.asarray(positions, np.int64))

    def each_spectrum(self) -> Iterator[Spectrum]:
        """Yield a `Spectrum` for each row of `spectra`, in order, cut and scaled as a query's is."""
        for start in range(0, len(self), _CHUNK):
            rows = self.spectra[start : start + _CHUNK]
            peaks = self.peaks(rows.index.to_numpy()).below(rows.precursor_mz.to_numpy() + ABOVE_PRECURSOR)
            labels = rows[["precursor_mz", "adduct", "positive", "energies_ev", "instrument"]]
            for i, own in enumerate(labels.itertuples(index=False)):
                yield Spectrum(*peaks[i], *own)

    def subset(self, keep: Sequence[bool] | Sequence[int] | np.ndarray | pd.Series) -> "TrainingView":
        """Return a view of some of ``spectra``, given by a mask or by positions. It has caches of its own."""
        chosen = np.asarray(keep)
        if chosen.dtype == bool and chosen.shape == (len(self),):
            chosen = np.flatnonzero(chosen)
        if not chosen.size:
            raise CasmiError("This subset of the training set is empty.")
        if chosen.dtype.kind not in "iu" or chosen.min() < 0 or chosen.max() >= len(self):
            raise CasmiError(
                f"subset takes a mask over the {len(self):,} rows of training.spectra, or positions in them. "
                "For a mask over structures, give mask[training.spectra.structure]."
            )
        view = self._subset(np.unique(chosen))
        view._cache().lists = self._cache().lists
        return view

    def lists(self, folds: int = 5, kind: FoldKind = "novel", size: int = FOLD_SIZE) -> list[Fold]:
        """Draw labelled lists inside this training set, by the evaluation's own query rules, pool and purge.

        A ``novel`` fold's training set is purged of its truths and their analogs. A ``known`` one keeps
        their spectra from other sources. Each fold has up to ``size`` molecules, and none is in two.
        """
        self._cache().lists.seen = True
        for fold in (drawn := self._lists(folds, kind, size)):
            fold.training._cache().is_fold = True
        return drawn

    def validation(self, size: int = 100) -> Fold:
        """Return a novel fold for early stopping. Train on its ``training``, and watch its `Fold.mrr`."""
        if not (folds := self.lists(1, "novel", size)):
            raise CasmiError("No training spectrum can be a query, so there is no validation fold.")
        (fold,) = folds
        say(
            f"The validation fold of {self.stratum} has {len(fold.queries):,} molecules. With their analogs, "
            f"they cost {1 - len(fold.training) / len(self):.0%} of the training spectra."
        )
        return fold

    def cached(self, build: Callable[[], T], *, seeded: bool = True, **parameters: Any) -> T:
        """Return ``build()``, and reuse the result for as long as nothing that it rests on changes.

        That is this training set and the seed, the ``parameters``, the file that defines ``build`` and all
        that it imports, the values that it uses and the files that it reads. So that an edit to `score`
        costs no fit, give ``functools.partial(train, ...)`` with ``train`` in a module of its own.
        """
        return self._cache().cached(build, seeded, parameters)

    def folder(self, *, seeded: bool = True, **parameters: Any) -> Path:
        """Return a folder for checkpoints that outlives a kill, kept apart in the same way as `cached`."""
        return self._cache().folder(sys._getframe(1), seeded, parameters)

    def memo(self, search: Callable[..., Any], *, seeded: bool = True, **parameters: Any) -> Memo:
        """Return a `Memo` for ``search``, kept apart in the same way as `cached`."""
        return self._cache().memo(search, seeded, parameters)

    def recomputing(self) -> AbstractContextManager[None]:
        """Switch the memos off, so that a check sees fresh results."""
        return self._cache().recomputing()

    def detached(self) -> "TrainingView":
        """Return a copy for a saved model. It has the tables, and no peaks, files or lists."""
        copy = TrainingView.__new__(TrainingView)
        tables = ("structures", "fingerprints", *(["spectra", "weights"] if len(self) else []))
        plain = ("stratum", "seed", "molecule_ids", "swapped_ids", "_structure", "_target", "digest")
        vars(copy).update({name: getattr(self, name) for name in (*tables, *plain)})
        vars(copy).update(dict.fromkeys(["_peaks", "_subset", "_lists", "metric_keys"], _not_saved))
        return copy
