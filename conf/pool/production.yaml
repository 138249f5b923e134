path: null                   # the natural-product database; the demo and the example bring their own
reference: null              # defines membership and classes if path should not; it is part of the split
tiers: [database, library]   # in order; any other entry is a file of structures
extra: []                    # more files, after the tiers
fill_only: []                # tiers whose candidates take only the slots that the others leave
extra_coverage: 0            # the believed share of unlisted molecules that the extra files hold
max_proposals: 150           # structures that a scorer may add for one query
priors: []                   # numeric columns of the pool's files; each is also a blind baseline
shortlist:
  by: null                   # one of the priors; the files that have it then keep only a window's best
  size: 100
ppm: 10
seed: 0                      # of the order in which scorers get the candidates
production_median: 58        # candidates per molecule where the method will be used
