# A blind control: all candidates tie.
_target_: casmi_mlflow.scorers.blind.Blind
# the control to rank by: also `near_training`, a column of `pool.priors`, or `minus_NAME` for a prior turned round
name: chance
