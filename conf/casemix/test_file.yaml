# The shares of adducts and energies are read from a test file.
path: ???   # for `casemix=test_file`, a file like the competition's `test.parquet`
classes: null
rare: 10
