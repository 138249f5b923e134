# A blind control: ranks by potential stereocentres.
_target_: casmi_mlflow.scorers.blind.Blind
name: chiral_count   # as for `chance`
