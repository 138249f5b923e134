_target_: casmi_mlflow.scorers.blind.Blind
name: provenance
