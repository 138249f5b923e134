"""The commands as functions: configure, compute, log. Each takes overrides as strings or as keywords."""
