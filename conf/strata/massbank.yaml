# MassBank has no timsTOF spectra, so Bruker QTOF stands in for the target instrument.
defaults: [casmi, _self_]
s_tims:
  libraries: null
  instrument: Bruker QTOF
  in_database: false
  size: 400
s_np:
  libraries: null
  not_instrument: Bruker QTOF
  size: 400
s_np_tims:
  libraries: null
  instrument: Bruker QTOF
  in_database: true
