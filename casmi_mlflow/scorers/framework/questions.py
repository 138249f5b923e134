"""A set of questions: what a stratum, a scenario, a file of spectra and a training fold each make."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd

from casmi_mlflow.chem.key_cache import identify_all
from casmi_mlflow.data.spectra import Peaks, energy_values
from casmi_mlflow.data.spectral_library import Library
from casmi_mlflow.runtime.cache import Resources
from casmi_mlflow.runtime.messages import CasmiError
from casmi_mlflow.scorers.framework.folds import Fold
from casmi_mlflow.scorers.framework.proposals import Proposals
from casmi_mlflow.scorers.framework.training import Services, TrainingSettings, TrainingView
from casmi_mlflow.scorers.framework.values import Candidates, Databases, Query, Spectrum
from casmi_mlflow.splits.catalogue import Catalogue
from casmi_mlflow.splits.lists import DrawnFold, ListRules
from casmi_mlflow.splits.pool import Pool
from casmi_mlflow.splits.split import query_id
from casmi_mlflow.stats.casemix import Target
from casmi_mlflow.stats.protocol import NOVEL


@dataclass(frozen=True)
class QuerySet:
    """``masses`` is the neutral mass that each molecule's precursors imply, indexed by its id.

    ``spectra(swap)`` gives a table of query spectra, as `Split.spectra_of` does, and their peaks. From
    swap 1 to ``swaps``, the peaks are another molecule's.
    """

    masses: pd.Series
    spectra: Callable[[int], tuple[pd.DataFrame, Peaks]]
    swaps: int = 0
    _made: dict[int, list[Query]] = field(default_factory=dict, init=False)

    @classmethod
    def of(cls, spectra: pd.DataFrame, peaks: Peaks, masses: pd.Series) -> "QuerySet":
        """Make a set with no swaps."""
        return cls(masses, lambda _swap: (spectra, peaks))

    def queries(self, swap: int) -> list[Query]:
        if swap not in self._made:
            self._made[swap] = self._make(swap)
        return self._made[swap]

    def _make(self, swap: int) -> list[Query]:
        table, peaks = self.spectra(swap)
        peaks.mz.flags.writeable = peaks.intensity.flags.writeable = False  # they outlive one scorer
        spectra: dict[str, list[Spectrum]] = {}
        for i, row in enumerate(table.itertuples()):
            positive, energies = row.polarity > 0, energy_values(row.energies_ev)
            spectrum = Spectrum(*peaks[i], row.precursor_mz, row.adduct, positive, energies, row.instrument)
            spectra.setdefault(row.molecule_id, []).append(spectrum)
        return [
            Query(name, query_id(name, swap), mass, tuple(spectra.get(name, ())))
            for name, mass in self.masses.items()
        ]


@dataclass(frozen=True)
class TrainingSet:
    """``permitted`` holds positions in the library, and ``target`` is the case mix to weight them toward."""

    library: Library
    permitted: np.ndarray
    target: Target
    settings: TrainingSettings
    rules: ListRules | None = None

    @cached_property
    def rows(self) -> np.ndarray:
        if self.settings.dimers:
            return self.permitted
        return self.permitted[self.library.spectra.multimer.to_numpy()[self.permitted] == 1]

    @cached_property
    def keys(self) -> pd.Series:
        """Return the keys, indexed by each structure's position in the library."""
        structures = np.unique(self.library.spectra.structure.to_numpy()[self.rows])
        return self.library.structures.key.iloc[structures]


@dataclass
class Questions:
    """A scorer never sees this value, only its queries, their candidates and the training `view`."""

    #: That of the stratum, or of whatever else is being answered.
    name: str
    asked: QuerySet
    #: Its digest is empty where there are no candidates, and a method's own list is all there is.
    pool: Pool
    training: TrainingSet
    catalogue: Catalogue
    #: Each molecule's ``key`` and ``smiles``, indexed by its position in ``asked``. Only these are asked.
    truths: pd.DataFrame | None = None
    #: For molecules that state no adduct, the queries and candidates under each further one, in order.
    other_adducts: Sequence[tuple[QuerySet, Pool]] = ()
    #: As in `Unknowns`.
    other_ids: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    scenario: str = NOVEL
    #: Counts the times that the same fit is asked these questions again, under new ids each time.
    repeat: int = 0
    #: By molecule id, a key that the database must not show.
    hidden: Mapping[str, str] = field(default_factory=dict)
    #: By such a key, its parents that the database must not show either. Slow, and only proposers need it.
    withheld_parents: Callable[[], Mapping[str, pd.DataFrame]] = dict
    #: What became of the structures that were proposed for them.
    proposal_counts: Counter[str] = field(default_factory=Counter, init=False)
    _views: dict[int, TrainingView] = field(default_factory=dict)

    @property
    def resources(self) -> Resources:
        return self.catalogue.resources

    @property
    def proposals(self) -> Proposals:
        return Proposals(self.catalogue, self.proposal_counts)

    @property
    def has_pool(self) -> bool:
        return bool(self.pool.digest)

    @property
    def swaps(self) -> range:
        return range(1, self.asked.swaps + 1)

    @property
    def answer_key(self) -> pd.DataFrame:
        """Return ``truths``, for the steps that cannot do without them."""
        assert self.truths is not None
        return self.truths

    def only(self, truths: pd.DataFrame) -> "Questions":
        """Return the questions about some of the molecules. Like any copy, they share its fits."""
        return replace(self, truths=truths)

    @cached_property
    def candidates(self) -> Candidates:
        """Return every structure of the pool, with only the columns that scorers may see."""
        table = self.pool.structures
        return Candidates(
            keys=table.get("metric_key", table.key).to_numpy(),
            smiles=table.smiles.to_numpy(),
            formulas=table.formula.to_numpy(),
            masses=table.mass.to_numpy(),
            fingerprints=self.pool.fingerprints,
            columns=self.pool.priors,
        )

    @cached_property
    def keys(self) -> np.ndarray:
        """Return the key by which each structure of the pool is held against a truth."""
        return self.pool.structures.key.to_numpy()

    @cached_property
    def known_keys(self) -> dict[str, str]:
        """A candidate's SMILES keeps its key: canonicalising twice does not always give the same tautomer."""
        return dict(zip(self.candidates.smiles, self.candidates.keys, strict=True))

    def candidates_of(self, query: Query) -> Candidates:
        return self.candidates.take(self.pool.members[query.molecule_id])

    def official_spellings(self, rows: np.ndarray) -> dict[str, str]:
        """Map the working forms at these rows of the pool to the SMILES to submit for them."""
        official = self.pool.official_smiles(rows, self.resources)
        return dict(zip(self.candidates.smiles[rows], official, strict=True))

    def databases(self, queries: Sequence[Query]) -> Databases:
        keys = [self.hidden.get(query.molecule_id, "") for query in queries]
        return self.proposals.databases(keys, self.withheld_parents())

    def metric_keys(self, smiles: Sequence[str]) -> dict[str, str]:
        unknown = [text for text in smiles if text not in self.known_keys]
        computed = identify_all(unknown, self.resources).key.to_dict()
        return {text: self.known_keys.get(text) or computed[text] for text in smiles}

    def queries(self, swap: int = 0) -> list[Query]:
        queries = self.asked.queries(swap)
        return queries if self.truths is None else [queries[row] for row in self.truths.index]

    def in_turns(self) -> list[tuple[Query, ...]]:
        """Return each molecule's query under the first adduct and under each further one."""
        turns = [replace(self, asked=asked).queries() for asked, _ in self.other_adducts]
        return list(zip(self.queries(), *turns, strict=True))

    def view(self, seed: int) -> TrainingView:
        if not len(self.training.rows) and len(self.training.permitted):
            raise CasmiError(
                f"The training set of {self.name} is empty but for dimers. Set training.dimers=true."
            )
        if seed not in self._views:
            self._views[seed] = self._view_of(self.training.rows, seed)
        return self._views[seed]

    def _view_of(self, rows: np.ndarray, seed: int) -> TrainingView:
        services = Services(  # a bound method would lead to the truths
            metric_keys=lambda smiles: self.metric_keys(smiles),
            pool_keys=lambda plain_too: self._pool_keys(plain_too),
            view=lambda part: self._view_of(part, seed),
            lists=lambda *request: [self._fold(drawn, seed) for drawn in self._rules.draw(*request)],
            lists_digest=lambda: self._rules.digest,
        )
        return TrainingView(
            self.training.library,
            rows,
            self.training.target,
            self.resources,
            stratum=self.name,
            seed=seed,
            swapped_ids={name: [query_id(name, s) for s in self.swaps] for name in self.asked.masses.index},
            services=services,
            other_ids=self.other_ids,
        )

    def _pool_keys(self, plain_too: bool) -> dict[str, str]:
        """Return each key that names a structure of the pool, with that structure's metric key."""
        plain = self.pool.by_plain_key(self.resources) if plain_too else {}
        return plain | {key: key for key in self.candidates.keys}

    @property
    def _rules(self) -> ListRules:
        if self.training.rules is None or not len(self.training.rows):
            raise CasmiError("Lists need training spectra and a pool. Add data.path=FILE and pool.path=FILE.")
        return self.training.rules

    def _fold(self, drawn: DrawnFold, seed: int) -> Fold:
        asked = QuerySet.of(drawn.spectra, drawn.peaks, drawn.molecules.query_mass)
        training = replace(self.training, permitted=drawn.training)
        truths = drawn.molecules.reset_index()
        fold = Questions(self.name, asked, drawn.pool, training, self.catalogue, truths)
        candidates = [fold.candidates.take(drawn.pool.members[name]) for name in drawn.molecules.index]
        view = fold.view(seed)
        fold.forget_fits()  # or the two would keep each other alive, with all that is fitted on the fold
        queries = [query.asked_in(view.digest, seed, drawn.kind) for query in fold.queries()]
        return Fold(drawn.kind, view, queries, candidates, fold.answer_key.key.tolist())

    def forget_fits(self) -> None:
        """Free what scorers have left in the views, which can be a gigabyte."""
        self._views.clear()
