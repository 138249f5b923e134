defaults:
  - /scorer@channels.analog: analog
  - /scorer@channels.nearest: analog
  - /scorer@channels.fragments: fragments
  - /scorer@channels.library: library
  - _self_
_target_: casmi_mlflow.scorers.ranker.Ranker
channels:
  nearest: {combine: max, top_k: 10}
lists:
  folds: 5         # of novel molecules, each with a purged training set of its own
  known_folds: 2
  size: 200        # molecules in a fold, at most
known_share: 0.25  # the weight of the known lists
trees:
  count: 200
  depth: 3
  learning_rate: 0.05
  min_leaf: 40
  l2: 5
