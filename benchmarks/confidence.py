"""`python -m benchmarks.confidence`: chance_right and the choice of adducts, on the backtest's test set."""

from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import click
import numpy as np
import pandas as pd

from casmi_mlflow.chem.adducts import UNKNOWN
from casmi_mlflow.config.composition import configure
from casmi_mlflow.config.inputs import Inputs
from casmi_mlflow.data.queries import Unknowns
from casmi_mlflow.evaluation.first_guesses import first_guesses
from casmi_mlflow.evaluation.given import truth_table
from casmi_mlflow.evaluation.marking import marked_rounds, mean_over
from casmi_mlflow.evaluation.prediction.predictor import Predictor
from casmi_mlflow.evaluation.prediction.standards import read_standards, tried_on
from casmi_mlflow.splits.pool import Pool
from casmi_mlflow.stats.confidence import MOSTLY_UNLISTED, Confidence, reliability, scenario_weights
from casmi_mlflow.stats.mixture import Shares
from casmi_mlflow.stats.protocol import KNOWN, NOVEL, UNLISTED
from casmi_mlflow.stats.ranks import METRICS

_STANDARDS = 50


def _guesses(predictor: Predictor, unknowns: Unknowns) -> pd.DataFrame:
    """Its unlisted lists are scored again without their truths, where an evaluation reuses its scores."""
    truths = truth_table(unknowns, False, None, predictor.catalogue.resources)
    questions = predictor.questions(unknowns, truths)
    key_of = dict(zip(truths.molecule_id, truths.key, strict=True))

    def without(pool: Pool) -> Pool:
        members = {name: rows[questions.keys[rows] != key_of[name]] for name, rows in pool.members.items()}
        return replace(pool, members=members)

    others = [(asked, without(pool)) for asked, pool in questions.other_adducts]
    parts = []
    for own, scenario in (
        (questions, NOVEL),
        (replace(questions, pool=without(questions.pool), other_adducts=others), UNLISTED),
    ):
        rows = first_guesses(own, marked_rounds(predictor.answerer, own, [0])[0], NOVEL).query(
            "scenario == 'novel'"
        )
        parts.append(rows.assign(scenario=scenario))
    has_spectra = parts[0].molecule_id.map(key_of).isin(predictor.training.keys)
    parts[0].loc[has_spectra, "scenario"] = KNOWN
    return pd.concat(parts, ignore_index=True)


def _print_row(name: str, confidence: Confidence, guesses: pd.DataFrame, shares: Shares) -> None:
    chance, weights = confidence.assumed.chances(guesses), scenario_weights(guesses, shares)
    found = reliability(chance, guesses.right.to_numpy(), weights)
    means = (np.average(values, weights=weights) for values in (chance, guesses.right))
    print(
        f"| {name} | {found['auroc']:.2f} | {found['calibration_error']:.3f} |",
        *(f"{mean:.2f} |" for mean in means),
        flush=True,
    )


def _hit_1(predictor: Predictor, unknowns: Unknowns) -> float:
    truths = truth_table(unknowns, False, None, predictor.catalogue.resources)
    questions = predictor.questions(unknowns, truths)
    return mean_over(marked_rounds(predictor.answerer, questions, [0]), METRICS[2]).mean()


@click.command()
@click.option("--data", envvar="CASMI_TEST_DATA", required=True, type=click.Path(exists=True, path_type=Path))
@click.option("--cache", default="runs/cache", show_default=True, help="The cache_dir.")
def main(data: Path, cache: str) -> None:
    """Print the figures of docs/evidence.md."""
    files = [f"data.path={data}/massbank/train.parquet", f"pool.path={data}/pool/natural_products.csv.zip"]
    inputs = Inputs(configure(["data=massbank", "scorer=fusion", *files, f"cache_dir={cache}"]))
    method = inputs.method()
    confidence = inputs.evaluate(method, inputs.prepared()).info.confidence
    assert confidence
    predictor = replace(
        Predictor.fitted(method, inputs.whole_library(), inputs.config.predict, Unknowns.without_spectra([])),
        confidence=confidence,
    )
    print("| Tested on | AUROC | Calibration error | Estimated | Right |\n|---|---|---|---|---|")
    hidden = read_standards(f"{data}/backtest/hidden.mgf", None)
    guesses = _guesses(predictor, hidden)
    _print_row("hidden molecules, shares as assumed", confidence, guesses, confidence.shares)
    _print_row("the same, mostly unlisted", confidence, guesses, MOSTLY_UNLISTED)

    own = read_standards(f"{data}/formats/cbio_standards.msp", None)
    ids = list(np.random.default_rng(0).permutation(own.molecules.index))
    given = own.molecules.written[ids[:_STANDARDS]]
    guesses = _guesses(
        predictor, own.only([name for name in ids if own.molecules.written[name] not in set(given)])
    )
    print(f"({guesses.molecule_id.nunique()} in-house standards are tested.)")
    _print_row("in-house standards", confidence, guesses, confidence.shares)
    _print_row(
        f"the same, updated on {_STANDARDS} others",
        tried_on(own.only(list(given.index)), predictor, method)[0],
        guesses,
        confidence.shares,
    )

    unstated = replace(hidden, spectra=hidden.spectra.assign(adduct=UNKNOWN))
    print(
        f"hit@1 with the adducts stated: {_hit_1(predictor, hidden):.3f}; removed: "
        f"{_hit_1(predictor, unstated):.3f}"
    )
    with patch("casmi_mlflow.evaluation.given.by_evidence", lambda options, *_: options):
        print(f"removed, and tried in the list's order: {_hit_1(predictor, unstated):.3f}")


if __name__ == "__main__":
    main()
