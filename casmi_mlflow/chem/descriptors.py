"""What every candidate carries, computed alike from its working form so that no source shows."""

import gzip
import pickle
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from rdkit import Chem, RDConfig
from rdkit.Contrib.NP_Score.npscorer import scoreMol

from casmi_mlflow.chem.fingerprints import WORDS, fingerprint
from casmi_mlflow.chem.key_cache import TAG
from casmi_mlflow.chem.keys import largest_fragment, parse
from casmi_mlflow.runtime.cache import Resources

PRIORS = ("np_likeness", "chiral_count")
RECORD = np.dtype([*((name, "<f8") for name in PRIORS), ("fingerprint", "<u8", WORDS)])


def descriptors_of(smiles: Sequence[str], resources: Resources) -> np.ndarray:
    """Return a record array with the `PRIORS` and ``fingerprint``."""
    records = resources.remembered(f"descriptors-{TAG}", _record, smiles, "Describing candidates", chunk=1000)
    return np.frombuffer(b"".join(records), RECORD)


def _record(smiles: str) -> bytes:
    return record_of(parse(smiles))


def record_of(mol: Any) -> bytes:
    """Return one `RECORD`, which is all zeros for None."""
    record = np.zeros(1, RECORD)
    if mol is not None:
        centres = sum(one.type == Chem.StereoType.Atom_Tetrahedral for one in Chem.FindPotentialStereo(mol))
        record[0] = round(scoreMol(mol, _np_model()), 9), centres, fingerprint(largest_fragment(mol))
    return record.tobytes()


@cache
def _np_model() -> dict[int, float]:
    # RDKit's own loader prints, once in every worker.
    with gzip.open(Path(RDConfig.RDContribDir, "NP_Score", "publicnp.model.gz")) as file:
        return pickle.load(file)
