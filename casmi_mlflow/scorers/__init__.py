"""The built-in scorers, one to a file. Stored configs name these modules, so they keep their paths."""
