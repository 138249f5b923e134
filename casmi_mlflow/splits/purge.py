"""Taking out of training everything that could give a held-out molecule away."""

from collections.abc import Mapping
from typing import Literal

import numpy as np
import pandas as pd

from casmi_mlflow.chem import analogs
from casmi_mlflow.chem.analogs import KEPT
from casmi_mlflow.chem.key_cache import TAG, identify_all, one_per_key
from casmi_mlflow.data.readers.structures import read_structures
from casmi_mlflow.data.spectral_library import Library
from casmi_mlflow.runtime.cache import Resources
from casmi_mlflow.runtime.digests import digest
from casmi_mlflow.runtime.files import existing_file
from casmi_mlflow.runtime.messages import CasmiError

# The floor under comparisons and sweeps. Settings may go further, so these cannot be settings.
PROTOCOL_MCES = 10
PROTOCOL_TANIMOTO = 0.7
Rung = Literal["library", "key", "tanimoto", "full"]
REASONS = ("kept", "same_library", "held_out_key", "tanimoto", "mces", "undecided", "repeated_peaks")
_CODE = {reason: np.int8(i) for i, reason in enumerate(REASONS)}
_FROM_STATUS = {analogs.TANIMOTO: "tanimoto", analogs.MCES: "mces", analogs.UNDECIDED: "undecided"}


class PurgeSettings(analogs.AnalogSettings):
    scope: Literal["stratum", "joint"]
    rung: Rung

    def criteria(self) -> analogs.AnalogSettings:
        """Return the analog criteria that this rung applies."""
        return analogs.AnalogSettings(
            mces=self.mces if self.rung == "full" else None,
            tanimoto=self.tanimoto if self.rung in ("full", "tanimoto") else None,
            max_nodes=self.max_nodes,
            resolve_undecided=self.resolve_undecided,
        )

    def shortfalls(self) -> list[str]:
        """Return how this is weaker than the protocol; empty if it is not."""
        weaker = [] if self.rung == "full" else [f"purge.rung={self.rung} is a leaky ladder rung"]
        if self.mces is None or self.mces < PROTOCOL_MCES:
            weaker.append(f"purge.mces={self.mces} is weaker than the protocol's {PROTOCOL_MCES}")
        if self.tanimoto is None or self.tanimoto > PROTOCOL_TANIMOTO:
            weaker.append(f"purge.tanimoto={self.tanimoto} is weaker than the protocol's {PROTOCOL_TANIMOTO}")
        return weaker


def analog_status(
    held_out: list[list[str]], smiles: list[str], settings: PurgeSettings, resources: Resources
) -> np.ndarray:
    """Return the status of each structure against each group of held-out ones, resumed from the cache."""
    criteria = settings.criteria()
    if criteria.mces is None and criteria.tanimoto is None:
        return np.full((len(held_out), len(smiles)), KEPT, np.int8)
    distinct = [group for i, group in enumerate(held_out) if group not in held_out[:i]]
    checkpoints = resources.cache_dir / "purge.sqlite"
    status = analogs.judge(distinct, smiles, criteria, resources.compute, checkpoints)
    return status[[distinct.index(group) for group in held_out]]


def purge(
    library: Library, queries: Mapping[str, np.ndarray], settings: PurgeSettings, resources: Resources
) -> dict[str, np.ndarray]:
    """Return, for each stratum's query spectra, the position in `REASONS` of every library spectrum."""
    spectra = library.spectra
    smiles = library.structures.smiles
    structure = spectra.structure.to_numpy()
    held_out = [np.unique(structure[rows]) for rows in queries.values()]
    groups = [smiles.iloc[held].tolist() for held in held_out]
    statuses = analog_status(groups, smiles.tolist(), settings, resources)
    reasons_by_stratum = {}
    for (name, rows), held, status in zip(queries.items(), held_out, statuses, strict=True):
        asked = spectra.iloc[rows]
        if settings.rung == "library":
            same_library = spectra.library.isin(asked.library).to_numpy()
            reasons_by_stratum[name] = np.where(same_library, _CODE["same_library"], _CODE["kept"])
            continue
        reason = np.zeros(len(smiles), np.int8)
        for value, label in _FROM_STATUS.items():
            reason[status == value] = _CODE[label]
        reason[held] = _CODE["held_out_key"]
        reason = reason[structure]
        reason[repeats_peaks(spectra, asked) & (reason == 0)] = _CODE["repeated_peaks"]
        reasons_by_stratum[name] = reason
    if settings.scope == "joint":
        stacked = np.stack(list(reasons_by_stratum.values()))
        first = np.where(stacked == 0, len(REASONS), stacked).min(axis=0) % len(REASONS)
        return dict.fromkeys(reasons_by_stratum, first.astype(np.int8))
    return reasons_by_stratum


def repeats_peaks(spectra: pd.DataFrame, asked: pd.DataFrame) -> np.ndarray:
    """Tell which spectra have the peak list of one that is ``asked``, whole or cut at the precursor."""
    lists = np.concatenate([asked.peaks_hash, asked.cut_hash])
    return np.isin(spectra.peaks_hash, lists) | np.isin(spectra.cut_hash, lists)


def account(library: Library, reasons: np.ndarray) -> list[dict[str, str | int]]:
    """Count the spectra and structures per reason. A structure counts as kept while any of its spectra is."""
    per_structure = np.full(len(library.structures), len(REASONS), np.int8)
    np.minimum.at(per_structure, library.spectra.structure.to_numpy(), reasons)
    spectra, structures = (np.bincount(codes, minlength=len(REASONS)) for codes in (reasons, per_structure))
    unusable = [(reason, count, 0) for reason, count in library.dropped.items()]
    rows = [*zip(REASONS, spectra.tolist(), structures.tolist(), strict=True), *unusable]
    return [{"reason": reason, "spectra": n, "structures": m} for reason, n, m in rows]


def declared_structures(file: str, what: str, resources: Resources) -> tuple[pd.DataFrame, int]:
    """Return one working form for each key in the file, and the number of structures that cannot be read."""
    identities = identify_all(read_structures(existing_file(file, what), what).smiles, resources)
    declared = one_per_key(identities)
    if declared.empty:
        raise CasmiError(f"The {what} {file} holds no structure that can be read.")
    return declared, int((identities.key == "").sum())


def are_clear(
    molecules: pd.DataFrame, seen: pd.DataFrame, settings: PurgeSettings, resources: Resources
) -> np.ndarray:
    """Tell whether each molecule is none of the ``seen`` structures, and no analog of one."""
    clear = ~molecules.key.isin(seen.key).to_numpy()
    (status,) = analog_status([seen.smiles.tolist()], molecules.smiles[clear].tolist(), settings, resources)
    clear[clear] = status == KEPT
    return clear


def possible_truths(
    members: pd.Series, library: Library, training: np.ndarray, purge: PurgeSettings, resources: Resources
) -> set[str]:
    """Return those keys of database ``members`` that could have been truths. Scorers never see this mark."""
    # A peer is in the library and the reference database, and has neither spectra nor an analog in training.
    structures = library.structures
    trained = structures.iloc[np.unique(library.spectra.structure.to_numpy()[training])]
    standards = structures[structures.key.isin(members) & ~structures.key.isin(trained.key)]

    # Kept for each structure, since even a finished search would read the whole training set again.
    question = digest(TAG, "".join(trained.smiles), purge.criteria().model_dump())
    names, store = (question + standards.key).tolist(), resources.store("peers")
    answers = store.fetch(
        names, lambda new: map(str, are_clear(standards.iloc[new], trained, purge, resources))
    )
    return {key for key, answer in zip(standards.key, answers, strict=True) if answer == "True"}
