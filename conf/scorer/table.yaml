# Takes scores from a table, or from another tool's results.
_target_: casmi_mlflow.scorers.table.Table
path: ???   # one file, or a folder with one for each query
# `spectrum`, or `prior` if the spectra played no part, so that the one table also serves for swaps and `known`
kind: spectrum
swapped_path: null   # the same table for `test_swapped.parquet`
known_path: null   # the same table for the export's folder `known`
lower_is_better: false   # true ranks the lowest score first
