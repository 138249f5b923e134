"""All that touches Optuna."""
