# Takes your answers to an export, or to a benchmark's test set.
_target_: casmi_mlflow.scorers.submission.Submission
path: ???   # the folder that holds `STRATUM/submission.csv`; for a benchmark, the file
