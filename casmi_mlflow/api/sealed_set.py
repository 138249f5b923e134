"""The molecules that `confirm` asks about: which they are, and whether they are fit to confirm a gain."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from casmi_mlflow.comparison.confirmation import FILE
from casmi_mlflow.comparison.verdict import Verdict
from casmi_mlflow.config.given_tests import sealed_questions
from casmi_mlflow.config.inputs import Inputs
from casmi_mlflow.data.peak_hash import peak_hashes
from casmi_mlflow.data.queries import query_path, read_unknowns
from casmi_mlflow.evaluation.value import Evaluation
from casmi_mlflow.runtime.digests import digest
from casmi_mlflow.runtime.errors import CasmiError
from casmi_mlflow.splits.sealed import draw_sealed, families
from casmi_mlflow.tracking.runs.loading import times_scored
from casmi_mlflow.tracking.store import TrackingStore

_FEWEST_FAMILIES = 10


@dataclass(frozen=True)
class SealedSet:
    """``truths`` has a short digest of each structure, and ``file`` the name of the user's file, if any."""

    drawn_like: str
    truths: list[str]
    file: str | None

    @classmethod
    def of(cls, inputs: Inputs) -> "SealedSet":
        """Find the set without fitting anything, and refuse one that could not confirm."""
        if file := inputs.config.test:
            drawn_like, molecules = FILE, _molecules_of_file(inputs, file)
        else:
            drawn_like, funnel = draw_sealed(
                inputs.split, inputs.reference_database(), inputs.config.split_settings, inputs.resources
            )
            molecules = inputs.library.structures.iloc[funnel.spectra.structure.unique()]
        if (count := len(set(families(molecules)))) < _FEWEST_FAMILIES:
            raise CasmiError(
                f"{file or 'The sealed set'} has {count} families of similar structures, and a standard "
                f"error needs at least {_FEWEST_FAMILIES}. Nothing was opened. Give spectra of more varied "
                "molecules, each with its SMILES, as test=FILE."
            )
        truths = sorted({digest(key)[:10] for key in molecules.get("metric_key", molecules.key)})
        return cls(drawn_like, truths, Path(file).name if file else None)


def _molecules_of_file(inputs: Inputs, file: str) -> pd.DataFrame:
    asked = inputs.library.spectra.cut_hash.to_numpy()[inputs.split.queries.spectrum]
    if count := np.isin(peak_hashes(read_unknowns(query_path(file)).peaks), asked).sum():
        raise CasmiError(
            f"{file} holds {count:,} of the spectra that the methods were selected on, so it cannot confirm "
            "them. Take those out."
        )
    return sealed_questions(inputs).strata[0].answer_key


def notes_on_opening(store: TrackingStore, verdict: Verdict, selected_on: Evaluation) -> Iterator[str]:
    """Say what limits the result of an opening."""
    molecules, info = verdict.baseline.molecules, verdict.baseline.info
    yield from (note for note in verdict.notes if "replicated" in note)
    if not info.given_test:
        yield from (note for note in verdict.notes if "selection_fitting" in note)
        return
    yield (
        "selection_fitting was not checked, as a file has no peers. If its molecules were chosen as the "
        "library's were, a gain that comes from that choice holds here too."
    )
    if shared := int(molecules.metric_key.isin(selected_on.molecules.key).sum()):
        yield f"{shared:,} of these structures are also in the strata, on which the gain was selected."
    if "leak" in molecules and (own := int((molecules.leak == "own_spectra").sum())):
        yield f"{own:,} truths have spectra in training. benchmark.purge=true would have taken them out."
    if scored := times_scored(store, info.split):
        yield (
            f"This file was scored by {scored:,} benchmarks before. If you chose by those, it was not sealed."
        )
    if len(molecules) < info.config["checks"]["few_molecules"]:
        yield f"{len(molecules)} molecules are too few for the standard error to be trusted."
