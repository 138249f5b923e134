trials: 50         # per study; there are three studies
grid: false        # true tries every combination of the space's choices, and fits each once
seed: 0
storage: null      # null is a journal file under runs/studies; or a database URL, for several machines
stale_after: 120   # seconds of silence after which another machine's trial is taken over
space: {}
