# @package _global_
# For costly models: 650 molecules with two swaps each, and 450 each in known and unlisted. That is at most
# 2,850 queries. It is another split.
strata:
  s_tims: {size: 200}
  s_np: {size: 200}
  s_np_tims: {size: 250}
split:
  swaps: 2
