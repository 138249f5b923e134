# The mixture of known, novel and unlisted molecules gains, and not through a prior.
name: deployment
version: 2
blind_share: 0.4   # of the mixture's gain, that a blind baseline's in novel may account for
swapped_share: 0.4   # of what proposals gain in unlisted, that may remain with swapped peaks
