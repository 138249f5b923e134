# A blind control: favours candidates that have no training spectra and are not in the database.
_target_: casmi_mlflow.scorers.blind.Blind
name: provenance   # as for `chance`
