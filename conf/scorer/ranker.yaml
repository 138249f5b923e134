# Scores by gradient-boosted trees over other scorers, its channels. Add one with `+scorer@scorer.channels.mine=NAME`,
# and drop one with `scorer.channels.nearest=null`.
defaults:
  - /scorer@channels.analog: analog
  - /scorer@channels.nearest: analog
  - /scorer@channels.fragments: fragments
  - /scorer@channels.library: library
  - _self_
_target_: casmi_mlflow.scorers.ranker.Ranker
channels:
  nearest: {combine: max, top_k: 10}   # makes this `analog` go by its best match alone
lists:
  folds: 5   # the folds of `novel` molecules to learn from; each costs one more fit of every channel
  known_folds: 2   # the folds of `known` molecules
  size: 200   # the most molecules in a fold
known_share: 0.25   # the weight of the `known` lists
trees:
  count: 200   # how many trees are grown
  depth: 3   # the depth of each
  learning_rate: 0.05   # the shrinkage of each
  min_leaf: 40   # the fewest candidates in a leaf
  l2: 5   # the L2 penalty on a leaf's value
