_target_: casmi_mlflow.scorers.library.LibrarySearch
search:
  similarity: entropy   # or cosine
  tolerance: 0.01       # Da
  noise: 0.01           # of the base peak
  max_peaks: 48
  merge: true           # pool the spectra of a structure that share an adduct
