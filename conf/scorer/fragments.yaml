# Scores a candidate by the intensity that one or two broken bonds explain.
_target_: casmi_mlflow.scorers.fragments.Fragments
tolerance: 0.005   # how closely a fragment must match a peak, in Da
hydrogen_shifts: 2   # the hydrogens that a fragment may gain or lose
second_break: 0.5   # the weight of a peak that takes two breaks
intensity_power: 0.5   # the exponent on a peak's intensity
