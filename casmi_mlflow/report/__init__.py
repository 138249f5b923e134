"""Figures, HTML pages and terminal views."""
