"""Many paired tests at once."""

import math

import numpy as np


def p_value(difference: float, se: float) -> float:
    """Two-sided, by the normal approximation."""
    if se <= 1e-12:
        return 1.0 if abs(difference) <= 1e-12 else 0.0
    return math.erfc(abs(difference) / se / math.sqrt(2))


def holm(p_values: np.ndarray) -> np.ndarray:
    """
    >>> holm(np.array([0.01, 0.04, 0.03])).round(2).tolist()
    [0.03, 0.06, 0.06]
    """
    order = np.argsort(p_values, kind="stable")
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1)
