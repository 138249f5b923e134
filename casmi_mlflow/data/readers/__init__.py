"""Readers of users' files. Each returns what the file says, or an error that names the place and the fix."""

from pathlib import Path

import yaml

#: The names that libraries and tools give their fields and columns.
FORMATS = yaml.safe_load(Path(__file__).with_name("formats.yaml").read_text(encoding="utf-8"))
MOLECULE_ID, SMILES, INCHI = (tuple(FORMATS[name]) for name in ("molecule_id", "smiles", "inchi"))
