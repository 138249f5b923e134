# @package _global_
# MassSpecGym's TSV and its JSON of candidates, as published. Without the candidates, only de novo answers can be
# scored.
benchmark:
  name: massspecgym
  candidates: null   # its JSON of candidates; without it, only de novo answers can be scored
  identity: inchikey14
  unit: spectrum
  fold: test
  folds: null
  purge: false
split:
  swaps: 1   # its 17,556 queries make one swap precise enough
