"""Ranks, the bootstrap, cells, case mix and the decision rule. Arrays and frames only."""
