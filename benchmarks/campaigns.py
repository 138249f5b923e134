"""`python -m benchmarks.campaigns`: how a champion's gain is reported after many tries, in simulation.

A method gives each molecule of a large population a margin over its decoys, so its true MRR is known. The
verdicts and the confirmation are the product's own.
"""

from dataclasses import replace
from functools import cache
from pathlib import Path
from statistics import NormalDist

import click
import numpy as np
import pandas as pd

from casmi_mlflow.comparison.verdict import judge_change, sealed_outcome
from casmi_mlflow.config.composition import configure
from casmi_mlflow.evaluation.value import Evaluation
from casmi_mlflow.splits.sealed import SIZE
from casmi_mlflow.stats.bootstrap import BootstrapSettings
from casmi_mlflow.stats.outcome import reasons_against
from casmi_mlflow.stats.protocol import PROTOCOL, SEALED
from casmi_mlflow.stats.rule import Evidence, RuleSettings

_POPULATION, _DECOYS = 20_000, 20
_SIZES = {"s_np_tims": 250, "s_np": 400, "s_tims": 400, SEALED: SIZE}
#: What a change adds to every margin, with its chance: real, useless and slightly harmful.
_EFFECTS = {0.12: 0.05, 0.0: 0.45, -0.02: 0.5}
_CHURN = 0.35  # how much a change moves single molecules
_BOOTSTRAP = BootstrapSettings(resamples=1000, seed=0, confidence=0.95, small_cell=10)
_BEATEN_AT = np.array([NormalDist().inv_cdf((i + 0.5) / _DECOYS) for i in range(_DECOYS)])


def campaign(seed: int, tries: int, rule: RuleSettings) -> dict[str, float] | None:
    """The gain of the last champion over the first baseline. None if no change was accepted."""
    random = np.random.default_rng(seed)
    drawn = {name: random.integers(_POPULATION, size=size) for name, size in _SIZES.items()}
    skill, luck = 1.0, random.normal(size=_POPULATION)
    first = champion = _reciprocal_ranks(skill + luck)
    for effect in random.choice(list(_EFFECTS), tries, p=list(_EFFECTS.values())):
        new_luck = np.sqrt(1 - _CHURN**2) * luck + _CHURN * random.normal(size=_POPULATION)
        tried = _reciprocal_ranks(skill + effect + new_luck)
        if (tried - champion)[drawn[PROTOCOL.deciding]].mean() <= 0:
            continue
        changes = {name: _BOOTSTRAP.mean((tried - champion)[drawn[name]], name) for name in PROTOCOL.names}
        if not reasons_against(Evidence(changes, blind={}, beyond_swapped=None), rule):
            skill, luck, champion = skill + effect, new_luck, tried
    if champion is first:
        return None
    truth = (champion - first).mean()
    selected = _BOOTSTRAP.mean((champion - first)[drawn[PROTOCOL.deciding]], PROTOCOL.deciding)
    runs = [_evaluation(ranks[drawn[SEALED]]) for ranks in (first, champion)]
    sealed = sealed_outcome(judge_change(runs[0], runs[1], rule, allow_unverified=True))
    return {
        "true gain": truth,
        "selected gain": selected.value,
        "its interval covers": selected.low <= truth <= selected.high,
        "sealed gain": sealed.delta,
        "its sealed interval covers": sealed.low <= truth <= sealed.high,
        "confirmed": not sealed.reasons,
    }


def campaigns(count: int, tries: int) -> pd.DataFrame:
    rule = configure([]).config.rule
    return pd.DataFrame(filter(None, (campaign(seed, tries, rule) for seed in range(count))))


def _reciprocal_ranks(margins: np.ndarray) -> np.ndarray:
    return 1 / (1 + _DECOYS - np.searchsorted(_BEATEN_AT, margins))


def _evaluation(rr: np.ndarray) -> Evaluation:
    ids = [f"m{i:03}" for i in range(len(rr))]
    about = {"stratum": SEALED, "molecule_id": ids}
    labels = {"key": ids, "pathway": "", "superclass": "unclassified", "tercile": "light", "candidates": 21}
    scores = {"rr": rr, "rr_seed_0": rr, "ranking": rr.astype(str), "blind_rr_chance": 0.17}
    return replace(
        _template(),
        molecules=pd.DataFrame(about | labels | scores),
        shares=pd.DataFrame(about | {"adduct": "[M+H]+", "energies": "single", "share": 1.0}),
    )


@cache
def _template() -> Evaluation:
    """Only for the facts that a run states about itself."""
    stored = Evaluation.load(Path(__file__).parent.parent / "tests" / "stored" / "format-1" / "baseline")
    info = stored.info.model_copy(update={"protocol": PROTOCOL.only([SEALED]), "bootstrap": _BOOTSTRAP})
    # One entry twice is no list that only breaks ties, so the blind checks are not waived.
    return replace(stored, info=info, scores=stored.scores.iloc[[0, 0]])


@click.command()
@click.option("--count", default=1000, show_default=True, help="Campaigns.")
@click.option("--tries", default=100, show_default=True, help="Changes in each.")
def main(count: int, tries: int) -> None:
    """Print the figures of docs/evidence.md."""
    table = campaigns(count, tries)
    print(f"{len(table):,} of {count:,} campaigns crowned a new champion. Their means:")
    print(table.mean().round(3).to_string())


if __name__ == "__main__":
    main()
