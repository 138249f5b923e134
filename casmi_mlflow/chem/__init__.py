"""Structures: keys, adducts, fingerprints and the analog decision."""
