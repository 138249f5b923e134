"""A small simulated library in the competition's schema, with its traps planted."""
