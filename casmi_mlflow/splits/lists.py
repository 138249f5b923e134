"""Labelled lists for training a second stage, drawn inside a training set as the split is from a library."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from casmi_mlflow.chem.adducts import neutral_masses
from casmi_mlflow.data.spectra import Peaks
from casmi_mlflow.data.spectral_library import Library
from casmi_mlflow.runtime.digests import digest, lottery, text_hashes
from casmi_mlflow.runtime.messages import CasmiError
from casmi_mlflow.splits.catalogue import Catalogue
from casmi_mlflow.splits.pool import Pool, gather
from casmi_mlflow.splits.purge import PurgeSettings, purge
from casmi_mlflow.splits.scenarios import without_sources
from casmi_mlflow.splits.split import Split
from casmi_mlflow.splits.strata import Funnel, QuerySettings, Selector, eligible, sample
from casmi_mlflow.stats.protocol import KNOWN, NOVEL

#: A novel fold holds out at most this share of the structures, since the purge takes many times as many.
_LARGEST_SHARE = 0.05
_FEWEST_MEMBERS = 10  # for each fold, or else any structure may be drawn


@dataclass(frozen=True)
class DrawnFold:
    """``training`` holds library positions. ``molecules`` has ``key`` and ``query_mass``, by molecule id."""

    kind: str
    training: np.ndarray
    molecules: pd.DataFrame
    spectra: pd.DataFrame
    peaks: Peaks
    pool: Pool


@dataclass(frozen=True)
class ListRules:
    """These are the rules by which the evaluation's own split was drawn."""

    query: QuerySettings
    purge: PurgeSettings
    catalogue: Catalogue
    seed: int

    @property
    def digest(self) -> str:
        return digest(self.query.model_dump(), self.purge.model_dump(), self.catalogue.digest, self.seed)

    def draw(self, rows: np.ndarray, folds: int, kind: str, size: int) -> Iterator[DrawnFold]:
        """Draw folds from the library's spectra at ``rows``. One with no molecule is left out."""
        if kind not in (NOVEL, KNOWN) or folds < 1 or size < 1:
            raise CasmiError("Lists need kind='novel' or 'known', and folds and size of 1 or more.")
        library = self.catalogue.library
        if kind == NOVEL:
            size = min(size, max(int(_LARGEST_SHARE * library.spectra.structure.iloc[rows].nunique()), 1))
        drawn = self._queries(rows, kind, folds, size)
        keys = library.structures.key.iloc[drawn.structure]
        turn = pd.Series(lottery(text_hashes(keys), self.seed, "fold"))
        groups = dict(iter(drawn.groupby(turn.rank(method="dense").to_numpy() % folds)))
        if kind == KNOWN:
            for asked in groups.values():
                removed, elsewhere = without_sources(library, asked)
                kept = elsewhere.structure[elsewhere.index.isin(rows)]
                if len(asked := asked[asked.structure.isin(kept)]):
                    yield self._fold(kind, rows[~removed[rows]], asked)
        elif groups:
            queries = {str(number): asked.index.to_numpy() for number, asked in groups.items()}
            apart = self.purge.model_copy(update={"scope": "stratum"})
            reasons = purge(library, queries, apart, self.catalogue.resources)
            for asked, reason in zip(groups.values(), reasons.values(), strict=True):
                if reason[rows].all():
                    raise CasmiError("The purge left a list's training set empty. Ask for a smaller size.")
                yield self._fold(kind, rows[reason[rows] == 0], asked)

    def _queries(self, rows: np.ndarray, kind: str, folds: int, size: int) -> pd.DataFrame:
        """Draw database members if there are enough: any other truth is in the pool only as a library's."""
        library, database = self.catalogue.library, self.catalogue.reference

        def is_member(positions: np.ndarray) -> np.ndarray:
            structures = library.structures.iloc[positions]
            return structures.key.isin(database.lookup(structures).index).to_numpy()

        part = replace(library, spectra=library.spectra.iloc[rows])
        usable = eligible(part, Selector(), self.query, database).spectra
        if kind == KNOWN:
            usable = self._from_one_source(usable, part)
        for may_be_drawn in (is_member, None):
            funnel = Funnel(library, usable)
            sample(funnel, Selector(size=folds * size), self.query, self.seed, may_be_drawn)
            if funnel.spectra.structure.nunique() >= folds * min(size, _FEWEST_MEMBERS):
                break
        return funnel.spectra

    def _from_one_source(self, usable: pd.DataFrame, part: Library) -> pd.DataFrame:
        """Keep the spectra of one source, for each structure that has two or more."""
        source = ["structure", "library", "instrument"]
        sources = part.spectra.drop_duplicates(source).structure.value_counts()
        usable = usable[usable.structure.map(sources) > 1]
        tickets = lottery(usable["hash"].to_numpy(), self.seed, "source")
        chosen = usable.iloc[np.argsort(tickets)].drop_duplicates("structure")
        return usable[pd.MultiIndex.from_frame(usable[source]).isin(pd.MultiIndex.from_frame(chosen[source]))]

    def _fold(self, kind: str, training: np.ndarray, asked: pd.DataFrame) -> DrawnFold:
        library = self.catalogue.library
        hashes = asked.groupby("structure")["hash"]
        ids = {structure: f"l_{digest(kind, own.to_numpy())[:12]}" for structure, own in hashes}
        spectra = asked.assign(
            molecule_id=asked.structure.map(ids),
            key=library.structures.key.to_numpy()[asked.structure],
            implied=neutral_masses(asked.adduct, asked.precursor_mz),
        )
        molecules = spectra.groupby("molecule_id").agg(key=("key", "first"), query_mass=("implied", "median"))
        pool = gather(molecules.query_mass, self.catalogue)
        return DrawnFold(kind, training, molecules, spectra, library.cut_peaks(asked.index), pool)


def list_rules(split: Split, catalogue: Catalogue) -> ListRules:
    query, draws = (split.info["settings"][name] for name in ("query", "draws"))
    return ListRules(QuerySettings(**query), split.purge_settings, catalogue, draws["seed"])
