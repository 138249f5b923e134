# Scores a candidate by the best match with its own training spectra. After the purge the truth has none, so this
# helps in `known` only.
_target_: casmi_mlflow.scorers.library.LibrarySearch
search:
  similarity: entropy   # `entropy` or `cosine`
  tolerance: 0.01   # how closely peaks must match, in Da
  noise: 0.01   # peaks under this share of the base peak are dropped
  max_peaks: 48   # the most intense peaks that are kept
  merge: true   # true pools the spectra of a structure that share an adduct
