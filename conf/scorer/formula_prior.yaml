_target_: casmi_mlflow.scorers.formula_prior.FormulaPrior
path: ???
kind: spectrum       # or prior, if the spectra played no part in it
swapped_path: null   # the same table for test_swapped.parquet
known_path: null     # the same table for the export's known folder
top_k: 5
log_scores: false
floor: 0.01          # added to every formula's probability
