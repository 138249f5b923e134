# Runs your own program, in any language or environment. Both lines can use `{seed}` and `{params.NAME}`.
_target_: casmi_mlflow.scorers.command.Command
answer: ???   # a command line with `{test}` and `{out}`, and any of `{candidates}`, `{database}` and `{model}`
fit: null   # a command line with `{train}` and `{model}`, if it learns
format: parquet   # `parquet`, or `mgf`: MGF for spectra, with the id as `TITLE` and `FEATURE_ID`, and CSV for tables
params: {}   # the values of `{params.NAME}`, which a sweep can tune
files: []   # all files and folders that shape its answers. Only with these are its launches cached
deterministic: false   # true if the same data always gives the same fit
