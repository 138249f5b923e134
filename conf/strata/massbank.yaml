# MassBank has no timsTOF spectra, so Bruker's electrospray QTOFs stand in for the target instrument.
defaults: [casmi, _self_]
s_tims:
  libraries: null
  instrument: ${..s_np_tims.instrument}
  in_database: false
  size: 400
s_np:
  libraries: null
  not_instrument: ${..s_np_tims.instrument}
  size: 400
s_np_tims:
  libraries: null
  instrument: "Bruker QTOF|ESI-QTOF.*Bruker"
  in_database: true
