# A blind control: ranks by the pool's tier.
_target_: casmi_mlflow.scorers.blind.Blind
name: pool_order   # as for `chance`
