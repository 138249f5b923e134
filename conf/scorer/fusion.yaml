# Scores by a weighted sum of other scorers. Choose a part with `scorer@scorer.parts.second=NAME`.
defaults:
  - /scorer@parts.first: analog
  - /scorer@parts.second: fragments
  - _self_
_target_: casmi_mlflow.scorers.fusion.Fusion
mode: zscores   # what is summed: `zscores`, `scores` or `ranks`
weights: {first: 1.0, second: 0.5}   # each part's weight
