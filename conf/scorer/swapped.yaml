# A blind control: a base scorer that is shown another molecule's peaks.
defaults: [/scorer@base: analog, _self_]
_target_: casmi_mlflow.scorers.blind.Swapped
