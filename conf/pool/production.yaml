# The database's and the library's structures within a mass window.
path: null   # the database of candidates, which is part of the split if `pool.reference` is null. The example has its own
reference: null   # the database that defines membership and classes, in place of `pool.path`. It is part of the split
tiers: [database, library]   # where candidates come from, in order; any other entry is a file of structures
extra: []   # more files of structures, after the tiers
fill_only: []   # tiers whose candidates rank after all others
extra_coverage: 0   # the believed share of unlisted molecules that the extra files hold
max_proposals: 150   # how many structures a scorer may add for one query
# numeric columns of the pool's files, which scorers get in `candidates.columns`. Each is also a blind control
priors: []
shortlist:
  by: null   # one of the priors; the files that have it then keep only a window's best
  size: 100   # how many a window keeps
ppm: 10   # the mass window around a query's neutral mass
seed: 0   # the seed of the order in which scorers get the candidates
production_median: 58   # the candidates that a molecule has where the method will be used
