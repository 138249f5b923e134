# @package _global_
# The competition's train.parquet.
data:
  path: ???
query:
  max_energies: 3
  mass_range: [157, 1159]
