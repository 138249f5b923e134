# @package _global_
# For costly models: 650 molecules with two swaps each, and 450 each in known and unlisted. That is at most
# 2,850 queries. It is another split.
strata:
  at_most: {s_tims: 200, s_np: 200, s_np_tims: 250}
split:
  swaps: 2
