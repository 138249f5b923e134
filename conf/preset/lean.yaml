# @package _global_
# A smaller split for costly models: 650 molecules with two swaps each, and 450 in `known`. That is at most 2,400
# queries, and 1,350 more in `unlisted` for a method that proposes.
strata:
  at_most: {s_tims: 200, s_np: 200, s_np_tims: 250, same_instrument: 200, other_libraries: 200, target: 250}
split:
  swaps: 2
