"""Checks that show where a score misleads: audit, ladder, transfer and miss causes."""
