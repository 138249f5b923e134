"""Checks on the scorer itself: silent dependence on its batch, and what it was trained on."""

from typing import Any

import numpy as np
from pydantic import PositiveFloat, PositiveInt

from casmi_mlflow.chem.analogs import KEPT
from casmi_mlflow.chem.key_cache import identify_all, one_per_key
from casmi_mlflow.data.readers.structures import read_structures
from casmi_mlflow.evaluation.prepared import PreparedSplit
from casmi_mlflow.evaluation.scoring import Fitted, ranked, score_batch
from casmi_mlflow.runtime.errors import CasmiError
from casmi_mlflow.runtime.files import existing_file
from casmi_mlflow.runtime.settings import Settings
from casmi_mlflow.scorers.blind import Blind
from casmi_mlflow.scorers.submission import Submission
from casmi_mlflow.splits.purge import PurgeSettings, analog_status

PASSED, FAILED, NOT_RUN = "passed", "failed", "not run"
CLEAN, CONTAMINATED, UNVERIFIED = "clean", "contaminated", "unverified"


class CheckSettings(Settings):
    batch_sample: PositiveInt
    batch_tolerance: PositiveFloat
    cell_adduct: str
    cell_energies: str
    cell_mass: tuple[float, float]
    few_molecules: PositiveInt


def batch_check(
    fitted: Fitted, rows: np.ndarray, scores: list[np.ndarray], settings: CheckSettings
) -> dict[str, Any]:
    """Score a few molecules again, alone and then with their candidates reversed, and compare."""
    prepared, sample = fitted.prepared, [i for i, found in enumerate(scores) if len(found) > 1]
    if isinstance(fitted.scorer, Blind | Submission) or not sample:
        return {"status": NOT_RUN}
    queries = prepared.queries(fitted.stratum, fitted.own_swaps[0])
    with prepared.view(fitted.stratum, fitted.seed).recomputing():
        for i in sample[:: -(-len(sample) // settings.batch_sample)]:
            query = queries[rows[i]]
            members = prepared.pool.members[query.molecule_id]
            for step, cause in ((1, "the other molecules in its batch"), (-1, "the order of its candidates")):
                again = score_batch((fitted.scorer, prepared.candidates), ([query], [members[::step]]))[0][
                    ::step
                ]
                again = ranked(prepared, query.molecule_id, again).scores
                scale = np.abs(scores[i][np.isfinite(scores[i])]).max(initial=0)
                if not np.allclose(again, scores[i], rtol=0, atol=settings.batch_tolerance * scale):
                    detail = f"the scores of {query.molecule_id} change with {cause}, or from call to call"
                    return {"status": FAILED, "detail": detail}
    return {"status": PASSED}


def training_check(prepared: PreparedSplit, trained_on: str | None, pretrained: bool) -> dict[str, Any]:
    """Put the structures that a model was trained on elsewhere through the split's own purge."""
    if trained_on is None:
        return {"status": UNVERIFIED if pretrained else CLEAN}
    path, split = existing_file(trained_on, "list of training structures"), prepared.split
    identities = identify_all(read_structures(path, "list of training structures").smiles, prepared.resources)
    declared = one_per_key(identities)
    if declared.empty:
        raise CasmiError(f"trained_on={trained_on} holds no structure that can be read.")
    held_out = [split.of(stratum) for stratum in split.strata]
    settings = PurgeSettings(**split.info["settings"]["purge"])
    status = analog_status(
        [held.smiles.tolist() for held in held_out], declared.smiles.tolist(), settings, prepared.resources
    )
    leaks = {}
    for stratum, held, row in zip(split.strata, held_out, status, strict=True):
        same = declared.key.isin(held.key).to_numpy()
        leaks[stratum] = {"held_out": int(same.sum()), "analogs": int(((row != KEPT) & ~same).sum())}
    unreadable = int((identities.key == "").sum())
    leaked = any(any(counts.values()) for counts in leaks.values())
    verdict = CONTAMINATED if leaked else UNVERIFIED if unreadable else CLEAN
    return {"status": verdict, "declared": len(declared), "unreadable": unreadable, "leaks": leaks}
