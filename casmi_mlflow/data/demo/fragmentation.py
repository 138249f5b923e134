"""Simulated MS/MS spectra. A piece's intensity depends on its mass alone, so analogs share peaks."""

from functools import lru_cache

import numpy as np
from rdkit import Chem

from casmi_mlflow.chem.adducts import ELECTRON
from casmi_mlflow.chem.cleavage import HYDROGEN, atom_masses, fragments
from casmi_mlflow.runtime.digests import lottery

_MAX_PIECES = 30


@lru_cache(maxsize=64)
def ions(smiles: str, positive: bool) -> tuple[np.ndarray, np.ndarray]:
    """The m/z of a structure's likeliest fragment ions, and how readily each forms."""
    mass, breaks, carbon_bonds = fragments(smiles)
    identity = (mass * 1e3).round().astype(np.uint64)
    ease = lottery(identity, positive) ** 3 * 0.25 ** (breaks - 1) * 0.3**carbon_bonds
    # An even-electron ion: each break gains or loses a hydrogen.
    moved = np.where(lottery(identity, "hydrogen") < 0.5, breaks, breaks - 2)
    mz = mass + moved * HYDROGEN + (HYDROGEN - ELECTRON) * (1 if positive else -1)
    order = np.argsort(-ease, kind="stable")
    order = order[mz[order] > 40]
    best = order[np.sort(np.unique(mz[order].round(3), return_index=True)[1])[:_MAX_PIECES]]
    return mz[best], ease[best]


@lru_cache(maxsize=64)
def _deep_ions(smiles: str, positive: bool) -> tuple[np.ndarray, np.ndarray]:
    """Pieces cut out by many breaks: an atom with all within three bonds of it. They mark a class."""
    mol = Chem.MolFromSmiles(smiles)
    mass = np.unique(((Chem.GetDistanceMatrix(mol) <= 3) @ atom_masses(mol)).round(4))
    ease = lottery((mass * 1e3).round().astype(np.uint64), "deep", positive)
    return mass + (HYDROGEN - ELECTRON) * (1 if positive else -1), 0.2 + 0.8 * ease


def simulate(
    smiles: str,
    precursor: float,
    positive: bool,
    energies: list[float],
    distortion: float,
    random: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """``distortion`` is the instrument effect: the share of real peaks that noise replaces."""
    mz, ease = ions(smiles, positive)
    ease = ease / ease.max() if len(ease) else ease
    height = sum(ease * np.exp(-(((mz / precursor - 1 + e / 70) / 0.45) ** 2)) for e in energies or [30.0])
    height = height * random.lognormal(0, 0.7, len(mz))
    deep, strength = _deep_ions(smiles, positive)
    mz, height = np.append(mz, deep), np.append(height, strength * random.lognormal(-1, 0.5, len(deep)))
    seen = (mz < precursor - 2) & (random.random(len(mz)) < 0.6 * (1 - distortion))
    noise = random.uniform(50, precursor, 6 + round(20 * distortion))
    mz = np.concatenate([mz[seen], noise, [precursor]])
    height = np.concatenate([height[seen], random.exponential(0.04, len(noise)), [random.uniform(0.01, 0.2)]])
    mz = (mz * (1 + random.normal(0, 4e-6, len(mz)))).round(4)
    order = np.argsort(mz)
    return mz[order], (height[order] / height.max()).round(5).clip(1e-5)
