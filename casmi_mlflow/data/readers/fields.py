"""The names that libraries give their fields, best first, once matchms has harmonised those it knows."""

import re
from collections.abc import Iterable
from functools import lru_cache

from casmi_mlflow.data.readers.values import is_missing
from casmi_mlflow.runtime.processes import importing_matchms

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
#: MS-DIAL has its feature id inside a title or a comment.
_PEAK_ID = re.compile(r"(?:^|\|)\s*PEAKID=(\w+)")
_QUOTED_FIELD = re.compile(r'"([^"=]+)=([^"]*)"')


def harmonised(pairs: Iterable[tuple[str, object]]) -> dict[str, str]:
    """Fields under matchms's names. Where several share a name, the first with a value counts.

    The loaders of matchms are not used whole: they cannot name a line, skip JSON records without peaks, and
    in MSP join a record to the next when its peak count is 0 or wrong.
    """
    fields: dict[str, str] = {}
    for written, value in pairs:
        name = _field_name(written)
        if name not in fields or is_missing(fields[name]):
            fields[name] = str(value).strip()
        if name in ("title", "comment") and (peak := _PEAK_ID.search(str(value))):
            fields.setdefault("peakid", peak[1])
    return fields


def msp_fields(lines: list[str]) -> dict[str, str]:
    with importing_matchms():
        from matchms.importing.load_from_msp import parse_metadata

    pairs: list[tuple[str, object]] = []
    # MoNA packs fields into the comments; a line of its own goes before those.
    for line in sorted(lines, key=lambda line: line.lower().startswith("comment")):
        line_fields: dict[str, object] = {}
        parse_metadata(line, line_fields)
        if line.lower().startswith("comment"):  # matchms cuts a value at its first equals sign
            pairs += [*_QUOTED_FIELD.findall(line), ("comment", line.partition(":")[2])]
        pairs += line_fields.items()
    return harmonised(pairs)


@lru_cache(maxsize=4096)
def _field_name(written: str) -> str:
    if written.strip().lower() in KEPT_APART:
        return KEPT_APART[written.strip().lower()]

    with importing_matchms():
        from matchms import Metadata

    # One field at a time is quicker, and leaves matchms no clashes to log.
    return next(iter(Metadata({written.strip(): "value"}).keys()), written)
