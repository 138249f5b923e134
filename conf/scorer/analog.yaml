_target_: casmi_mlflow.scorers.analog.Analog
neighbours: 200        # references that the search keeps
top_k: 100             # structures that vote
power: 3.0             # on spectral similarity
tanimoto_power: 1.0
combine: sum           # or max
shift_weight: 1.0      # of peaks that match only after the precursor shift
search:
  similarity: entropy   # or cosine
  tolerance: 0.01       # Da
  noise: 0.01           # of the base peak
  max_peaks: 48
  merge: true           # pool the spectra of a structure that share an adduct
