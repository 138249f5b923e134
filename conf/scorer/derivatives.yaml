# Proposes structures that are one biosynthetic step from the database's, and ranks them with the candidates by a base
# scorer.
defaults:
  - /scorer@base: fusion
  - _self_
_target_: casmi_mlflow.scorers.derivatives.Derivatives
# the groups that are put on and taken off
edits: [methyl, hydroxyl, methoxy, acetyl, malonyl, prenyl, sulfate, hexose, deoxyhexose, pentose, glucuronyl,
        double_bond]
parents: 12   # the database structures that are edited, by the base scorer's rank
keep: 10   # the products that are keyed and proposed
# how far a proposal ranks below a database candidate that scores alike, in standard deviations of the list's scores
penalty: 2.0
