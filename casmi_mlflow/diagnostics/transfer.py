"""Instrument transfer: the same purged molecules, queried on the target instrument and on others."""

from typing import Any

import numpy as np
import pandas as pd
from pydantic import PositiveFloat, PositiveInt, field_validator

from casmi_mlflow.chem.adducts import UNKNOWN
from casmi_mlflow.data.database import Database
from casmi_mlflow.data.spectral_library import Library
from casmi_mlflow.diagnostics import Measured
from casmi_mlflow.evaluation.value import Evaluation
from casmi_mlflow.runtime.digests import lottery, mix, text_hashes
from casmi_mlflow.runtime.messages import CasmiError
from casmi_mlflow.runtime.settings import Settings
from casmi_mlflow.splits import strata
from casmi_mlflow.splits.split import Split, SplitSettings, assemble
from casmi_mlflow.stats.ranks import SLOTS

TARGET, OTHER = "p_inst_target", "p_inst_other"


class TransferSettings(Settings):
    target: str | None
    other: str | None
    size: PositiveInt | None
    advice_points: PositiveFloat

    _patterns = field_validator("target", "other")(strata.regular_expression)


def paired_split(
    library: Library, database: Database, split: SplitSettings, settings: TransferSettings
) -> Split:
    """Make two strata of the same molecules, matched in adduct and count, with one training set."""
    if not settings.target:
        raise CasmiError("Name the target instrument with transfer.target=PATTERN.")
    seed = split.draws.seed
    selectors = {
        TARGET: strata.Selector(instrument=settings.target),
        OTHER: strata.Selector(instrument=settings.other, not_instrument=settings.target),
    }
    funnels = {name: strata.eligible(library, own, split.query, database) for name, own in selectors.items()}
    funnels[OTHER].keep("unknown_instrument", funnels[OTHER].spectra.instrument != UNKNOWN)
    # The n-th spectrum of a structure and adduct gets the same label on both sides; all choices go by it.
    labels = {}
    for name, funnel in funnels.items():
        pair = text_hashes(library.structures.key)[funnel.spectra.structure]
        pair ^= mix(text_hashes(funnel.spectra.adduct.cat.categories)[funnel.spectra.adduct.cat.codes])
        turn = strata.draw_order(funnel.spectra, ["structure", "adduct"], seed).astype(np.uint64)
        labels[name] = pd.Series(mix(mix(pair) + turn), funnel.spectra.index)
    matched = np.intersect1d(*labels.values())
    if not len(matched):
        raise CasmiError(
            "Stratum p_inst is empty: no structure has usable spectra of one adduct both on "
            f"{settings.target!r} and on another instrument. Change transfer.target or transfer.other; "
            "`casmi audit` lists the instruments."
        )
    for name, funnel in funnels.items():
        funnel.keep("no_counterpart", np.isin(labels[name], matched))
        strata.sample_molecules(funnel, settings.size, seed)
        tickets = pd.Series(lottery(labels[name][funnel.spectra.index].to_numpy(), seed, "pair"))
        turn = tickets.groupby(funnel.spectra.structure.to_numpy()).rank().to_numpy() - 1
        funnel.keep("over_spectra_cap", turn < strata.spectra_caps(funnel, split.query, seed))
    joint = split.model_copy(update={"purge": split.purge.model_copy(update={"scope": "joint"})})
    return assemble(funnels, database, joint)


def instrument_effect(evaluation: Evaluation, settings: TransferSettings) -> Measured:
    """A positive drop means that the scorer does worse on the target instrument."""
    target, other = (
        evaluation.of(name).sort_values("key")[["key", "smiles", "spectra", "candidates", "rr", "recall"]]
        for name in (TARGET, OTHER)
    )
    both = target.merge(other, on=["key", "smiles"], suffixes=("_target", "_other"))
    numbers: dict[str, Any] = {"molecules": len(both), "spectra": int(both.spectra_target.sum())}
    for name, column in (("recall", "recall"), ("mrr", "rr")):
        on_target, elsewhere = both[f"{column}_target"], both[f"{column}_other"]
        drop = evaluation.bootstrap.mean((elsewhere - on_target).to_numpy(), "p_inst")
        numbers[name] = {"target": on_target.mean(), "other": elsewhere.mean(), **drop.to_dict("drop")}
    recall, mrr = numbers["recall"], numbers["mrr"]
    numbers["fine_tune"] = bool(100 * recall["drop"] > settings.advice_points)
    advice = (
        f"over {settings.advice_points:g} points: fine-tune on {settings.target}."
        if numbers["fine_tune"]
        else f"not over {settings.advice_points:g} points, the level at which we advise fine-tuning."
    )
    reading = "the target instrument does better" if mrr["high"] < 0 else "within noise"
    reading = "an instrument effect" if mrr["low"] > 0 else reading
    findings = [
        f"On {len(both):,} molecules, recall@25 is {recall['target']:.3f} on {settings.target} and "
        f"{recall['other']:.3f} elsewhere. The drop of {100 * recall['drop']:.1f} points "
        f"({100 * recall['low']:.1f} to {100 * recall['high']:.1f}) is {advice}",
        f"The MRR is {mrr['target']:.3f} against {mrr['other']:.3f}, a drop of {mrr['drop']:.3f} "
        f"({mrr['low']:.3f} to {mrr['high']:.3f}): {reading}.",
    ]
    if (easy := (both.candidates_target <= SLOTS).mean()) > 0.5:
        findings.append(
            f"{easy:.0%} of the molecules have at most {SLOTS} candidates, so their recall cannot drop. Go "
            "by the MRR, or use a denser pool."
        )
    return Measured(numbers, {"molecules": both}, findings)
