# Adduct and energy shares are read from a file like the competition's test.parquet.
path: ???
classes: null
rare: 10
