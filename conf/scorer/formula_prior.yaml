# Scores a candidate by the log-probability of its formula in a table, with a floor, so that none is removed.
_target_: casmi_mlflow.scorers.formula_prior.FormulaPrior
path: ???   # a table of molecule, formula and score
# `spectrum`, or `prior` if the spectra played no part, so that the one table also serves for swaps and `known`
kind: spectrum
swapped_path: null   # the same table for `test_swapped.parquet`
known_path: null   # the same table for the export's folder `known`
top_k: 5   # the best formulas that count for each molecule
log_scores: false   # true if the scores are logarithms
floor: 0.01   # what is added to every formula's probability
