# The deciding stratum gains, no guard falls, and the gain is not a prior's or bought with known molecules.
name: strata
version: 3
blind_share: 0.2     # of the model's gain, that a blind baseline's may reach
swapped_share: 0.4   # the same for swapped, if a clear gain remains beyond it
