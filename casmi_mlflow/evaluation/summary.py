"""The numbers that an evaluation comes to: per stratum, per cell and per resample."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from casmi_mlflow.evaluation.value import Evaluation
from casmi_mlflow.stats.bootstrap import estimate, resampled_means, seed_variance, widened
from casmi_mlflow.stats.casemix import standardiser
from casmi_mlflow.stats.cells import cell_table
from casmi_mlflow.stats.ranks import HITS


@dataclass(frozen=True)
class Summary:
    strata: dict[str, dict[str, Any]]
    cells: pd.DataFrame
    replicates: pd.DataFrame


def summarise(evaluation: Evaluation) -> Summary:
    parts = {stratum: _stratum(evaluation, stratum) for stratum in evaluation.strata}
    cells, replicates = (
        pd.concat({name: part[i] for name, part in parts.items()}, names=["stratum"]).reset_index(0)
        for i in (1, 2)
    )
    return Summary({name: part[0] for name, part in parts.items()}, cells, replicates)


def _stratum(evaluation: Evaluation, stratum: str) -> tuple[dict[str, Any], pd.DataFrame, pd.DataFrame]:
    molecules, membership = evaluation.of(stratum), evaluation.membership(stratum)
    settings, blind = evaluation.bootstrap, evaluation.blind(stratum)
    values = pd.DataFrame({"mrr": molecules.rr, "recall": molecules.recall})
    for name, rr in blind.items():
        values[f"{name}_mrr"], values[f"{name}_recall"] = rr, molecules[f"blind_recall_{name}"]
    counts = settings.counts(stratum, len(molecules))
    replicates = pd.DataFrame(resampled_means(counts, values.to_numpy()), columns=values.columns)
    raked = standardiser(membership, evaluation.target)
    replicates["mrr_standardised"] = raked.replicates(molecules.rr.to_numpy(), counts)
    means = values.mean().to_dict() | {"mrr_standardised": raked.mean(molecules.rr.to_numpy())}
    found = {
        name: estimate(mean, replicates[name].to_numpy(), settings.confidence) for name, mean in means.items()
    }
    between_seeds = seed_variance(evaluation.fits(stratum))
    mrr, standardised = (widened(found[name], between_seeds) for name in ("mrr", "mrr_standardised"))
    numbers = {
        "molecules": len(molecules),
        "spectra": int(molecules.spectra.sum()),
        "mrr": mrr.value,
        "se": mrr.se,
        "mrr_low": mrr.low,
        "mrr_high": mrr.high,
        "recall": found["recall"].value,
        "recall_low": found["recall"].low,
        "recall_high": found["recall"].high,
        **{f"hit_{k}": float(molecules[f"hit_{k}"].mean()) for k in HITS},
        "pool_recall": float(molecules.in_pool.mean()),
        "mrr_standardised": standardised.value,
        "mrr_standardised_se": standardised.se,
        "mrr_standardised_low": standardised.low,
        "mrr_standardised_high": standardised.high,
        "effective_molecules": raked.effective_size,
        "target_uncovered": raked.uncovered,
        "raking_gap": raked.gap,
        "unadjusted": raked.unadjusted,
        "candidates": {
            f"p{q}": float(np.percentile(molecules.candidates, q)) for q in (0, 10, 25, 50, 75, 90, 100)
        },
        "blind": {name: found[f"{name}_mrr"].value for name in blind},
    }
    return (
        numbers,
        cell_table(membership, values, counts, settings.confidence, settings.small_cell),
        replicates,
    )
