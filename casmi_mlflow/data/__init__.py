"""Spectra and structure tables, their readers, and the simulated demo."""
