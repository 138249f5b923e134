# Every setting, with its default. The reference is made from the comments in this folder: after an edit, run
# scripts/build_reference.py.
defaults:
  - _self_
  - data: example   # the library
  - optional strata: ${data}   # which molecules are held out
  - pool: production   # where candidates come from
  - scorer: analog   # the method
  - casemix: visible_test   # the case mix that scores are standardised to
  - compute: local   # where parallel work runs
  - sweep: default   # how `casmi sweep` searches
  - optional sweep/space: ${scorer}   # what it searches
  - rule: strata   # the question that a comparison asks
  - benchmark: given   # how `casmi benchmark` reads a test set
  - preset: null   # several settings at once

run_name: null   # the name by which other commands and MLflow know the run
cache_dir: runs/cache   # where keys, indexes, splits, pools and fits are kept
smoke: false   # true only tries the method: one fit, 40 molecules that decide nothing, and no run is logged
seeds: [0]   # one fit is made for each, and reciprocal ranks are averaged over the fits
from_sweep: null   # a sweep whose out-of-fold parameters this run builds on
trained_on: null   # a file of the structures that an outside model was trained on
structures_seen: null   # a file of the structures that a generator has learnt without spectra
pretrained: null   # false declares that the method learnt from its training set alone; true, that it did not
out: null   # the folder that `export` writes, the submission of `predict`, or the page of `explain`
test: null   # the file that `predict` answers, `benchmark` or `confirm` scores on, or `audit` checks
from_run: null   # a run whose config `predict`, `benchmark` or `register` takes, such as champion
trust: false   # true lets that config run code that is not built in

data:   # The spectra with known structures.
  path: null   # one library file, or a list
  demo: null   # the simulation's settings, which `data=demo` fills in
  example: false   # true reads the example that comes with the package
  target: null   # a library, or a list, whose molecules decide; the other data trains and guards
  extra: []   # more library files, such as your own standards beside the example
  # `largest_fragment` reads a salt as that, where the precursor fits it; `as_written` does not. Null is the first for
  # the files of `data.extra` and `data.target`, and the second for the others
  salts: null
  infer_adduct_ppm: 20   # a missing adduct is inferred if exactly one usual adduct fits this closely

# Which molecules are held out. NAME is `s_np_tims`, the deciding stratum, or one of the guards `s_np` and `s_tims`.
# With `data.target` they are `target`, `other_libraries` and `same_instrument`. A null selector does not restrict,
# and `strata.NAME=null` leaves a guard out.
strata:
  avoid: null   # a file of structures; no held-out molecule is one of them or an analog of one
  at_most: null   # by stratum, a limit on its size, which `preset=lean` sets
  s_tims: &selector
    # keeps these values of `ingest_lib`; a file without that column goes by its name, less the extension
    libraries: null
    instrument: null   # keeps instruments that match this regular expression, in any case
    not_instrument: null   # keeps instruments that do not match this one
    in_database: null   # true keeps members of the reference database, and false non-members
    adducts: null   # keeps these of `query.adducts`
    mass_range: null   # keeps molecules whose mass is within `[LOW, HIGH]`
    adduct_mix: null   # keeps a sample of spectra with these shares of adducts
    size: null   # keeps a seeded sample of so many molecules
  s_np: *selector
  s_np_tims: *selector

query:   # Which spectra can be asked.
  # the adducts that a query may have
  adducts: ["[M+H]+", "[M+NH4]+", "[M-H2O+H]+", "[M-2H2O+H]+", "[M+Na]+", "[M+K]+",
            "[M-H]-", "[M-H2O-H]-", "[M+CH2O2-H]-", "[M+Cl]-"]
  ppm: 20   # the largest error of a query's precursor
  max_energies: null   # the most collision energies that a query may be merged from
  mass_range: null   # `[LOW, HIGH]` for a molecule's mass
  # the weights of 1, 2 ... 16 spectra a molecule: median 3, mean 3.7
  spectra_histogram: [185, 190, 210, 140, 90, 60, 40, 28, 15, 12, 8, 7, 5, 4, 3, 3]

purge:   # What leaves the training set with the held-out molecules.
  mces: 10   # a structure under this MCES distance from a held-out one is an analog
  tanimoto: 0.7   # so is one with at least this Tanimoto similarity
  scope: stratum   # `stratum` purges for each on its own; `joint` gives one training set that is clean for all
  rung: full   # `full`, or the leaky `library`, `key` and `tanimoto`, whose runs cannot be compared
  max_nodes: 100000   # the MCES search's budget for a pair; a pair still undecided counts as an analog
  resolve_undecided: false   # true settles those pairs with an integer program instead

split:   # The random draws.
  seed: 0   # the seed by which molecules and their spectra are drawn
  swaps: 5   # how often each molecule is asked again with another molecule's peaks
  fold_tanimoto: 0.7   # the similarity at which two molecules must be in the same half of a sweep

training:   # What a scorer is fitted on.
  dimers: false   # true includes spectra of dimers

scenarios:   # What you believe about a real sample.
  # its shares of `known`, `novel` and `unlisted` molecules, which weight the mixture
  shares: {known: 0.15, novel: 0.45, unlisted: 0.40}
  known: true   # false leaves out `known`, which saves a fit
  min_known: 20   # with fewer molecules that keep a spectrum, `known` is not available
  unlisted_discount: 0.35   # how much of the score of proposals carries over to real unknowns

bootstrap:   # The intervals.
  resamples: 10000   # how often the molecules are resampled
  seed: 0   # the seed of those resamples
  confidence: 0.95   # the intervals' level
  small_cell: 10   # a cell with fewer molecules is marked as small

checks:   # The checks that every evaluation makes.
  batch_sample: 8   # the molecules of each stratum that are scored again, alone and with their candidates reversed
  batch_tolerance: 1.0e-4   # the difference allowed, as a share of the molecule's largest score
  cell_adduct: "[M+H]+"   # the adduct of the cell in which the scorer must also beat the blind controls
  cell_energies: single   # that cell's energies
  cell_mass: [300, 400]   # that cell's range of masses
  few_molecules: 30   # a stratum with fewer molecules gets a warning

diagnostics:   # What an evaluation's report shows.
  mass_bands: [300, 400, 500, 600, 800]   # the edges of the bands for formula accuracy
  worst_misses: 4   # how many misses the report draws
  top_candidates: 3   # how many candidates are drawn beside a truth

rule:   # How `compare` and `confirm` judge.
  sigmas: 2   # the standard errors that a gain must exceed
  # the least difference in MRR that matters: the loss that `no_worse` must rule out, and the gain that `no_gain` does
  margin: 0.02
  bias:
    min_cell: 10   # to see whether a gain is spread over the kinds of spectra, cells are merged up to this size
    # it is `believable` if the cells that gained hold this share of the weight of those that moved
    positive_share: 0.7
    moved_share: 0.5   # and if the cells that moved hold this share of all weight
    alpha: 0.05   # otherwise it is `concentrated` if permuting the cells gives a lower p-value, or else `inconclusive`
    permutations: 2000   # how many permutations that test makes
    gate: false   # true rejects a `concentrated` gain

export:   # For `casmi export`.
  format: parquet   # `parquet`, or `mgf`: MGF for spectra, and CSV for tables
  light: false   # true leaves out `train.parquet`, so that training rows are given by number and key alone
  known: false   # true adds the folder `known`, whose training set holds spectra of held-out structures
  unlisted: false   # true adds the folder `unlisted`, for methods that propose structures
  lists: 0   # the folds of labelled lists of each kind, for training a second stage

predict:   # For `casmi predict` and `casmi register`.
  # those tried for a molecule that states none, in the order of their usual shares and the evidence
  adducts: ["[M+H]+", "[M-H]-", "[M+Na]+", "[M+CH2O2-H]-", "[M+NH4]+", "[M-H2O+H]+", "[M+K]+", "[M+Cl]-"]
  polarity: null   # `positive` or `negative`, for spectra that state none; null takes it from the others
  standards: null   # some of your own spectra with structures, to try and update `chance_right` on
  top: 25   # the rows for each molecule in the table of scores
  chunk: 500   # the molecules answered at a time
  model: false   # true also logs and registers the fitted method, as `casmi register` does
  model_name: casmi   # the model's name in the registry. Databricks wants `CATALOG.SCHEMA.NAME`

audit:   # For `casmi audit`.
  test: null   # a test file to check, in place of `test`
  ppm: 10   # the precursor error that counts as wrong
  holdout: 0.1   # the size of the random per-spectrum split whose leak is estimated
  analog_sample: 5000   # how many structures are searched for a close analog

ladder:   # For `casmi ladder`.
  stratum: s_np_tims   # the stratum whose molecules are asked
  similarity_bins: [0.3, 0.4, 0.5, 0.7, 0.999]   # the plot's bins of similarity to the nearest training structure
  shares: null   # `[known, novel, unlisted]` for the leaderboard estimate, in place of `scenarios.shares`
  test_size: 400   # the molecules in the hidden test, for that estimate's sampling error

transfer:   # For `casmi transfer`.
  target: ${oc.select:strata.s_np_tims.instrument,null}   # the pattern of the target instrument
  # that of the instruments to compare with; null is any other known instrument
  other: ${oc.select:strata.s_np.instrument,null}
  size: null   # a limit on the molecules that are asked
  advice_points: 10   # the drop in recall@25, in points, that calls for fine-tuning
