"""Candidate pools: all that the tiers hold near the mass implied by the query. The truth is never added."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain

import numpy as np
import pandas as pd

from casmi_mlflow.chem.descriptors import PRIORS, descriptors_of
from casmi_mlflow.chem.key_cache import flat_forms, identify_all, plain_keys, with_readable_forms
from casmi_mlflow.chem.keys import plain_key
from casmi_mlflow.data.readers.values import prior_column
from casmi_mlflow.runtime.cache import Resources, pickled_once
from casmi_mlflow.runtime.digests import digest, lottery, text_hashes
from casmi_mlflow.runtime.messages import say
from casmi_mlflow.splits.catalogue import NOT_IN_EXTRA, Catalogue, Found, PoolSettings
from casmi_mlflow.splits.split import Split

FORMAT = 6


@dataclass(frozen=True)
class Pool:
    """``members`` gives each molecule's candidates as positions in ``structures``, in a seeded shuffle.

    A candidate of a higher ``level`` comes from a fill-only tier, and ranks after all of a lower one.
    ``in_files`` says that a tier other than the library holds it, and ``extra_level`` is its level in the
    extra files alone. ``spellings`` has each SMILES as its source has it, with its metric key.
    """

    digest: str
    structures: pd.DataFrame
    fingerprints: np.ndarray
    members: dict[str, np.ndarray]
    unreadable: int
    spellings: pd.DataFrame = field(default_factory=lambda: pd.DataFrame(columns=["written", "key"]))
    #: By molecule, the keys of its shortlist, if the pool has one.
    shortlists: dict[str, list[str]] = field(default_factory=dict)

    @property
    def priors(self) -> dict[str, np.ndarray]:
        """Return our priors and the user's, by name."""
        return priors_of(self.structures)

    @cached_property
    def levels(self) -> np.ndarray | None:
        return self.structures.level.to_numpy() if self.structures.level.any() else None

    @property
    def has_plain_keys(self) -> bool:
        """Tell whether its structures go by their ordinary InChIKeys, and not by the metric's key."""
        return "metric_key" in self.structures

    def keys_of(self, smiles: Iterable[str], metric_keys: Iterable[str | None]) -> list[str | None]:
        """Return the keys that structures from outside the pool go by. None is one not yet worked out."""
        return list(map(plain_key, smiles)) if self.has_plain_keys else list(metric_keys)

    def official_smiles(self, rows: np.ndarray, resources: Resources) -> np.ndarray:
        """Return SMILES for these rows that the competition's metric gives the keys that we credit.

        That is the working form, but for the few whose canonical tautomer has another one in turn.
        """
        table = self.structures.iloc[np.unique(rows)]
        spelt = self.spellings[self.spellings.key.isin(table.key)]
        spelt = spelt.assign(flat=flat_forms(spelt.written.tolist(), resources))
        doubtful = table[~table.smiles.isin(spelt.flat)]
        keys_again = identify_all(doubtful.smiles, resources).key[doubtful.smiles].to_numpy()
        wrong = doubtful[keys_again != doubtful.key]
        smiles = self.structures.smiles.to_numpy().copy()
        positions = self.structures.index.get_indexer(wrong.index)
        for position, row in zip(positions, wrong.itertuples(), strict=True):
            own = spelt[spelt.key == row.key]
            options = identify_all(texts := [*own.flat, *own.written], resources).key
            smiles[position] = next((text for text in texts if options[text] == row.key), row.smiles)
        return smiles[rows]

    def by_plain_key(self, resources: Resources) -> dict[str, str]:
        """Map the ordinary InChIKey block of each candidate, however it is drawn, to its metric key."""
        table = self.structures
        texts = [*self.spellings.written, *table.smiles]
        keys = [*self.spellings.key, *table.get("metric_key", table.key)]
        return dict(zip(plain_keys(texts, resources), keys, strict=True))


def priors_of(structures: pd.DataFrame) -> dict[str, np.ndarray]:
    mark = prior_column("")
    columns = [*PRIORS, *(name for name in structures if name.startswith(mark))]
    return {name.removeprefix(mark): structures[name].to_numpy() for name in columns}


def open_pool(split: Split, settings: PoolSettings, resources: Resources) -> Pool:
    """Return the candidates of a split's molecules, from the cache if they are there."""
    catalogue = Catalogue(settings, split.library, resources)

    def build() -> Pool:
        say("Building the candidate pool (once; it is cached)")
        return gather(split.molecules.set_index("molecule_id").query_mass, catalogue)

    name = digest(FORMAT, pd.__version__, np.__version__, split.digest, catalogue.digest)
    return pickled_once(resources.cache_dir / "pools" / name, build)[0]


def gather(masses: pd.Series, catalogue: Catalogue) -> Pool:
    """Make a pool for the masses that the queries imply, by molecule id. NaN has no candidates."""
    low, high = catalogue.settings.window(masses.fillna(-1).to_numpy())
    found = catalogue.within(low[low > 0], high[low > 0])
    table = found.structures
    starts, stops = np.searchsorted(table.mass, low), np.searchsorted(table.mass, high, "right")
    lists = {name: np.arange(*span) for name, *span in zip(masses.index, starts, stops, strict=True)}
    shortlists = dict(zip(masses.index[low > 0], map(sorted, found.shortlists), strict=False))
    for name, keys in shortlists.items():
        own = table.iloc[lists[name]]
        lists[name] = lists[name][own.whole | own.key.isin(keys)]
    pool = _assembled(found, lists, catalogue.settings.seed, catalogue.resources)
    if not shortlists:
        return pool
    identity = digest(pool.digest, catalogue.settings.shortlist.model_dump())
    return replace(pool, shortlists=shortlists, digest=identity)


def given_pool(
    lists: Mapping[str, Sequence[str]],
    by_plain_key: bool,
    seed: int,
    resources: Resources,
    drawn_from: Pool | None = None,
) -> Pool:
    """Make a pool of each molecule's list of SMILES. Neither their order nor their spelling survives.

    With ``by_plain_key``, ``key`` is the ordinary InChIKey block, and scorers see ``metric_key``.
    Lists that are ``drawn_from`` a pool keep its tiers.
    """
    identities = identify_all((text for texts in lists.values() for text in texts), resources)
    table = with_readable_forms(identities[identities.key != ""]).rename_axis("written").reset_index()
    spellings = table[["written", "key"]]
    if by_plain_key:
        table = table.assign(metric_key=table.key, key=plain_keys(table.written.tolist(), resources))
    table = table.drop(columns=["labelled", "problem"])
    table = table.sort_values(["mass", "key", "smiles"], ignore_index=True)
    origin = {"tier": 0, "level": 0, "in_files": True, "extra_level": NOT_IN_EXTRA, "in_database": True}
    if drawn_from:
        sources = drawn_from.structures.set_index("key").loc[table.get("metric_key", table.key)]
        names = (*origin, *sources.filter(like=prior_column("")))
        origin = {name: sources[name].to_numpy() for name in names}
    table = table.assign(**origin)
    row_of = dict(zip(table.written, table.index, strict=True))
    readable = {name: [row_of[text] for text in texts if text in row_of] for name, texts in lists.items()}
    rows = {name: np.sort(own).astype(int) for name, own in readable.items()}
    return _assembled(Found(table, spellings, len(identities) - len(table)), rows, seed, resources)


def sharing_structures(pools: Sequence[Pool]) -> list[Pool]:
    """Return the same lists of candidates, with positions in one table. All get the digest of the whole."""
    if len(pools) == 1:
        return list(pools)
    tables = [pool.structures for pool in pools if len(pool.structures)] or [pools[0].structures]
    whole = replace(
        pools[0],
        digest=digest([pool.digest for pool in pools]),
        structures=pd.concat(tables, ignore_index=True),
        fingerprints=np.concatenate([pool.fingerprints for pool in pools]),
        spellings=pd.concat([pool.spellings for pool in pools]).drop_duplicates("written"),
    )
    starts = np.cumsum([0, *(len(pool.structures) for pool in pools)])
    return [
        replace(whole, members={name: rows + start for name, rows in pool.members.items()})
        for pool, start in zip(pools, starts, strict=False)
    ]


def _assembled(found: Found, lists: Mapping[str, np.ndarray], seed: int, resources: Resources) -> Pool:
    described = descriptors_of(found.structures.smiles.tolist(), resources)
    table = found.structures.assign(**{name: described[name] for name in PRIORS})
    hashes, members = text_hashes(table.key), {}
    for molecule, rows in lists.items():
        distinct = rows[np.unique(hashes[rows], return_index=True)[1]]
        members[molecule] = distinct[np.argsort(lottery(hashes[distinct], seed, molecule))]
    ordered = np.concatenate([np.sort(rows) for rows in members.values()])
    users_priors = {name: values[ordered] for name, values in priors_of(table).items() if name not in PRIORS}
    own_priors = chain.from_iterable(users_priors.items())
    sizes = np.array(list(map(len, members.values())), np.int64)
    identity = digest(hashes[ordered], table.level.to_numpy(np.int64)[ordered], sizes, *own_priors)
    fingerprints = np.ascontiguousarray(described["fingerprint"])
    return Pool(identity, table, fingerprints, members, found.unreadable, found.spellings)
