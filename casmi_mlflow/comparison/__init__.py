"""Two Evaluations -> Verdict."""
