# Simulated spectra, whose scores say nothing about real ones.
demo:
  seed: 0   # the simulation's seed
  scale: 1.0   # a factor on its size
  instrument_effect: 0.3   # the share of real peaks that the simulated timsTOF replaces with noise
