"""Which library structures are analogs of held-out ones."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import Field, PositiveFloat, PositiveInt, ValidationError

from casmi_mlflow.chem.fingerprints import WORDS, fingerprint, highest_tanimoto
from casmi_mlflow.chem.keys import MAX_HEAVY_ATOMS, RDKIT_VERSION, largest_fragment, parse
from casmi_mlflow.chem.mces.branch_and_bound import NEAR, OPEN
from casmi_mlflow.chem.mces.decision import Batch, decide
from casmi_mlflow.chem.mces.graphs import Graph, graph
from casmi_mlflow.runtime.cache import KeyValueStore
from casmi_mlflow.runtime.compute import Compute
from casmi_mlflow.runtime.digests import digest
from casmi_mlflow.runtime.messages import CasmiError
from casmi_mlflow.runtime.settings import Settings

KEPT, TANIMOTO, MCES, UNDECIDED = np.int8(0), np.int8(1), np.int8(2), np.int8(3)

# Raise this with any change to the order of the search, which changes what a budget can decide.
KERNEL_VERSION = 1

MAX_NODES = 100_000  # for find_analogs, which reads no configuration
_CHUNK = 250
_SMALL_JOB_CHUNKS = 8


class AnalogSettings(Settings):
    """An analog is under ``mces`` away or at least ``tanimoto`` similar. None turns a criterion off."""

    mces: PositiveFloat | None
    tanimoto: Annotated[float, Field(gt=0, le=1)] | None
    max_nodes: PositiveInt
    resolve_undecided: bool


def find_analogs(
    held_out: Iterable[str], library: Iterable[str], mces: float | None = 10, tanimoto: float | None = 0.7
) -> np.ndarray:
    """Return one boolean per library SMILES: is it an analog of any held-out SMILES?

    An analog has a myopic MCES distance under ``mces``, or a Tanimoto similarity of at least ``tanimoto``.
    None turns a criterion off. SMILES are taken as drawn, and a salt by its largest fragment. The rare
    structure that the search cannot decide counts as an analog.

    >>> find_analogs(["CC(=O)Oc1ccccc1C(=O)O"], ["O=C(O)c1ccccc1O", "CCCCCCCCCCCCCCCCCC"]).tolist()
    [True, False]
    """
    if isinstance(held_out, str) or isinstance(library, str):
        raise CasmiError("find_analogs takes two lists of SMILES. Put a single SMILES in a list.")
    try:
        settings = AnalogSettings(mces=mces, tanimoto=tanimoto, max_nodes=MAX_NODES, resolve_undecided=False)
    except ValidationError as error:
        raise CasmiError(
            f"mces must be above 0, and tanimoto above 0 and at most 1; None turns either off. "
            f"Got mces={mces!r} and tanimoto={tanimoto!r}."
        ) from error
    return judge([list(held_out)], list(library), settings, Compute(), None)[0] != KEPT


def judge(
    groups: Sequence[Sequence[str]],
    library: Sequence[str],
    settings: AnalogSettings,
    compute: Compute,
    checkpoints: Path | None,
) -> np.ndarray:
    """Return the status of each library SMILES (columns) against each group of held-out SMILES (rows).

    Tanimoto is tried first. UNDECIDED means that no analog was proven and some pair ran out of budget.
    Finished chunks are kept in the file ``checkpoints``, so that a killed run resumes.
    """
    held_out = [sorted(set(map(str, group))) for group in groups]
    texts = list(map(str, library))  # RDKit refuses numpy's strings
    chunks = [texts[i : i + _CHUNK] for i in range(0, len(texts), _CHUNK)]
    question = digest(KERNEL_VERSION, RDKIT_VERSION, held_out, settings.model_dump())
    names = [digest(question, chunk) for chunk in chunks]
    store = KeyValueStore(checkpoints) if checkpoints else None
    done = store.get(names) if store else {}
    todo = [i for i, name in enumerate(names) if name not in done]

    read = [_read(group, settings) for group in held_out]
    job = settings, [(prints, Batch.of(graphs)) for prints, graphs in read]
    small = len(todo) <= _SMALL_JOB_CHUNKS
    if not small:
        _compile(settings)
    judged = compute.map(_judge_chunk, job, [chunks[i] for i in todo], "Finding analogs", small=small)
    for i, chunk_status in judged:
        done[names[todo[i]]] = chunk_status
        if store:
            store.put([(names[todo[i]], chunk_status)])

    status = np.empty((len(groups), len(texts)), np.int8)
    for i, (name, chunk) in enumerate(zip(names, chunks, strict=True)):
        rows = np.frombuffer(done[name], np.int8).reshape(len(groups), len(chunk))
        status[:, i * _CHUNK : (i + 1) * _CHUNK] = rows
    return status


def _judge_chunk(job: tuple[AnalogSettings, list[tuple[np.ndarray, Batch]]], chunk: list[str]) -> bytes:
    settings, groups = job
    prints, graphs = _read(chunk, settings)
    status = np.full((len(groups), len(chunk)), KEPT)
    for row, (held_prints, held) in zip(status, groups, strict=True):
        if settings.tanimoto is not None:
            row[highest_tanimoto(prints, held_prints) >= settings.tanimoto] = TANIMOTO
        if settings.mces is not None:
            left = np.flatnonzero(row == KEPT)
            batch = Batch.of([graphs[i] for i in left])
            outcome = decide(batch, held, settings.mces, settings.max_nodes, settings.resolve_undecided)
            row[left[outcome == NEAR]] = MCES
            row[left[outcome == OPEN]] = UNDECIDED
    return status.tobytes()


def _compile(settings: AnalogSettings) -> None:
    """Fill numba's disk cache here, so that the workers load the kernels instead of all compiling them."""
    prints, graphs = _read(["CC"], settings)
    highest_tanimoto(prints, prints)
    if settings.mces is not None:
        decide(Batch.of(graphs), Batch.of(graphs), 1, 1, resolve=False)


def _read(smiles: Sequence[str], settings: AnalogSettings) -> tuple[np.ndarray, list[Graph]]:
    """Return fingerprints and graphs, each only if its criterion is on."""
    prints = np.zeros((len(smiles), WORDS), np.uint64)
    graphs = []
    for row, text in zip(prints, smiles, strict=True):
        if (mol := parse(text)) is None:
            raise CasmiError(
                f"Cannot read {text!r} as a SMILES of 1 to {MAX_HEAVY_ATOMS} atoms. Correct or remove it."
            )
        mol = largest_fragment(mol)
        if settings.tanimoto is not None:
            row[:] = fingerprint(mol)
        if settings.mces is not None:
            graphs.append(graph(mol))
    return prints, graphs
