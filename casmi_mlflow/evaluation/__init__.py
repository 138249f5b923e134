"""Split + scorer -> Evaluation, a plain value with no MLflow in it."""
