defaults: [/scorer@base: analog, _self_]
_target_: casmi_mlflow.scorers.blind.Swapped
