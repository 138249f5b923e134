# MassBank in the columns of the competition's train.parquet.
path: ???
