"""The names that libraries give their fields, best first, once matchms has harmonised those it knows."""

FIELDS = {
    "smiles": ("smiles", "computed_smiles"),
    "inchi": ("inchi", "computed_inchi"),
    "inchikey": ("inchikey", "inchi_aux"),
    "formula": ("formula", "molecular_formula"),
    "precursor": ("precursor_mz", "precursor_m/z", "pepmass"),
    "adduct": ("adduct", "precursor_ion_type", "ion_type", "ion", "ionization"),
    "mode": ("ionmode", "ionization_mode", "polarity"),
    "charge": ("charge",),
    "level": ("ms_level", "mstype", "ms_type"),
    "energy": ("collision_energy", "ce"),
    "nce": ("nce", "normalized_collision_energy"),
    # mzmine's JSON has the misspelling.
    "fragmentation": ("fragmentation_method", "fragmenation_method", "fragmentation_mode", "method"),
    "instrument_type": ("instrument_type",),
    "instrument_model": ("instrument",),
    "name": ("compound_name",),
    "title": ("title",),
    "feature": ("feature_id", "featureid", "peakid"),
    "seconds": ("rt_in_seconds",),
    "minutes": ("rt_in_minutes",),
    "retention_time": ("retention_time", "rt"),
    "file": ("query_file",),
    "identifier": ("identifier",),
    "scan": ("scans",),
    "fold": ("fold",),
    "peak_count": ("num_peaks",),
}
#: Names that matchms would merge with others that mean something else.
KEPT_APART = {
    "source_instrument": "instrument",
    "rtinseconds": "rt_in_seconds",
    "rtinminutes": "rt_in_minutes",
}
