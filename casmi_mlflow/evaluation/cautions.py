"""Reasons not to take an evaluation's numbers at face value, as sentences."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from casmi_mlflow.chem.keys import PINNED_RDKIT, RDKIT_VERSION
from casmi_mlflow.evaluation.checks import CONTAMINATED, FAILED, UNVERIFIED, CheckSettings
from casmi_mlflow.evaluation.info import RunInfo
from casmi_mlflow.evaluation.value import Evaluation
from casmi_mlflow.stats.cells import UNCLASSIFIED
from casmi_mlflow.stats.evidence import SWAPPED
from casmi_mlflow.stats.ranks import ZERO

_RAKING_GAP = 0.01
_UNSCORED = 0.5


def cautions(
    evaluation: Evaluation, strata: dict[str, dict[str, Any]], checks: CheckSettings, production_median: float
) -> list[str]:
    warnings = [*run_cautions(evaluation.info)]
    if not evaluation.target.classes and (evaluation.molecules.superclass == UNCLASSIFIED).all():
        warnings.append(
            "The pool has no classes, so there are no cells by class, and the standardised MRR does not "
            "adjust for them. Give it the columns np_classifier_pathway and np_classifier_superclass."
        )
    for stratum, numbers in strata.items():
        sentences = (
            *_of_numbers(numbers, checks, production_median),
            *_of_scores(evaluation, stratum),
            *_of_baselines(evaluation, stratum, checks),
        )
        warnings += [f"{stratum}: {sentence}" for sentence in sentences]
    return warnings


def run_cautions(info: RunInfo) -> Iterator[str]:
    yield from info.scorer_warnings
    if RDKIT_VERSION != PINNED_RDKIT:
        yield f"RDKit is {RDKIT_VERSION}, not {PINNED_RDKIT}: some keys may differ from the competition's."
    for shortfall in info.shortfalls:
        yield f"{shortfall}. The scores are inflated, and the run cannot be compared."
    if info.batch_check.status == FAILED:
        yield f"The batch check failed: {info.batch_check.detail}. The run cannot be accepted."
    training = info.training_check
    if training.status == CONTAMINATED:
        leaks = "; ".join(
            f"{stratum}: {leak.held_out} held out, {leak.analogs} analogs"
            for stratum, leak in training.leaks.items()
        )
        yield (
            f"Contaminated: the model's training structures leak ({leaks}). The run cannot be accepted. "
            "strata.avoid=FILE draws molecules that are clear of them."
        )
    elif training.status == UNVERIFIED and training.unreadable:
        yield f"Unverified: {training.unreadable} declared training structures cannot be read. Correct them."
    elif training.status == UNVERIFIED:
        yield (
            "Unverified: the model was trained elsewhere. List its training structures with trained_on=FILE."
        )
    if info.no_known:
        yield f"The known scenario is not available, so the mixture is without it: {info.no_known}."
    if info.extra_covered < info.extra_wanted:
        yield (
            f"pool.extra_coverage asks for {info.extra_wanted} unlisted molecules in the extra files, but "
            f"they hold the truths of only {info.extra_covered}."
        )
    if info.unreadable_candidates:
        yield f"{info.unreadable_candidates:,} structures in the pool files cannot be read and were left out."


def _of_numbers(numbers: dict[str, Any], checks: CheckSettings, production_median: float) -> Iterator[str]:
    if (median := numbers["candidates"]["p50"]) < production_median / 2:
        yield (
            f"the pool is thin, a median of {median:g} candidates against {production_median:g} in "
            "production. Scores and gains will shrink there."
        )
    if numbers.get("unanswered"):
        yield f"{numbers['unanswered']:,} molecules were not answered, and score 0."
    if numbers["molecules"] < checks.few_molecules:
        yield f"only {numbers['molecules']} molecules, too few for the intervals to be trusted."
    if numbers["raking_gap"] > _RAKING_GAP:
        yield f"the case mix misses a target margin by {numbers['raking_gap']:.0%}; some cells are empty."
    if SWAPPED not in numbers["blind"]:
        yield "swapped was not checked. Run the method on test_swapped.parquet too."


def _of_scores(evaluation: Evaluation, stratum: str) -> Iterator[str]:
    molecules, blind = evaluation.of(stratum), evaluation.blind(stratum)
    if molecules.unscored.sum() > _UNSCORED * molecules.candidates.sum():
        yield f"{molecules.unscored.sum() / molecules.candidates.sum():.0%} of the candidates are unscored."
    if (
        SWAPPED in blind
        and not np.allclose(molecules.rr, blind["chance"])
        and np.allclose(molecules.rr, blind[SWAPPED])
    ):
        yield (
            "swapping the peaks changes nothing. The scorer is a prior, or caches by molecule_id and not "
            "query_id."
        )


def _of_baselines(evaluation: Evaluation, stratum: str, checks: CheckSettings) -> Iterator[str]:
    molecules, blind = evaluation.of(stratum), evaluation.blind(stratum)
    if any(guard.name == stratum and guard.library_truths for guard in evaluation.protocol.guards):
        provenance = blind.pop("provenance")  # no honest scorer is expected to beat it here
        yield (
            "the absolute MRR is optimistic. Its truths are in the pool only as library structures without "
            f"spectra, which alone scores {provenance.mean():.3f}."
        )
        auc = molecules.marked_decoy_auc.dropna()
        if len(auc) > 1 and auc.mean() - 0.5 > 2 * auc.sem() + ZERO:
            yield (
                f"the scorer ranks decoys of that kind above other decoys (AUC {auc.mean():.2f}), so part of "
                "its score here may come from where a candidate is from."
            )
    cells = evaluation.membership(stratum)
    cells = cells[(cells.adduct == checks.cell_adduct) & (cells.energies == checks.cell_energies)]
    low, high = checks.cell_mass
    shares = np.bincount(cells.molecule, cells.share, len(molecules))
    in_cell = np.where(molecules.mass.between(low, high), shares, 0)
    cell = f"in the {checks.cell_adduct} x {checks.cell_energies} x {low:g}-{high:g} Da cell"
    for where, weights in (("overall", np.ones(len(molecules))), (cell, in_cell)):
        if weights.sum():
            means = {name: np.average(rr, weights=weights) for name, rr in blind.items()}
            best = max(means, key=means.__getitem__)
            own = np.average(molecules.rr, weights=weights)
            if own <= means[best] + ZERO:
                yield (
                    f"the scorer does not beat the blind baseline {best} {where} ({own:.3f} against "
                    f"{means[best]:.3f}, on {weights.sum():.0f} molecules)."
                )
