_target_: casmi_mlflow.scorers.ms2ds.MS2DS
neighbours: 200        # references that the search keeps
top_k: 20              # structures that vote
power: 8.0             # on the similarity of embeddings, which is flatter than that of spectra
tanimoto_power: 1.0
combine: sum           # or max
weights: null          # a pretrained model, in place of training
allow_legacy: false    # unpickles old weights, which can run any code
spectra_per_structure: 8
network:
  hidden: 256
  dimensions: 128
  bin_width: 0.1
  epochs: 15           # each is one pair per structure
  patience: 5
  pairs_per_structure: 20
  batch_size: 32
  learning_rate: 1.0e-3
  validation_share: 0.05
  max_structures: 20000
