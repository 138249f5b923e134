"""Evaluating a method on molecules whose truths are known."""
