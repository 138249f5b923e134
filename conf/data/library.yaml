# Your own library: parquet, MGF, MSP, GNPS JSON or MassSpecGym TSV; one file or a list.
path: ???
salts: largest_fragment
