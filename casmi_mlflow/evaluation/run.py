"""Split + scorer -> Evaluation."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from casmi_mlflow.chem.keys import identify
from casmi_mlflow.evaluation.checks import FAILED, NOT_RUN, PASSED, CheckSettings, batch_check
from casmi_mlflow.evaluation.prepared import PreparedSplit
from casmi_mlflow.evaluation.scoring import Answer, Fitted, ranked
from casmi_mlflow.evaluation.value import Evaluation
from casmi_mlflow.runtime.digests import digest
from casmi_mlflow.runtime.errors import CasmiError
from casmi_mlflow.runtime.progress import say
from casmi_mlflow.scorers.blind import blind_scores
from casmi_mlflow.stats import ranks
from casmi_mlflow.stats.bootstrap import BootstrapSettings

#: Makes a fresh scorer. One per fold where folds differ; fold -1 stands for every other molecule.
Makers = dict[int, Callable[[], Any]]


def evaluate_on(
    prepared: PreparedSplit,
    makers: Makers,
    seeds: Sequence[int],
    bootstrap: BootstrapSettings,
    checks: CheckSettings,
    strata: Sequence[str] | None = None,
) -> Evaluation:
    tables, scores, reports, deterministic = [], [], [], True
    answers_read: dict[str, str] = {}
    strata = strata or prepared.split.strata
    for stratum in strata:
        molecules = prepared.split.of(stratum)
        say(f"Evaluating {stratum}: {len(molecules):,} molecules")
        fold = molecules.fold.where(molecules.fold.isin(list(makers)), -1).to_numpy()
        parts = []
        for group in np.unique(fold):
            rows, own, swapped = np.flatnonzero(fold == group), [], []
            for seed in seeds:
                fitted = Fitted.fit(prepared, stratum, seed, makers[group]())
                swaps = sorted(
                    {*fitted.own_swaps, *range(1, 1 + prepared.split.swaps * fitted.scorer.swappable)}
                )
                answers = dict(
                    zip(swaps, fitted.answers(rows, swaps, prepared.resources.compute), strict=True)
                )
                own.append([answers[swap] for swap in fitted.own_swaps])
                swapped += [answers[swap] for swap in swaps if swap]
                reports.append(batch_check(fitted, rows, [answer.scores for answer in own[-1][0]], checks))
                deterministic &= fitted.scorer.deterministic
                answers_read |= fitted.scorer.answers_read
                scores.append(_score_rows(prepared, molecules.molecule_id[rows], own[-1][0], seed))
                del fitted  # its index may be large
            parts.append(
                _outcomes(
                    prepared, stratum, molecules.iloc[rows], dict(zip(seeds, own, strict=True)), swapped
                )
            )
        tables.append(pd.concat(parts).sort_index())
    split, shares = prepared.split, prepared.split.shares()
    info = {
        "split": split.digest,
        "pool": prepared.pool.digest,
        "shortfalls": split.info["shortfalls"],
        "target": prepared.target.model_dump(),
        "bootstrap": bootstrap.model_dump(),
        "seeds": list(seeds),
        "deterministic": deterministic,
        "answers_read": answers_read,
        "batch_check": min(reports, key=lambda report: (FAILED, PASSED, NOT_RUN).index(report["status"])),
        "purge": split.info["purge"],
        "filters": split.info["filters"],
    }
    molecules = pd.concat(tables, ignore_index=True).drop(columns="structure")
    return Evaluation(
        molecules, shares[shares.stratum.isin(strata)], pd.concat(scores, ignore_index=True), info
    )


def mean_rr(passes: Sequence[Sequence[Answer]]) -> np.ndarray:
    """Each molecule's reciprocal rank, averaged over passes."""
    return ranks.reciprocal_rank(*_places(passes)).mean(axis=0)


def _places(passes: Sequence[Sequence[Answer]]) -> tuple[np.ndarray, np.ndarray]:
    places = np.array([[answer.place for answer in answers] for answers in passes])
    return places[..., 0], places[..., 1]


def _mean_hit(passes: Sequence[Sequence[Answer]], k: int) -> np.ndarray:
    return ranks.hit(*_places(passes), k).mean(axis=0)


def _outcomes(
    prepared: PreparedSplit,
    stratum: str,
    molecules: pd.DataFrame,
    by_seed: dict[int, list[list[Answer]]],
    swapped: list[list[Answer]],
) -> pd.DataFrame:
    passes = [answers for own in by_seed.values() for answers in own]
    ids, members = molecules.molecule_id, [prepared.pool.members[name] for name in molecules.molecule_id]
    first = passes[0]
    if any(map(len, members)) and not any(a.guesses is not None or np.isfinite(a.raw).any() for a in first):
        raise CasmiError(
            f"The scorer left every candidate of {stratum} unscored, so there is nothing to rank."
        )
    columns: dict[str, Any] = {
        "candidates": [len(rows) for rows in members],
        "unscored": [int(np.isneginf(a.raw).sum()) * (a.guesses is None) for a in first],
        "in_pool": [prepared.truth[name] >= 0 for name in ids],
        "rr": mean_rr(passes),
        "recall": _mean_hit(passes, ranks.SLOTS),
        **{f"hit_{k}": _mean_hit(passes, k) for k in ranks.HITS},
        **{f"rr_seed_{seed}": mean_rr(own) for seed, own in by_seed.items()},
        "better": [answer.place.better for answer in first],
        "tied": [answer.place.tied for answer in first],
        "ranking": [
            _ranking(prepared, rows, answers) for rows, *answers in zip(members, *passes, strict=True)
        ],
    }
    blind = blind_scores(prepared.pool.structures, prepared.trained_keys(stratum))
    baselines = {
        name: [
            [ranked(prepared, molecule, column[rows]) for molecule, rows in zip(ids, members, strict=True)]
        ]
        for name, column in blind.items()
    }
    for name, answers in (baselines | {"swapped": swapped}).items():
        columns[f"blind_rr_{name}"] = mean_rr(answers) if answers else np.nan
        columns[f"blind_recall_{name}"] = _mean_hit(answers, ranks.SLOTS) if answers else np.nan
    tops = [
        _top(prepared, *pair, blind["provenance"]) for pair in zip(molecules.itertuples(), first, strict=True)
    ]
    details = pd.DataFrame(tops, molecules.index, ["rival", "formula_first", "margin", "marked_decoy_auc"])
    return pd.concat([molecules.assign(**columns), details], axis=1)


def _ranking(prepared: PreparedSplit, members: np.ndarray, answers: Sequence[Answer]) -> str:
    """Equal for two runs if they rank this molecule's candidates alike in every fit."""
    order = np.argsort(members)
    each = {digest(a.guesses or ranks.dense_ranks(a.scores)[order]) for a in answers}
    return digest(",".join(prepared.candidates.keys[members[order]]), sorted(each))[:16]


def _top(
    prepared: PreparedSplit, molecule: Any, answer: Answer, marked: np.ndarray
) -> tuple[str, float, float, float]:
    """The best wrong structure, whether the formula is right, the top-two margin, and the provenance AUC."""
    members, scores = prepared.pool.members[molecule.molecule_id], answer.scores
    decoy = np.arange(len(members)) != prepared.truth[molecule.molecule_id]
    flagged, others = scores[decoy & (marked[members] > 0)], np.sort(scores[decoy & (marked[members] == 0)])
    auc = np.nan
    if len(flagged) and len(others):
        auc = (others.searchsorted(flagged) + others.searchsorted(flagged, "right")).mean() / (
            2 * len(others)
        )
    if answer.guesses is not None:
        right = answer.place == (0, 1)
        formula = right or (bool(answer.guesses) and identify(answer.guesses[0]).formula == molecule.formula)
        return next(iter(answer.guesses[right:]), ""), float(formula), np.nan, auc
    if not len(members):
        return "", 0.0, -np.inf, auc
    rival = prepared.candidates.smiles[members[decoy][scores[decoy].argmax()]] if decoy.any() else ""
    best, second = np.append(answer.raw[np.argsort(-scores)], -np.inf)[:2]
    share = (prepared.candidates.formulas[members[scores == scores.max()]] == molecule.formula).mean()
    return rival, share, 0.0 if best == second else best - second, auc


def _score_rows(prepared: PreparedSplit, ids: pd.Series, answers: list[Answer], seed: int) -> pd.DataFrame:
    members = [prepared.pool.members[name] for name in ids]
    return pd.DataFrame(
        {
            "molecule_id": np.repeat(ids.to_numpy(), [len(rows) for rows in members]),
            "seed": seed,
            "key": prepared.candidates.keys[np.concatenate(members)],
            "score": np.concatenate([answer.scores for answer in answers]),
        }
    )
