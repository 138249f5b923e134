"""The scorer contract, and one file per scorer."""
