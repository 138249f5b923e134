"""Strata, the purge, candidate pools and export."""
