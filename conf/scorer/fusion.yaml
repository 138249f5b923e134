defaults:
  - /scorer@parts.first: analog
  - /scorer@parts.second: fragments
  - _self_
_target_: casmi_mlflow.scorers.fusion.Fusion
mode: zscores   # or scores, or ranks
weights: {first: 1.0, second: 0.5}
