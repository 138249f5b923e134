"""From two evaluations to a verdict, and the ledger that keeps verdicts."""
