"""Whether two structures lie within a myopic MCES distance, decided exactly. See docs/how-it-works.md."""
