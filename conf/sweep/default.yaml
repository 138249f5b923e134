# Three Optuna studies: one on each half of the deciding stratum, and one on all of it.
trials: 50   # the trials of each study
grid: false   # true tries every combination of the space's choices and whole numbers, and fits each once
seed: 0   # the seed of the search
storage: null   # a database URL, for several machines; null is a journal file under `runs/studies`
stale_after: 120   # the seconds of silence after which another machine's trial is taken over
# the parameters to search, each with a `type` (`int`, `float`, `log` or `categorical`) and `low`, `high` and `step`,
# or `choices`
space: {}
