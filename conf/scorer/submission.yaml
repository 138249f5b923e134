_target_: casmi_mlflow.scorers.submission.Submission
path: ???   # the folder that holds <stratum>/submission.csv; for a benchmark, the file
