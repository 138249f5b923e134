# As `casmi`, with small guards.
defaults: [casmi, _self_]
s_tims:
  size: 80
s_np:
  size: 80
