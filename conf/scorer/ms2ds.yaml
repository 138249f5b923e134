_target_: casmi_mlflow.scorers.ms2ds.MS2DS
neighbours: 200        # references that the search keeps
top_k: 200             # structures that vote
power: 1.0             # on the similarity of embeddings
tanimoto_power: 1.0
combine: max           # or sum
weights: null          # a pretrained model (.pt or .onnx), in place of training
allow_legacy: false    # unpickles old weights, which can run any code
spectra_per_structure: 8
network:
  hidden: 512
  dimensions: 256
  bin_width: 0.1
  epochs: 12           # each is one pair per structure
  patience: 5
  pairs_per_structure: 20
  batch_size: 64       # pairs; every spectrum of a batch is also compared with every other
  learning_rate: 1.0e-3
  validation_share: 0.05
  max_structures: 20000
