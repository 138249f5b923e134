"""The leakage ladder: one scorer and the same queries, with training cleaned ever more strictly."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import pairwise
from typing import Annotated, Any, get_args

import numpy as np
import pandas as pd
from pydantic import Field, NonNegativeFloat, PositiveInt

from casmi_mlflow.chem.fingerprints import highest_tanimoto
from casmi_mlflow.diagnostics import Measured
from casmi_mlflow.evaluation.validation.prepared import PreparedSplit
from casmi_mlflow.evaluation.validation.summary import by_scenario, scenario_means
from casmi_mlflow.evaluation.value import Evaluation
from casmi_mlflow.runtime.digests import digest
from casmi_mlflow.runtime.messages import CasmiError, say
from casmi_mlflow.runtime.settings import Settings
from casmi_mlflow.splits.purge import Rung, account, purge
from casmi_mlflow.stats.mixture import Shares
from casmi_mlflow.stats.protocol import KNOWN, NOVEL, SCENARIOS

CLEANED = {
    "library": "by library name",
    "key": "by key",
    "tanimoto": "by key and Tanimoto",
    "full": "by the full purge",
}


class LadderSettings(Settings):
    stratum: str
    similarity_bins: list[Annotated[float, Field(gt=0, lt=1)]] = Field(min_length=1)
    shares: tuple[NonNegativeFloat, NonNegativeFloat, NonNegativeFloat] | None
    test_size: PositiveInt


def climb(prepared: PreparedSplit, evaluate: Callable[..., Evaluation], settings: LadderSettings) -> Measured:
    """Score each rung, leakiest first. ``evaluate`` takes a split, and the only strata to ask or None."""
    if settings.shares and not sum(settings.shares):
        raise CasmiError("ladder.shares are all 0. Give three shares, such as ladder.shares=[0.2,0.5,0.3].")
    stratum, prints = settings.stratum, prepared.split.library.fingerprints
    if stratum not in prepared.split.strata:
        raise CasmiError(f"ladder.stratum={stratum} is not one of {', '.join(prepared.split.strata)}.")
    held = prepared.split.of(stratum)
    tables, rungs = {}, {}
    for rung, step in _rungs(prepared, stratum):
        say(f"Rung {rung}: training cleaned {CLEANED[rung]}")
        evaluation = evaluate(step, None if rung == "full" else [stratum])  # the last has the scenarios
        trained = step.questions(stratum).training.keys
        similarity = highest_tanimoto(prints[held.structure], prints[trained.index])
        table = evaluation.of(stratum)[["molecule_id", "key", "smiles", "rr"]]
        tables[rung] = table.assign(nearest=similarity, in_training=table.key.isin(trained))
        rungs[rung] = evaluation.bootstrap.mean(table.rr.to_numpy(), stratum).to_dict("mrr") | {
            "chance": float(evaluation.blind(stratum)["chance"].mean()),
            "train_structures": len(trained),
            "held_out_in_training": int(tables[rung].in_training.sum()),
        }
    drops = {}
    for upper, lower in [*pairwise(tables), (next(iter(tables)), "full")]:
        drop = evaluation.bootstrap.mean((tables[upper].rr - tables[lower].rr).to_numpy(), stratum)
        drops[f"{upper}_to_{lower}"] = drop.to_dict("drop")
    board = _leaderboard(evaluation, (tables["key"].rr - tables["full"].rr).mean(), settings)
    numbers = dict(stratum=stratum, molecules=len(table), rungs=rungs, drops=drops, leaderboard=board)
    molecules = pd.concat(tables, names=["rung"]).reset_index(0)
    edges = [0, *sorted(set(settings.similarity_bins)), 1]
    names = [f"{low:.2g}-{high:.2g}" if low < 0.99 else "1" for low, high in pairwise(edges)]
    band = pd.cut(molecules.nearest, [*edges[:-1], np.inf], right=False, labels=names, ordered=False)
    band = band.cat.set_categories(dict.fromkeys(names)).rename("similarity")
    leakiest_first = molecules.rung.astype(pd.CategoricalDtype(list(tables)))
    ranks = molecules.groupby([leakiest_first, band], observed=True).rr
    by_similarity = ranks.agg(molecules="size", mrr="mean", se="sem").reset_index()
    published = {"molecules": molecules, "by_similarity": by_similarity}
    return Measured(numbers, published, list(_findings(numbers)))


def _rungs(prepared: PreparedSplit, stratum: str) -> Iterator[tuple[str, PreparedSplit]]:
    split = prepared.split
    full = split.purge_settings
    if shortfalls := full.shortfalls():
        raise CasmiError(
            f"The ladder sets its own rungs, and its last must be the protocol's: {'; '.join(shortfalls)}."
        )
    for rung in get_args(Rung)[:-1]:
        settings = full.model_copy(update={"rung": rung})
        names = split.strata if full.scope == "joint" and rung != "library" else [stratum]
        queries = {name: split.queries.spectrum[split.queries.stratum == name].to_numpy() for name in names}
        reasons = purge(split.library, queries, settings, prepared.resources)[stratum]
        if reasons.all():
            say(f"Rung {rung} is left out: the queries come from every library, so no training set is left.")
            continue
        info = {
            "digest": digest(split.digest, rung),
            "shortfalls": settings.shortfalls(),
            "purge": {stratum: account(split.library, reasons)},
        }
        looser = replace(split, reasons={stratum: reasons}, info=split.info | info)
        yield rung, replace(prepared, split=looser)
    yield "full", prepared


def _leaderboard(evaluation: Evaluation, from_analogs: float, settings: LadderSettings) -> dict[str, Any]:
    """Add a test's sampling error to the evaluation's mixture. ``from_analogs`` is what analogs add to it."""
    means, shares = scenario_means(evaluation), evaluation.info.scenario_shares
    if settings.shares:
        shares = Shares(**dict(zip(SCENARIOS, settings.shares, strict=True)))
        if shares.known and not means.has_known:
            why = evaluation.info.no_known
            raise CasmiError(f"The known scenario is not available: {why}. Set its share to 0.")
    mixture, weights = means.mixture(shares), pd.Series(means.weights(shares))
    variance = (weights * (by_scenario(evaluation) ** 2).mean()).sum() - mixture.value**2
    test_se = float(np.sqrt(max(variance, 0) / settings.test_size))
    return {
        "mrr": mixture.value,
        "mrr_with_analogs": float(mixture.value + weights[NOVEL] * from_analogs),
        "estimate_se": mixture.se,
        "test_se": test_se,
        "se": float(np.hypot(mixture.se, test_se)),
        "shares": weights.to_dict(),
    }


def _findings(numbers: dict[str, Any]) -> Iterator[str]:
    rungs = numbers["rungs"]
    first, full = next(iter(rungs)), rungs["full"]
    yield (
        f"Cleaned {CLEANED[first]}, the scorer shows an MRR of {rungs[first]['mrr']:.3f}; after the full "
        f"purge, {full['mrr']:.3f}, with chance at {full['chance']:.3f}. Expect the second on new "
        "chemistry, and tune on it."
    )
    leaks = {"key": "the molecules' own spectra", "tanimoto": "Tanimoto analogs", "full": "MCES analogs"}
    for upper, lower in pairwise(rungs):
        drop = numbers["drops"][f"{upper}_to_{lower}"]
        noise = "" if drop["low"] > 0 or drop["high"] < 0 else ", which is within noise"
        yield (
            f"Removing {leaks[lower]} changes the MRR by {-drop['drop']:+.3f} ({-drop['high']:+.3f} to "
            f"{-drop['low']:+.3f}){noise}."
        )
    board = numbers["leaderboard"]
    shares = ", ".join(f"{name} {share:.0%}" for name, share in board["shares"].items())
    lacking = "" if KNOWN in board["shares"] else " (known is not available)"
    yield (
        f"With {shares}{lacking}, expect a leaderboard score of {board['mrr']:.3f} "
        f"(standard error {board['se']:.3f}), or {board['mrr_with_analogs']:.3f} if novel molecules keep "
        f"their analogs. The test's own sampling error is {board['test_se']:.3f}. This holds only if your "
        "pool is as dense as the real one."
    )
