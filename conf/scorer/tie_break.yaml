defaults:
  - /scorer@base: analog
  - /scorer@prior: np_likeness
  - _self_
_target_: casmi_mlflow.scorers.tie_break.TieBreak
