_target_: casmi_mlflow.scorers.table.Table
path: ???            # a table, or a tool's results: one file, or a folder of one for each query
kind: spectrum       # or prior, if the spectra played no part in it
swapped_path: null   # the same table for test_swapped.parquet
known_path: null     # the same table for the export's known folder
lower_is_better: false
