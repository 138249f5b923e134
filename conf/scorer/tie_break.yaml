# Ranks by a base scorer, with a prior that orders only its ties. Choose them with `scorer@scorer.base=NAME` and
# `scorer@scorer.prior=NAME`.
defaults:
  - /scorer@base: analog
  - /scorer@prior: np_likeness
  - _self_
_target_: casmi_mlflow.scorers.tie_break.TieBreak
