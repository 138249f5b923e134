# @package _global_
# The competition's `train.parquet`.
data:
  path: ???
query:
  mass_range: [157, 1159]
