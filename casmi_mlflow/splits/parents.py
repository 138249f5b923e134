"""An unlisted truth's parents: the database's structures that are one edit away from it.

A standard has about five, and a natural product that the database really lacks has 0.4. So all but one go.
"""

import json
from collections import defaultdict

import numpy as np
import pandas as pd

from casmi_mlflow.chem.edits import NAMES, edits_of
from casmi_mlflow.chem.graph_hashes import graph_hashes
from casmi_mlflow.chem.key_cache import TAG, identify_all, one_per_key
from casmi_mlflow.runtime.digests import digest, lottery, text_hashes
from casmi_mlflow.runtime.progress import say
from casmi_mlflow.splits.catalogue import Catalogue

_CHUNK = 25
_COLUMNS = ["key", "smiles", "mass"]


def withheld(truths: pd.DataFrame, catalogue: Catalogue) -> dict[str, pd.DataFrame]:
    """By each truth's key, the parents that its database loses: ``key``, ``smiles`` and ``mass``."""
    losses = {}
    for key, parents in parents_of(truths, catalogue).items():
        tickets = lottery(text_hashes(parents.key), catalogue.settings.seed, "parent", key)
        losses[key] = parents.iloc[np.argsort(tickets)[1:]]
    return losses


def parents_of(truths: pd.DataFrame, catalogue: Catalogue) -> dict[str, pd.DataFrame]:
    names = dict(zip(truths.key, digest(TAG, catalogue.digest, NAMES) + truths.smiles, strict=True))
    store = catalogue.resources.store("parents")
    known = store.get(list(names.values()))
    if len(new := truths[~truths.key.map(names).isin(known)]):
        say("Finding the parents of the unlisted molecules (once; they are cached)")
        found = _search(new, catalogue)
        known |= (added := {names[key]: json.dumps(found[key]) for key in new.key})
        store.put(added.items())
    return {key: pd.DataFrame(json.loads(known[name]), columns=_COLUMNS) for key, name in names.items()}


def _search(truths: pd.DataFrame, catalogue: Catalogue) -> dict[str, list[list[object]]]:
    """Every edit has its reverse, so a truth's parents are among its own products."""
    resources, rows = catalogue.resources, truths[_COLUMNS].to_numpy().tolist()
    chunks = [rows[start : start + _CHUNK] for start in range(0, len(rows), _CHUNK)]
    done = resources.compute.map(_products, None, chunks, "Editing the truths", small=len(chunks) < 8)
    products = pd.DataFrame([row for _, made in done for row in made], columns=["truth", "smiles", "mass"])
    graphs = graph_hashes(products.smiles)
    alike = catalogue.shaped_like(products.mass.to_numpy(float), graphs)
    products = products[np.isin(graphs, graph_hashes(alike))]  # only these are worth keying
    products = products.assign(key=products.smiles.map(identify_all(products.smiles, resources).key))
    listed = one_per_key(identify_all(alike, resources))[_COLUMNS]
    pairs = products.loc[products.key != products.truth, ["truth", "key"]].drop_duplicates().merge(listed)
    by_truth = pairs.sort_values("key").groupby("truth")
    return defaultdict(list, {key: own[_COLUMNS].to_numpy().tolist() for key, own in by_truth})


def _products(_: None, truths: list[tuple[str, str, float]]) -> list[tuple[str, str, float]]:
    return [
        (key, product, mass + edit.shift)
        for key, smiles, mass in truths
        for name in NAMES
        for edit in edits_of(name)
        for product in sorted(set(edit.products(smiles)))
    ]
