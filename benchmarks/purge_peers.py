"""The purge against its peers. Both sides run in the same call, on one core, and are timed in CPU seconds."""

import os
import random
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pandas as pd
from rdkit import Chem, DataStructs

from casmi_mlflow.chem.analogs import KEPT, MAX_NODES, MCES, UNDECIDED, AnalogSettings, judge
from casmi_mlflow.chem.fingerprints import BITS, fingerprints, highest_tanimoto
from casmi_mlflow.chem.keys import largest_fragment, parse
from casmi_mlflow.chem.mces.distance import THRESHOLD, mces_distance
from casmi_mlflow.runtime.compute import Compute

T = TypeVar("T")

DISTANCE = 10
SIMILARITY = 0.7


def mces_rate(
    held_out_groups: Sequence[Sequence[str]],
    library: Sequence[str],
    seed: int,
    structures: int = 2000,
    peer_pairs: int = 100,
) -> dict[str, float]:
    """Pairs settled per CPU second, with the Tanimoto criterion off.

    Ours judges a sample of the library against every group, parsing included. Once a structure has an analog
    in a group, its other pairs with that group count as settled. The peer gets a sample of the same pairs.
    """
    rng = random.Random(seed)
    sample = rng.sample(list(library), min(structures, len(library)))
    held_out = [text for group in held_out_groups for text in group]
    pairs = [(_fragment(rng.choice(held_out)), _fragment(rng.choice(sample))) for _ in range(peer_pairs)]
    _warm_up()
    status, ours = _timed(lambda: _our_status(held_out_groups, sample))
    _, peer = _timed(lambda: [_peer_distance(a, b) for a, b in pairs])
    settled = len(sample) * len(held_out)
    return {
        "structures": len(sample),
        "pairs": settled,
        "peer_pairs": peer_pairs,
        "seconds": ours,
        "peer_seconds": peer,
        "pairs_per_second": settled / ours,
        "peer_pairs_per_second": peer_pairs / peer,
        "speedup": (settled / ours) / (peer_pairs / peer),
        "undecided_share": float((status == UNDECIDED).mean(axis=1).max()),
    }


def mces_vectors(path: Path, limit: int | None = None) -> dict[str, float]:
    """Total time on the first ``limit`` reference pairs, each taken from its SMILES to its decision."""
    table = pd.read_csv(path, sep="\t", nrows=limit)
    pairs = list(zip(table.smiles_a, table.smiles_b, strict=True))
    near = table.distance.to_numpy() < DISTANCE
    _warm_up()
    status, ours = _timed(lambda: np.array([_our_status([[a]], [b])[0, 0] for a, b in pairs]))
    distances, peer = _timed(lambda: np.array([_peer_distance(a, b) for a, b in pairs]))
    return {
        "pairs": len(pairs),
        "seconds": ours,
        "peer_seconds": peer,
        "speedup": peer / ours,
        "analogs_missed": int((near & (status == KEPT)).sum()),
        "false_analogs": int((~near & (status == MCES)).sum()),
        "undecided": int((status == UNDECIDED).sum()),
        "peer_wrong": int((near != (distances < DISTANCE)).sum()),
    }


def mces_distances(path: Path) -> dict[str, float]:
    """`mces_distance` on the reference pairs, against the peer with the same definition."""
    table = pd.read_csv(path, sep="\t")
    _warm_up()
    mces_distance(["CCO"], ["CCN"])
    distances, ours = _timed(lambda: mces_distance(table.smiles_a.tolist(), table.smiles_b.tolist()))
    pairs = zip(table.smiles_a, table.smiles_b, strict=True)
    theirs, peer = _timed(lambda: [_peer_distance(a, b, THRESHOLD) for a, b in pairs])
    return {
        "pairs": len(table),
        "seconds": ours,
        "peer_seconds": peer,
        "speedup": peer / ours,
        "unequal": int((~np.isclose(distances, theirs)).sum()),
    }


def tanimoto_rate(held_out: Sequence[str], library: Sequence[str]) -> dict[str, float]:
    """The search alone: fingerprints, and FPSim2's index, are built before the clock starts."""
    from FPSim2 import FPSim2Engine
    from FPSim2.io import create_db_file

    packed_held = fingerprints(held_out)
    packed = fingerprints(library)
    vectors_held, vectors = (
        [DataStructs.CreateFromBinaryText(row.tobytes()) for row in rows] for rows in (packed_held, packed)
    )
    with tempfile.TemporaryDirectory() as folder:
        path = str(Path(folder, "library.h5"))
        records = ([_fragment(text), i] for i, text in enumerate(library))
        create_db_file(records, path, "smiles", "Morgan", {"radius": 2, "fpSize": BITS})
        engine = FPSim2Engine(path)

    def by_rdkit() -> np.ndarray:
        # One short list per library structure: its maximum costs less than turning long lists into arrays.
        bulk = DataStructs.BulkTanimotoSimilarity
        return np.array([max(bulk(vector, vectors_held)) >= SIMILARITY for vector in vectors])

    def by_fpsim2() -> np.ndarray:
        hits = np.zeros(len(library), bool)
        for vector in vectors_held:
            hits[engine.similarity(vector, SIMILARITY, n_workers=1)["mol_id"]] = True
        return hits

    highest_tanimoto(packed[:1], packed_held[:1])
    our_hits, ours = _timed(lambda: highest_tanimoto(packed, packed_held) >= SIMILARITY)
    rdkit_hits, rdkit = _timed(by_rdkit)
    fpsim2_hits, fpsim2 = _timed(by_fpsim2)
    return {
        "pairs": len(held_out) * len(library),
        "analogs": int(our_hits.sum()),
        "seconds": ours,
        "rdkit_seconds": rdkit,
        "fpsim2_seconds": fpsim2,
        "speedup_rdkit": rdkit / ours,
        "speedup_fpsim2": fpsim2 / ours,
        "disagreements_rdkit": int((our_hits != rdkit_hits).sum()),
        "disagreements_fpsim2": int((our_hits != fpsim2_hits).sum()),
    }


def _our_status(groups: Sequence[Sequence[str]], library: Sequence[str]) -> np.ndarray:
    settings = AnalogSettings(mces=DISTANCE, tanimoto=None, max_nodes=MAX_NODES, resolve_undecided=False)
    return judge(groups, library, settings, Compute(workers=1), None)


def _peer_distance(a: str, b: str, threshold: float = DISTANCE) -> float:
    """The peer is given our threshold, so that it too may stop once the answer is known."""
    from myopic_mces import MCES as myopic

    options: dict[str, Any] = {"msg": False, "threads": 1}
    return myopic(a, b, threshold=threshold, solver="PULP_CBC_CMD", solver_options=options)[1]


def _fragment(smiles: str) -> str:
    return Chem.MolToSmiles(largest_fragment(parse(smiles))) if "." in smiles else smiles


def _warm_up() -> None:
    """Keep imports and compilation off both clocks."""
    _our_status([["CCO"]], ["CCN"])
    _peer_distance("CCO", "CCN")


def _timed(work: Callable[[], T]) -> tuple[T, float]:
    def clock() -> float:
        times = os.times()  # the peer's solver runs in child processes
        return time.process_time() + times.children_user + times.children_system

    start = clock()
    result = work()
    return result, clock() - start
