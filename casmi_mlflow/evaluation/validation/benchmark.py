"""The numbers that only the evaluation of a given test set comes to."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from casmi_mlflow.evaluation.given import LEAKS, TEST
from casmi_mlflow.evaluation.validation.cautions import run_cautions
from casmi_mlflow.evaluation.value import Evaluation
from casmi_mlflow.stats.bootstrap import bca_interval, estimate, resampled_means
from casmi_mlflow.stats.ranks import ZERO

#: MassSpecGym's names for our columns, and its intervals.
_RETRIEVAL = {"hit_rate_1": "hit_1", "hit_rate_5": "hit_5", "hit_rate_20": "hit_20", "mces_1": "mces_1"}
_DE_NOVO = {
    f"top_{k}_{theirs}": f"{ours}_{k}"
    for k in (1, 10)
    for theirs, ours in (("accuracy", "hit"), ("max_tanimoto_sim", "tanimoto"), ("mces_dist", "mces"))
}
_BCA_CONFIDENCE, _BCA_RESAMPLES = 0.999, 20_000


def leakage_numbers(evaluation: Evaluation) -> dict[str, dict[str, Any]] | None:
    """For each way of having been seen: how many truths, and their MRR. None without a library."""
    molecules, counts = evaluation.of(TEST), evaluation.counts(TEST)
    if "leak" not in molecules:
        return None
    groups: dict[str, dict[str, Any]] = {}
    for name in LEAKS:
        inside = (molecules.leak == name).to_numpy()
        groups[name] = {
            "molecules": int(inside.sum()),
            "share": float(inside.mean()),
            "mrr": None,
            "se": None,
        }
        if inside.any():
            with np.errstate(invalid="ignore"):  # a resample may hold none of a small group
                groups[name] |= _mean_of(molecules.rr[inside], counts[inside], evaluation, "mrr")
    return groups


def massspecgym_numbers(evaluation: Evaluation, is_retrieval: bool) -> dict[str, dict[str, float]]:
    """Each with MassSpecGym's interval over spectra as ``bca_*``, and ours over structures."""
    molecules, counts = evaluation.of(TEST), evaluation.counts(TEST)
    wanted = (_RETRIEVAL if is_retrieval else {}) | (
        _DE_NOVO if "mces_10" in molecules or not is_retrieval else {}
    )
    numbers = {}
    for name, column in wanted.items():
        if column in molecules:
            low, high = bca_interval(
                molecules[column].to_numpy(), _BCA_CONFIDENCE, _BCA_RESAMPLES, evaluation.bootstrap.seed
            )
            numbers[name] = _mean_of(molecules[column], counts, evaluation, "value") | {
                "bca_low": low,
                "bca_high": high,
            }
    return numbers


def benchmark_cautions(
    evaluation: Evaluation, numbers: dict[str, Any], assumed_adducts: int
) -> Iterator[str]:
    molecules = evaluation.of(TEST)
    yield from run_cautions(evaluation.info)
    if unusable := numbers["unusable"]:
        reasons = ", ".join(f"{reason} {count:,}" for reason, count in unusable.items())
        yield f"{sum(unusable.values()):,} molecules cannot be used, and score 0: {reasons}."
    if numbers["unanswered"]:
        yield f"{numbers['unanswered']:,} molecules were not answered, and score 0."
    if assumed_adducts:
        yield f"{assumed_adducts:,} molecules state no adduct, so those of predict.adducts were tried."
    if evaluation.info.pool and (lacking := int((~molecules.in_pool & (molecules.problem == "")).sum())):
        yield f"{lacking:,} truths are not among their candidates."
    if (structures := molecules.key.nunique()) < evaluation.info.config["checks"]["few_molecules"]:
        yield f"The test set has too few structures ({structures}) for the intervals to be trusted."
    best = max(numbers["blind"], key=numbers["blind"].get)
    if numbers["mrr"] <= numbers["blind"][best] + ZERO:
        yield (
            f"The method does not beat the blind baseline {best}, which scores {numbers['blind'][best]:.3f}."
        )


def _mean_of(values: pd.Series, counts: np.ndarray, evaluation: Evaluation, name: str) -> dict[str, float]:
    mean = estimate(
        values.mean(), resampled_means(counts, values.to_numpy()), evaluation.bootstrap.confidence
    )
    return {name: mean.value, "se": mean.se, "low": mean.low, "high": mean.high}
