"""Fit the weights of evaluation/given.py on the example: python scripts/fit_adduct_weights.py CACHE

The queries are of no structure in the deciding stratum. A quarter keep their spectra from other sources.
"""

import sys
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.optimize import minimize

from casmi_mlflow.config.composition import configure
from casmi_mlflow.config.inputs import Inputs
from casmi_mlflow.data.queries import unknowns_from
from casmi_mlflow.evaluation.first_guesses import LibraryMatches
from casmi_mlflow.evaluation.given import WEIGHTS, evidence, usual_share
from casmi_mlflow.splits.catalogue import Catalogue
from casmi_mlflow.splits.scenarios import without_sources
from casmi_mlflow.splits.strata import Selector, eligible
from casmi_mlflow.stats.protocol import PROTOCOL

PER_ADDUCT = 90


def main(cache: str) -> None:
    inputs = Inputs(configure(["data=example", f"cache_dir={cache}"]))
    library, usual, whole = inputs.library, inputs.config.predict.adducts, inputs.whole_library()
    spectra = eligible(library, Selector(), inputs.config.query, inputs.reference_database()).spectra
    spectra = spectra[
        spectra.adduct.isin(usual) & ~spectra.structure.isin(inputs.split.of(PROTOCOL.deciding).structure)
    ]
    asked = spectra.sample(frac=1, random_state=0).drop_duplicates(["structure", "adduct"])
    asked = asked.groupby("adduct", observed=True).head(PER_ADDUCT)
    left_out = without_sources(library, asked)[0] | library.spectra.structure.isin(
        asked.structure[asked.structure % 4 > 0]
    )
    matches = LibraryMatches(replace(whole, permitted=np.flatnonzero(~left_out)))
    table = pd.DataFrame(
        {
            name: list(column.to_pylist())
            for name, column in library.peaks(asked.index.to_numpy()).columns().items()
        }
    )
    modes = np.where(asked.polarity > 0, "positive", "negative")
    unknowns = unknowns_from(
        table.assign(
            molecule_id=asked.index, precursor_mz=asked.precursor_mz.to_numpy(), ionization_mode=modes
        )
    )
    found = evidence(
        unknowns.readings(usual),
        unknowns,
        Catalogue(inputs.pool_settings, library, inputs.resources),
        matches,
    )

    rows = pd.DataFrame(
        [{"query": int(name), "adduct": one.adduct, **own} for (name, one), own in found.items()]
    )
    stated = asked.adduct.astype(str)
    is_true = rows.adduct == rows["query"].map(stated)
    weight = rows["query"].map(stated.map(usual_share) / stated.map(stated.value_counts()))

    def log_chances(weights: np.ndarray) -> pd.Series:
        log_odds = np.log(rows.adduct.map(usual_share)) + rows[list(WEIGHTS)] @ weights
        return log_odds - np.log(np.exp(log_odds).groupby(rows["query"]).transform("sum"))

    start = np.zeros(len(WEIGHTS))
    best = minimize(lambda w: w @ w / 50 - (weight * log_chances(w))[is_true].sum(), start).x
    print({name: round(float(value), 1) for name, value in zip(WEIGHTS, best, strict=True)})
    for label, weights in (("by share alone", start), ("with the evidence", best)):
        is_first = rows.index.isin(log_chances(weights).groupby(rows["query"]).idxmax())
        print(f"Right {label}: {np.average(is_first[is_true], weights=weight[is_true]):.2f}")


if __name__ == "__main__":
    main(sys.argv[1])
