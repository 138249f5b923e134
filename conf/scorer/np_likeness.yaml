# A blind control: ranks by RDKit's natural-product score.
_target_: casmi_mlflow.scorers.blind.Blind
name: np_likeness   # as for `chance`
