# @package _global_
# `data.target=FILE` chooses these. A guard that the other data cannot fill is left out, and named.
strata:
  target: &selector   # the file's molecules, which decide; any beyond the size are kept for `casmi confirm`
    libraries: null
    instrument: null
    not_instrument: null
    in_database: null
    adducts: null
    mass_range: null
    adduct_mix: null
    size: 400
  other_libraries: {<<: *selector, in_database: true}   # molecules of the other data
  same_instrument: {<<: *selector, in_database: false}   # the same, on an instrument that the file names
ladder:
  stratum: target
