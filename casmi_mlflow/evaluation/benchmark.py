"""Given test set + method -> Evaluation, and the numbers that it comes to."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from casmi_mlflow.evaluation.cautions import run_cautions
from casmi_mlflow.evaluation.checks import check_declared
from casmi_mlflow.evaluation.de_novo import de_novo_columns
from casmi_mlflow.evaluation.given import LEAKS, TEST, GivenTest, leaks
from casmi_mlflow.evaluation.info import RunInfo
from casmi_mlflow.evaluation.method import Method
from casmi_mlflow.evaluation.outcomes import list_table, molecule_table
from casmi_mlflow.evaluation.run import RunSettings, method_facts
from casmi_mlflow.evaluation.sitting import Sitting
from casmi_mlflow.evaluation.value import Evaluation
from casmi_mlflow.runtime.errors import CasmiError
from casmi_mlflow.runtime.progress import say
from casmi_mlflow.scorers.framework.inputs import scorer_inputs
from casmi_mlflow.stats.bootstrap import bca_interval, estimate, resampled_means
from casmi_mlflow.stats.protocol import Protocol, Stratum
from casmi_mlflow.stats.ranks import ZERO

_PROTOCOL = Protocol(deciding=TEST, strata=(Stratum(name=TEST, holds="the given test set"),))
#: MassSpecGym's names for our columns, and its intervals.
_RETRIEVAL = {"hit_rate_1": "hit_1", "hit_rate_5": "hit_5", "hit_rate_20": "hit_20", "mces_1": "mces_1"}
_DE_NOVO = {
    f"top_{k}_{theirs}": f"{ours}_{k}"
    for k in (1, 10)
    for theirs, ours in (("accuracy", "hit"), ("max_tanimoto_sim", "tanimoto"), ("mces_dist", "mces"))
}
_BCA_CONFIDENCE, _BCA_RESAMPLES = 0.999, 20_000


def evaluate_test(given: GivenTest, method: Method, settings: RunSettings, with_mces: bool) -> Evaluation:
    """``with_mces`` measures how far the first answer is from the truth, even if the method only ranks."""
    task, truths = given.task, given.truths
    if method.make().computes and not truths.spectra.any():
        raise CasmiError(
            "The test file has no usable spectra, so it serves only scorer=table and scorer=submission."
        )
    inputs = scorer_inputs(method.config(), method.given, task.resources)
    training = check_declared(
        method, {TEST: truths[truths.key != ""].assign(key=truths.metric_key)}, given.purge, task.resources
    )
    say(f"Evaluating {len(truths):,} molecules")
    sitting = Sitting(method, settings.checks)
    ((examiner, answers),) = sitting.answer(task, truths, None)
    molecules = molecule_table(examiner, answers, task.proposals.settings.ppm)
    if with_mces and not answers.open_ended:
        molecules = molecules.assign(**de_novo_columns(examiner, answers.first, top=[1]))
    if len(task.training.permitted):
        library = task.training.library
        trained = library.structures.iloc[library.spectra.structure.iloc[task.training.permitted].unique()]
        molecules["leak"] = leaks(truths, trained, given.purge, task.resources)
    info = RunInfo(
        **method_facts(sitting, inputs, training, settings),
        split=given.digest,
        pool=task.pool.digest if task.has_pool else "",
        shortfalls=[],
        target=task.training.target,
        purge={},
        filters={},
        unreadable_candidates=task.pool.unreadable,
        protocol=_PROTOCOL,
        no_known=None,
        given_test=True,
    )
    return Evaluation(molecules, given.shares, list_table(truths, answers), info)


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
        yield (
            f"{assumed_adducts:,} molecules state no adduct, and were given the commonest of their polarity."
        )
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
