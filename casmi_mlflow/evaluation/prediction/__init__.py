"""Answering unknowns with a fitted method, and saving it as a model."""
