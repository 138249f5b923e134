# Scores as `analog` does, with spectra compared by their MS2DeepScore embeddings. It needs the `ms2ds` extra, and
# trains a small network on each training set.
_target_: casmi_mlflow.scorers.ms2ds.MS2DS
neighbours: 200   # the training spectra that the search keeps
top_k: 200   # the structures that vote
power: 1.0   # the exponent on the similarity of spectra
tanimoto_power: 1.0   # the exponent on the similarity of structures
combine: max   # `sum` or `max` of the votes
weights: null   # a pretrained model (`.pt` or `.onnx`), in place of training
allow_legacy: false   # true unpickles old weights, which can run any code
spectra_per_structure: 8   # the most training spectra that are used of one structure
network:
  hidden: 512   # the width of the hidden layer
  dimensions: 256   # the length of an embedding
  bin_width: 0.1   # the width of an m/z bin
  epochs: 12   # the most epochs that are trained
  patience: 5   # the epochs without progress after which training stops
  pairs_per_structure: 20   # the similar structures that each one may be paired with
  batch_size: 64   # the pairs in a batch; every spectrum of it is also compared with every other
  learning_rate: 1.0e-3   # the optimiser's step size
  validation_share: 0.05   # the share of structures, up to 300, that is set aside to decide when to stop
  max_structures: 20000   # the most structures that are used
