_target_: casmi_mlflow.scorers.fragments.Fragments
tolerance: 0.005   # Da
hydrogen_shifts: 2
second_break: 0.5
intensity_power: 0.5
