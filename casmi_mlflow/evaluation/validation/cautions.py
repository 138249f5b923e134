"""Reasons not to take an evaluation's numbers at face value, as sentences.

A warning is for what may make this number wrong and can be mended. A fact holds for any method on the data.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from casmi_mlflow.chem.keys import OTHER_RDKIT, PINNED_RDKIT, RDKIT_VERSION
from casmi_mlflow.evaluation.validation.checks import CheckSettings
from casmi_mlflow.evaluation.validation.run import NO_ANSWERS, NO_FIT
from casmi_mlflow.evaluation.validation.summary import lacks_swapped_proposals
from casmi_mlflow.evaluation.value import CONTAMINATED, FAILED, UNVERIFIED, Evaluation, RunInfo
from casmi_mlflow.scorers.framework.proposals import DROPPED, KEPT
from casmi_mlflow.stats.cells import UNCLASSIFIED
from casmi_mlflow.stats.protocol import UNLISTED
from casmi_mlflow.stats.ranks import ZERO
from casmi_mlflow.stats.rule import SWAPPED

_RAKING_GAP = 0.01
_UNSCORED = 0.5
#: A sentence, a stratum that it concerns, and that stratum's part of what fills its gap.
Found = tuple[str, str, str]
_NO_KNOWN = "The known scenario is not available, so the mixture is without it"
_RAKING = "{strata}: the case mix misses one of the target's shares (by {}), as some cells are empty."
_NOT_STANDARDISED = (
    "{strata}: the standardised MRR is not estimable, as the target's case mix leaves too few effective "
    "molecules ({})."
)
_OPTIMISTIC = (
    "{strata}: the absolute MRR is optimistic, as its truths are in the pool only as library structures. "
    "That alone scores {}."
)
_NOT_ABOVE_BLIND = "{strata}: the scorer does not beat the blind control {}."
_TOO_FEW = "{strata}: too few molecules ({}) for the intervals to be trusted."
_NO_SWAPS = "{strata}: swapped was not checked. Run the method on test_swapped.parquet too."
_PRIOR = "{strata}: swapping the peaks changes nothing. The scorer is a prior, or caches by part of an id."
_FAVOURS_LIBRARY = (
    "{strata}: truths are in the pool only as library structures, and the scorer ranks wrong candidates of "
    "that kind above others that are as like the truth (AUC {}). Take out any feature that tells which "
    "database holds a candidate, or whether it has spectra."
)


def cautions(evaluation: Evaluation, strata: dict[str, dict[str, Any]]) -> list[str]:
    """Return the warnings, each said once for all the strata that it concerns."""
    found = [
        *([] if _is_shipped(evaluation.info) else _of_size(evaluation.info, strata)),
        *(each for name in strata for each in _of_scores(evaluation, name)),
        *([(_NO_SWAPS, UNLISTED, "")] if lacks_swapped_proposals(evaluation) else []),
        *(each for name in strata for each in _of_baselines(evaluation, name)),
    ]
    return [*run_cautions(evaluation.info), *_said_once(found)]


def standing_facts(evaluation: Evaluation, strata: dict[str, dict[str, Any]]) -> list[str]:
    info = evaluation.info
    found = list(_of_size(info, strata)) if _is_shipped(info) else []
    for name, numbers in strata.items():
        if numbers["mrr_standardised"] is None:
            size = f"{numbers['effective_molecules']:.0f} of {numbers['molecules']:,}"
            found.append((_NOT_STANDARDISED, name, size))
        elif numbers["raking_gap"] > _RAKING_GAP:
            found.append((_RAKING, name, f"{numbers['raking_gap']:.0%}"))
        if _has_library_truths(evaluation, name) and "outside_database" not in numbers:
            found.append((_OPTIMISTIC, name, f"{numbers['blind']['provenance']:.3f}"))
    facts = [*_said_once(found), *run_facts(info)]
    if not evaluation.info.target.classes and (evaluation.molecules.superclass == UNCLASSIFIED).all():
        facts.append(
            "The pool has no classes, so there are no cells by class, and the standardised MRR does not "
            "adjust for them. Give it the columns np_classifier_pathway and np_classifier_superclass."
        )
    return facts


def run_facts(info: RunInfo) -> Iterator[str]:
    if info.proposal_counts and not _loses_proposals(info):
        yield _on_proposals(info)
    if info.no_known and not info.no_known.startswith((NO_ANSWERS, NO_FIT)):
        yield f"{_NO_KNOWN}: {info.no_known}."
    if info.unreadable_candidates:
        yield f"{info.unreadable_candidates:,} structures in the pool files cannot be read and were left out."


def run_cautions(info: RunInfo) -> Iterator[str]:
    yield from info.scorer_warnings
    if _loses_proposals(info):
        yield f"{_on_proposals(info)} Propose SMILES of the query's neutral mass, best first."
    if RDKIT_VERSION != PINNED_RDKIT:
        yield OTHER_RDKIT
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
    elif training.status == UNVERIFIED:
        yield f"Unverified: {training.why or 'The method was trained elsewhere. Give trained_on=FILE.'}"
    if info.no_known and info.no_known.startswith((NO_ANSWERS, NO_FIT)):
        yield f"{_NO_KNOWN}: {info.no_known}."
    if info.extra_covered < info.extra_wanted:
        yield (
            f"pool.extra_coverage asks for {info.extra_wanted} unlisted molecules in the extra files, but "
            f"they hold the truths of only {info.extra_covered}."
        )


def _loses_proposals(info: RunInfo) -> bool:
    counts = Counter(info.proposal_counts)
    return counts["unreadable"] + counts["outside_window"] + counts["over_limit"] > counts[KEPT]


def _on_proposals(info: RunInfo) -> str:
    counts = Counter(info.proposal_counts)
    dropped = ", ".join(f"{text} ({counts[name]:,})" for name, text in DROPPED.items() if counts[name])
    return f"Of the proposals, {counts[KEPT]:,} were kept. Dropped: {dropped or 'none'}."


def _said_once(found: Iterable[Found]) -> list[str]:
    places: dict[str, dict[str, str]] = {}
    for sentence, stratum, detail in found:
        places.setdefault(sentence, {}).setdefault(stratum, detail)
    return [text.format("; ".join(own.values()), strata=", ".join(own)) for text, own in places.items()]


def _is_shipped(info: RunInfo) -> bool:
    """Tell whether its data and candidates are the demo's or the example's, as they come."""
    data, pool = info.config["data"], info.config["pool"]
    as_it_comes = (pool["path"], pool["tiers"], pool["ppm"]) == (None, ["database", "library"], 10)
    return bool(data["demo"] or data.get("example")) and as_it_comes and not data.get("target")


def _has_library_truths(evaluation: Evaluation, stratum: str) -> bool:
    guards = [guard.name for guard in evaluation.protocol.guards if guard.library_truths]
    return stratum in guards or bool(evaluation.outside_database(stratum).any())


def _of_size(info: RunInfo, strata: dict[str, dict[str, Any]]) -> Iterator[Found]:
    production = info.config["pool"]["production_median"]
    thin = "{strata}: the pool is thin (median candidates: {})."
    for name, numbers in strata.items():
        if (median := numbers["candidates"]["p50"]) < production / 2:
            yield f"{thin} With {production:g} in production, gains shrink.", name, f"{median:g}"
        if numbers["molecules"] < info.config["checks"]["few_molecules"]:
            yield _TOO_FEW, name, str(numbers["molecules"])


def _of_scores(evaluation: Evaluation, stratum: str) -> Iterator[Found]:
    molecules, blind = evaluation.of(stratum), evaluation.blind(stratum)
    if unanswered := (~molecules.answered).sum():
        yield "{strata}: some molecules were not answered, and score 0 ({}).", stratum, f"{unanswered:,}"
    if (unscored := molecules.unscored.sum() / max(molecules.candidates.sum(), 1)) > _UNSCORED:
        yield "{strata}: most of the candidates are unscored ({}).", stratum, f"{unscored:.0%}"
    if SWAPPED not in blind:
        yield _NO_SWAPS, stratum, ""
    elif not np.allclose(molecules.rr, blind["chance"]) and np.allclose(molecules.rr, blind[SWAPPED]):
        yield _PRIOR, stratum, ""


def _of_baselines(evaluation: Evaluation, stratum: str) -> Iterator[Found]:
    molecules, blind = evaluation.of(stratum), evaluation.every_blind(stratum)
    if _has_library_truths(evaluation, stratum):
        # No honest scorer is expected to beat those that find a truth by its being no natural product.
        blind = {name: rr for name, rr in evaluation.blind(stratum).items() if name != "provenance"}
        auc = molecules.marked_decoy_auc.dropna()
        if len(auc) > 1 and auc.mean() - 0.5 > 2 * auc.sem() + ZERO:
            yield _FAVOURS_LIBRARY, stratum, f"{auc.mean():.2f}"
    cells, checks = evaluation.membership(stratum), CheckSettings(**evaluation.info.config["checks"])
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
            # A guard's cell is small and decides nothing, so noise there is nothing to act on.
            is_strict = where != cell or stratum == evaluation.protocol.deciding
            lead = np.asarray(molecules.rr) - np.asarray(blind[best])
            noise = 0 if is_strict else 2 * _standard_error(lead, weights)
            if own + noise <= means[best] + ZERO:
                shown = f"{own:.3f} against {means[best]:.3f}, on {weights.sum():.0f} molecules"
                yield _NOT_ABOVE_BLIND, stratum, f"{best} {where} ({shown})"


def _standard_error(values: np.ndarray, weights: np.ndarray) -> float:
    """Return the standard error of their weighted mean."""
    return float(np.linalg.norm(weights * (values - np.average(values, weights=weights))) / weights.sum())
