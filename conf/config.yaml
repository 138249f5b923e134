defaults:
  - _self_
  - data: example
  - optional strata: ${data}
  - pool: production
  - scorer: analog
  - casemix: visible_test
  - compute: local
  - sweep: default
  - optional sweep/space: ${scorer}
  - rule: strata
  - benchmark: given
  - preset: null

run_name: null
cache_dir: runs/cache
smoke: false        # true only tries the method: one fit, 40 molecules that decide nothing, and no run is logged
seeds: [0]          # one fit per seed; reciprocal ranks are averaged over the fits
from_sweep: null    # a sweep whose out-of-fold parameters this run builds on
trained_on: null    # a file of the structures that an outside model was trained on
structures_seen: null   # a file of the structures that a generator has learnt without spectra
pretrained: null    # false declares that the method learnt from its training set alone; true, that it did not
out: null           # the folder that `export` writes, or the submission that `predict` does
test: null          # the file that `predict` answers, or that `benchmark` or `confirm` scores on
from_run: null      # a run whose config `predict`, `benchmark` or `register` takes, such as champion
trust: false        # true lets that config run code that is not built in

data:
  path: null             # one library file, or a list
  demo: null
  example: false
  target: null           # a library, or a list, whose molecules decide; the other data trains and guards
  extra: []              # more library files, such as your own standards beside the example
  salts: null            # largest_fragment, where the precursor fits it, or as_written; null is the first for extra and target only
  infer_adduct_ppm: 20   # a missing adduct is inferred if exactly one fits this closely

# The strata group fills these in. A null selector does not restrict, and a null guard is left out.
strata:
  avoid: null   # a file of structures; no held-out molecule is one of them or an analog of one
  at_most: null   # by stratum, a limit on its size that leaves the rest of its selector as it is
  s_tims: &selector
    libraries: null
    instrument: null
    not_instrument: null
    in_database: null
    adducts: null
    mass_range: null
    adduct_mix: null
    size: null
  s_np: *selector
  s_np_tims: *selector

query:
  adducts: ["[M+H]+", "[M+NH4]+", "[M-H2O+H]+", "[M-2H2O+H]+", "[M+Na]+", "[M+K]+",
            "[M-H]-", "[M-H2O-H]-", "[M+CH2O2-H]-", "[M+Cl]-"]
  ppm: 20
  max_energies: null
  mass_range: null
  # Weights of 1, 2 ... 16 spectra a molecule: median 3, mean 3.7.
  spectra_histogram: [185, 190, 210, 140, 90, 60, 40, 28, 15, 12, 8, 7, 5, 4, 3, 3]

purge:
  mces: 10
  tanimoto: 0.7
  scope: stratum            # or joint: one training set that is clean for all three strata
  rung: full                # or the leaky library, key and tanimoto
  max_nodes: 100000         # search budget per pair; a pair still undecided counts as an analog
  resolve_undecided: false  # settle those pairs with an integer program instead

split:
  seed: 0
  swaps: 5
  fold_tanimoto: 0.7

training:
  dimers: false

scenarios:
  shares: {known: 0.15, novel: 0.45, unlisted: 0.40}   # your belief about a real sample
  known: true     # false saves the extra fit
  min_known: 20   # with fewer molecules that keep a spectrum, known is not available
  unlisted_discount: 0.35   # your belief about how much of a proposer's score carries over to real unknowns
bootstrap:
  resamples: 10000
  seed: 0
  confidence: 0.95
  small_cell: 10

checks:
  batch_sample: 8
  batch_tolerance: 1.0e-4   # as a share of the molecule's largest score
  cell_adduct: "[M+H]+"     # the cell in which the scorer must also beat the blind baselines
  cell_energies: single
  cell_mass: [300, 400]
  few_molecules: 30

diagnostics:
  mass_bands: [300, 400, 500, 600, 800]
  worst_misses: 4     # that the report draws
  top_candidates: 3   # drawn beside the truth

rule:   # the rule group adds the rest
  sigmas: 2
  margin: 0.02   # the least difference in MRR that matters; rule=no_worse must rule out such a loss
  bias:
    min_cell: 10
    positive_share: 0.7   # of the cells that moved, by target weight
    moved_share: 0.5      # of the target weight, which must lie in cells that moved
    alpha: 0.05
    permutations: 2000
    gate: false           # true rejects a concentrated gain

export:
  format: parquet   # or mgf: MGF for spectra, and CSV for tables
  light: false   # training row numbers and keys in place of train.parquet
  known: false   # adds the known folder, whose training set holds spectra of held-out structures
  unlisted: false   # adds the unlisted folder, for methods that propose structures
  lists: 0   # folds of labelled lists, of each kind, for training a second stage

predict:
  # Tried for a molecule that states no adduct, in the order of their usual shares and the evidence.
  adducts: ["[M+H]+", "[M-H]-", "[M+Na]+", "[M+CH2O2-H]-", "[M+NH4]+", "[M-H2O+H]+", "[M+K]+", "[M+Cl]-"]
  polarity: null   # positive or negative, for spectra that state none; null takes it from the others
  standards: null   # some of your own spectra with structures, to try and update the estimate on
  top: 25        # rows for each molecule in the table of scores
  chunk: 500     # molecules answered at a time
  model: false   # true also logs and registers the fitted method, as `casmi register` does
  model_name: casmi   # in the registry. Databricks wants CATALOG.SCHEMA.NAME

audit:
  test: null     # a file like the competition's test.parquet
  ppm: 10
  holdout: 0.1   # the size of the random per-spectrum split whose leak is estimated
  analog_sample: 5000   # structures that are searched for a close analog

ladder:
  stratum: s_np_tims
  similarity_bins: [0.3, 0.4, 0.5, 0.7, 0.999]
  shares: null   # [known, novel, unlisted], in place of scenarios.shares
  test_size: 400

transfer:
  target: ${oc.select:strata.s_np_tims.instrument,null}
  other: ${oc.select:strata.s_np.instrument,null}   # null is any other known instrument
  size: null
  advice_points: 10
