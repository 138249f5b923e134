defaults:
  - /scorer@base: fusion
  - _self_
_target_: casmi_mlflow.scorers.derivatives.Derivatives
edits: [methyl, hydroxyl, methoxy, acetyl, malonyl, prenyl, sulfate, hexose, deoxyhexose, pentose, glucuronyl,
        double_bond]   # each is put on and taken off
parents: 12    # database structures that are edited, by the base scorer's rank
keep: 10       # products that are keyed and proposed
penalty: 2.0   # on a proposal, in standard deviations of the list's scores
