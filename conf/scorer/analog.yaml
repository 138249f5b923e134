# Scores a candidate by its Tanimoto similarity to the structures behind the most similar training spectra, which are
# matched with and without the precursor shift.
_target_: casmi_mlflow.scorers.analog.Analog
neighbours: 200   # the training spectra that the search keeps
top_k: 100   # the structures that vote
power: 3.0   # the exponent on the similarity of spectra
tanimoto_power: 1.0   # the exponent on the similarity of structures
combine: sum   # `sum` or `max` of the votes
shift_weight: 1.0   # the weight of peaks that match only after the precursor shift
search:
  similarity: entropy   # `entropy` or `cosine`
  tolerance: 0.01   # how closely peaks must match, in Da
  noise: 0.01   # peaks under this share of the base peak are dropped
  max_peaks: 48   # the most intense peaks that are kept
  merge: true   # true pools the spectra of a structure that share an adduct
