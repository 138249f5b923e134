"""What the `known` and `unlisted` scenarios change about a split. They leave its digest as it is."""

import json
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from pydantic import Field, PositiveInt

from casmi_mlflow.chem.edits import NAMES, edits_of
from casmi_mlflow.chem.graph_hashes import graph_hashes
from casmi_mlflow.chem.key_cache import TAG, identify_all, one_per_key
from casmi_mlflow.data.repeats import mirrored
from casmi_mlflow.data.spectral_library import Library
from casmi_mlflow.runtime.digests import digest, lottery, text_hashes
from casmi_mlflow.runtime.messages import say
from casmi_mlflow.runtime.settings import Settings
from casmi_mlflow.splits.catalogue import NOT_IN_EXTRA, Catalogue, PoolSettings
from casmi_mlflow.splits.pool import Pool
from casmi_mlflow.splits.purge import repeats_peaks
from casmi_mlflow.splits.split import Split
from casmi_mlflow.stats.mixture import DISCOUNT, Shares

_COLUMNS = ["key", "smiles", "mass"]


class ScenarioSettings(Settings):
    shares: Shares
    known: bool
    min_known: PositiveInt
    unlisted_discount: float = Field(default=DISCOUNT, ge=0, le=1)


@dataclass(frozen=True)
class Known:
    """``training`` holds library positions, among which each of the ``molecules`` keeps a spectrum."""

    training: np.ndarray
    molecules: pd.DataFrame


@dataclass(frozen=True)
class Unlisted:
    """Its pool lacks the truths. ``hidden`` gives, by molecule id, each key that no lookup may return.

    The ``covered`` others keep their truth, in a file of ``pool.extra``. ``wanted`` is how many should have.
    """

    pool: Pool
    hidden: dict[str, str]
    wanted: int
    covered: int


def scenario_molecules(split: Split) -> pd.DataFrame:
    molecules = split.molecules
    return molecules[molecules.stratum.isin(split.protocol.scenario_strata)].reset_index(drop=True)


def known_scenario(split: Split) -> Known:
    """Training loses each molecule's spectra from the sources of its queries, and every copy of a query."""
    molecules, queries = scenario_molecules(split), split.queries
    asked = split.library.spectra.iloc[queries.spectrum[queries.molecule_id.isin(molecules.molecule_id)]]
    removed, elsewhere = without_sources(split.library, asked)
    with_spectra = molecules[molecules.structure.isin(elsewhere.structure)].reset_index(drop=True)
    return Known(np.flatnonzero(~removed), with_spectra)


def without_sources(library: Library, asked: pd.DataFrame) -> tuple[np.ndarray, pd.DataFrame]:
    """Mark the spectra that share a source with a query or copy it, and return their molecules' others."""
    spectra = library.spectra
    source = ["structure", "library", "instrument"]
    own = spectra[spectra.structure.isin(asked.structure)]
    same_source = pd.MultiIndex.from_frame(own[source]).isin(pd.MultiIndex.from_frame(asked[source]))
    elsewhere = own[~same_source]

    removed = repeats_peaks(spectra, asked)
    removed[own.index[same_source]] = True
    queries_of = asked.groupby("structure").groups
    for structure, rows in elsewhere.groupby("structure").groups.items():
        queries = library.cut_peaks(queries_of[structure])
        removed[rows] |= mirrored(library.cut_peaks(rows).arrays, queries.arrays)

    return removed, elsewhere[~removed[elsewhere.index] & (elsewhere.multimer == 1)]


def unlisted_scenario(split: Split, pool: Pool, settings: PoolSettings) -> Unlisted:
    molecules, keys = scenario_molecules(split), pool.structures.key.to_numpy()
    members, in_extra = dict(pool.members), {}
    for name, key in zip(molecules.molecule_id, molecules.key, strict=True):
        is_truth = keys[members[name]] == key
        truth_rows = members[name][is_truth]
        if len(truth_rows) and pool.structures.extra_level.iloc[truth_rows[0]] != NOT_IN_EXTRA:
            in_extra[name] = truth_rows[0]
        members[name] = members[name][~is_truth]

    wanted = round(settings.extra_coverage * len(molecules))
    tickets = lottery(text_hashes(in_extra), settings.seed, "coverage")
    covered = [list(in_extra)[i] for i in np.argsort(tickets)[:wanted]]
    rows = [in_extra[name] for name in covered]
    # New rows, since such a truth now ranks as the extra file's, while as a decoy it stays what it was.
    for offset, name in enumerate(covered):
        members[name] = np.where(pool.members[name] == in_extra[name], len(keys) + offset, pool.members[name])
    moved = pool.structures.iloc[rows].assign(level=lambda table: table.extra_level, in_database=False)
    changed = replace(
        pool,
        structures=pd.concat([pool.structures, moved], ignore_index=True),
        fingerprints=np.concatenate([pool.fingerprints, pool.fingerprints[rows]]),
        members=members,
    )
    hidden = molecules[~molecules.molecule_id.isin(covered)]
    return Unlisted(changed, dict(zip(hidden.molecule_id, hidden.key, strict=True)), wanted, len(covered))


def withheld(truths: pd.DataFrame, catalogue: Catalogue) -> dict[str, pd.DataFrame]:
    """Return, by each truth's key, the parents that its database loses: ``key``, ``smiles`` and ``mass``.

    A parent is a database structure that is one edit from a truth. A standard has about five, and a natural
    product that the database really lacks has 0.4. So all but one go.
    """
    losses = {}
    for key, parents in parents_of(truths, catalogue).items():
        tickets = lottery(text_hashes(parents.key), catalogue.settings.seed, "parent", key)
        losses[key] = parents.iloc[np.argsort(tickets)[1:]]
    return losses


def parents_of(truths: pd.DataFrame, catalogue: Catalogue) -> dict[str, pd.DataFrame]:
    names = (digest(TAG, catalogue.digest, NAMES) + truths.smiles).tolist()
    store = catalogue.resources.store("parents")
    found = store.fetch(names, lambda new: _search(truths.iloc[new], catalogue))
    tables = (pd.DataFrame(json.loads(text), columns=_COLUMNS) for text in found)
    return dict(zip(truths.key, tables, strict=True))


def _search(truths: pd.DataFrame, catalogue: Catalogue) -> list[str]:
    """Return each truth's parents as JSON. Every edit has its reverse, so they are among its own products."""
    say("Finding the parents of the unlisted molecules (once; they are cached)")
    resources, rows = catalogue.resources, truths[_COLUMNS].to_numpy().tolist()
    done = resources.compute.each(_products, rows, "Editing the truths", chunk=25)
    products = pd.DataFrame([row for made in done for row in made], columns=["truth", "smiles", "mass"])
    graphs = graph_hashes(products.smiles)
    alike = catalogue.shaped_like(products.mass.to_numpy(float), graphs)
    products = products[np.isin(graphs, graph_hashes(alike))]  # only these are worth keying
    products = products.assign(key=products.smiles.map(identify_all(products.smiles, resources).key))
    listed = one_per_key(identify_all(alike, resources))[_COLUMNS]
    pairs = products.loc[products.key != products.truth, ["truth", "key"]].drop_duplicates().merge(listed)
    pairs = pairs.sort_values("key")
    return [json.dumps(pairs.loc[pairs.truth == key, _COLUMNS].to_numpy().tolist()) for key in truths.key]


def _products(truth: tuple[str, str, float]) -> list[tuple[str, str, float]]:
    key, smiles, mass = truth
    edits = (edit for name in NAMES for edit in edits_of(name))
    return [(key, text, mass + edit.shift) for edit in edits for text in sorted(set(edit.products(smiles)))]
