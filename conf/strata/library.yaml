# Name your target instrument with `strata.s_np_tims.instrument=PATTERN`, or give `strata=FILE.yaml`.
s_np_tims:
  instrument: ???
  in_database: true
  size: 400
s_tims:
  instrument: ${..s_np_tims.instrument}
  in_database: false
  size: 400
s_np:
  not_instrument: ${..s_np_tims.instrument}
  in_database: true
  size: 400
