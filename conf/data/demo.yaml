# Simulated; needs no download.
demo:
  seed: 0
  scale: 1.0
  instrument_effect: 0.3   # the share of real peaks that the simulated timsTOF replaces with noise
