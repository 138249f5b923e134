_target_: casmi_mlflow.scorers.command.Command
answer: ???            # a command line with {test} and {out}, and any of {candidates}, {database}, {model}
fit: null              # one with {train} and {model}. Both can use {seed} and {params.NAME}
format: parquet        # or mgf: MGF for spectra, and CSV for tables
params: {}
files: []              # all files and folders that shape its answers. Only with these are its launches cached
deterministic: false   # true if the same data always gives the same fit
