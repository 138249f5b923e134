# Is it better on a whole sample? The mixture must gain, and not through a prior.
name: deployment
version: 2
blind_share: 0.4   # the share of the mixture's gain that a blind control's in `novel` may account for
swapped_share: 0.4   # the share of what proposals gain in `unlisted` that may remain with swapped peaks
