# Your own library: parquet, MGF, MSP, JSON or MassSpecGym's TSV; one file or a list.
path: ???
salts: largest_fragment
