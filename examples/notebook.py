"""A method as a notebook would hold it. It reads one competition folder and knows nothing of casmi-mlflow.

    python examples/notebook.py DIR/s_np_tims

A candidate scores the query's peaks that one broken bond explains, weighted by their rarity in training.
"""

import math
import sys
from collections import Counter
from collections.abc import Iterable
from functools import cache
from pathlib import Path

import pandas as pd
from rdkit import Chem
from rdkit.Chem.rdMolDescriptors import CalcExactMolWt


def count_peaks(peak_lists: Iterable[Iterable[float]]) -> Counter[int]:
    return Counter(round(mz) for peaks in peak_lists for mz in peaks)


@cache
def explained(smiles: str) -> set[int]:
    mol, masses = Chem.MolFromSmiles(smiles), set()
    for bond in mol.GetBonds():
        if not bond.IsInRing():
            pieces = Chem.GetMolFrags(Chem.FragmentOnBonds(mol, [bond.GetIdx()]), asMols=True)
            masses |= {
                round(CalcExactMolWt(piece)) + hydrogens for piece in pieces for hydrogens in (-2, 0, 2)
            }
    return masses


def ranked(
    counts: Counter[int], peak_lists: Iterable[Iterable[float]], candidates: Iterable[str]
) -> list[str]:
    """Best first. Ties keep the candidates' order, which is a shuffle."""
    peaks = sorted(count_peaks(peak_lists))
    return sorted(
        candidates,
        key=lambda smiles: -sum(1 / math.log(2 + counts[mz]) for mz in peaks if mz in explained(smiles)),
    )


def main(folder: Path) -> None:
    counts = count_peaks(pd.read_parquet(folder / "train.parquet", columns=["ms2_mzs"]).ms2_mzs)
    # The folder `known` has no swapped queries.
    for suffix in ("", "_swapped") if (folder / "test_swapped.parquet").is_file() else ("",):
        candidates = (
            pd.read_parquet(folder / f"candidates{suffix}.parquet").groupby("molecule_id").smiles.agg(list)
        )
        guesses = {
            molecule: ";".join(ranked(counts, spectra.ms2_mzs, candidates.get(molecule, ["C"]))[:25])
            for molecule, spectra in pd.read_parquet(folder / f"test{suffix}.parquet").groupby("molecule_id")
        }
        pd.Series(guesses, name="smiles").rename_axis("molecule_id").to_csv(
            folder / f"submission{suffix}.csv"
        )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
