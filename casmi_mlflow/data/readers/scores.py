"""Scores made elsewhere: tables per candidate or per formula, and the results of other tools as they come."""

import csv
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd

from casmi_mlflow.chem.keys import parse
from casmi_mlflow.data.readers import FORMATS, INCHI, MOLECULE_ID, SMILES
from casmi_mlflow.data.readers.opening import PARQUET, extension, first_lines, location, open_text, plain_name
from casmi_mlflow.data.readers.tables import (
    EmptyTable,
    as_asked,
    has_columns,
    numbers,
    read_table,
    require_filled,
    written_names,
)
from casmi_mlflow.data.readers.values import INCHIKEY, is_missing, plain, shown, smiles_or_inchi
from casmi_mlflow.runtime.files import existing_file, files_in
from casmi_mlflow.runtime.messages import CasmiError, some_of

_RANK = re.compile(r"structurerank\d+")
_OF_THE_QUERY = {"filename": "File name", "title": "Title"}
_OF_A_RANK = {"totalscore": "score", "smiles": "candidate", "inchikey": "key"}
_WHAT = "score table"
_TOOLS = FORMATS["tools"]
_MARKS = {name: tool["known_by"] for name, tool in _TOOLS.items()}
_SCORE = (*FORMATS["score"], *(mark for name in _TOOLS if _TOOLS[name]["is_score"] for mark in _MARKS[name]))
#: A row's candidate is the first of these that it fills in. A structure says more than a key.
_CANDIDATE = {
    "candidate": ("candidate", "candidate_smiles", "predicted_smiles", *SMILES),
    "inchi": INCHI,
    "key": FORMATS["candidate_key"],
}
_ANY_CANDIDATE = {"candidate": [name for names in _CANDIDATE.values() for name in names]}
_TOOL_IDS = {name: (name,) for name in FORMATS["query_columns"]}
OtherIds = Mapping[str, Mapping[str, str]]
_OUR_OWN = {name: (name,) for name in ("molecule_id", "rank", "smiles", "adduct_assumed", "problem")}
_POSITION = "spectrum_"
_RESULT_SUFFIXES = (".csv", ".tsv", ".psv", ".txt", ".out", *PARQUET)
_CFM_LINE = re.compile(r"\s*\d+\s+(-?[\d.]+(?:e[+-]?\d+)?)\s+\S+\s+(\S+)\s*", re.IGNORECASE)
_CFM_BANNER = re.compile(r"TARGET ID:(.*)|Using \w+ score function|CFM-ID Version", re.IGNORECASE)
_STATED = re.compile(r'^"?(File name|Title):[ \t]*(.*?)[\t ",;]*$', re.IGNORECASE | re.MULTILINE)


def read_scores(path: Path, asked: Collection[str] = ()) -> pd.DataFrame:
    """Read as `read_results` does, with each row under the ``asked`` id that it fits best."""
    return with_ids(read_results(path), asked)


def is_long_table(path: Path) -> bool:
    """Tell a table of scores from a submission, which has a row for each molecule and no scores."""
    if path.is_dir() or _cfm_id_rows(path) is not None or _tool_of(path):
        return True
    if not has_columns(path, _WHAT, {"score": _SCORE, **_ANY_CANDIDATE}):
        return False
    # A submission may have a confidence beside its guesses.
    guesses = read_table(path, _WHAT, _ANY_CANDIDATE, ["candidate"]).candidate
    return not (guesses.str.contains(";") & ~guesses.str.startswith("InChI=")).any()


def with_ids(table: pd.DataFrame, asked: Collection[str], other_ids: OtherIds | None = None) -> pd.DataFrame:
    """Give each result the asked id that it fits best. ``other_ids`` is as in `Unknowns`."""
    ids = _best_ids(table, set(asked), other_ids or {})
    return table[["molecule_id", "candidate", "score"]].assign(molecule_id=ids)


def no_query_error(path: Path, ids: Iterable[str], asked: Iterable[str], advice: str = "") -> CasmiError:
    """Describe a file that answers none of the ``asked`` ids."""
    file = _result_files(path)[0]
    names = [*_tool_of(file).get("ids", MOLECULE_ID), *_TOOL_IDS]
    column = "File name" if _stated_above(file) else written_names(file, _WHAT, {"id": names}).get("id")
    return CasmiError(
        f"{path} answers no query. It has the ids {_few(ids)}, and those asked are {_few(asked)}. Its column "
        f"of ids is {column or 'missing, so the name of the file was tried'}. Put the asked ids in a column "
        f"molecule_id. {advice}".strip()
    )


def no_candidate_error(path: Path, given: Iterable[str], candidates: Iterable[str] = ()) -> CasmiError:
    """Describe a file that names none of the ``candidates``, or without those, no structure at all."""
    column = written_names(_result_files(path)[0], _WHAT, _ANY_CANDIDATE).get("candidate")
    return CasmiError(
        f"{path} matches no candidate. It has {_few(given)}{f' in the column {column}' if column else ''}, "
        f"where {_few(candidates) or 'structures'} are expected. Give the candidates as SMILES or InChIKeys."
    )


def _few(texts: Iterable[str]) -> str:
    return some_of(map(shown, dict.fromkeys(texts)), 3)


def top_hits_only(table: pd.DataFrame, path: Path | str) -> list[str]:
    """Return a warning, if no molecule has a second row."""
    if len(table) < 2 or not table.molecule_id.is_unique:
        return []
    return [
        f"{path} has one row for each molecule. If those are only the top hits, its MRR is just hit@1. Give "
        "every candidate, such as SIRIUS's structure_identifications_all.tsv."
    ]


def read_results(path: Path, lower_is_better: bool = False) -> pd.DataFrame:
    """Read ``candidate`` (a SMILES or a 14-letter key), ``score``, and every column that may name the query.

    ``path`` is one file, or a folder with one for each query. Scores are finite, and the best is highest.
    """
    tables = []
    for file in _result_files(path):
        with suppress(*[EmptyTable] if path.is_dir() else []):  # the tool found nothing for that query
            table = _read_file(file, needs_id=not path.is_dir())
            is_penalty = lower_is_better or _tool_of(file).get("lower_is_better")
            tables.append(table.assign(score=-table.score) if is_penalty else table)
    if not tables:
        raise CasmiError(
            f"The folder {path} holds no results. They are read from {', '.join(_RESULT_SUFFIXES)} files."
        )
    table = pd.concat(tables, ignore_index=True)
    if not any(INCHIKEY.fullmatch(text) or parse(text) for text in table.candidate):
        raise no_candidate_error(path, table.candidate)
    return table


def _result_files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [existing_file(path, _WHAT)]
    visible = (file for file in files_in(path) if file.name[0] != ".")
    files = [file for file in visible if file.suffix.lower() in _RESULT_SUFFIXES]
    named = ([one for one in files if one.name.lower().startswith(name)] for name in FORMATS["result_files"])
    return next(filter(None, named), files)


def read_formulas(path: Path) -> pd.DataFrame:
    """Read ``molecule_id``, ``formula`` and ``score``. Without scores that is NaN, and order is rank."""
    what = "formula table"
    columns = {
        "molecule_id": (*MOLECULE_ID, "mappingFeatureId", "featureId"),
        "formula": FORMATS["formula"],
        "score": FORMATS["score"],
        "rank": ("rank", "formulaRank"),
    }
    table = read_table(path, what, columns, ["molecule_id", "formula"])
    require_filled(table["molecule_id"], path, what)
    require_filled(table["formula"], path, what)
    scores = np.full(len(table), np.nan)
    if "score" in table:
        scores = _finite_scores(table, path, what)
    elif "rank" in table:
        table = table.iloc[np.argsort(numbers(table["rank"], path, what), kind="stable")]
    return table[["molecule_id", "formula"]].assign(score=scores).reset_index(drop=True)


def _read_file(path: Path, needs_id: bool) -> pd.DataFrame:
    if has_columns(path, _WHAT, _OUR_OWN):
        # Its scores may tie, or be of several adducts, and its ranks settle that.
        ours = read_table(path, _WHAT, _OUR_OWN, list(_OUR_OWN)).query("problem == ''")
        ranks = numbers(ours["rank"], path, _WHAT)
        return ours.assign(candidate=ours.smiles, score=-ranks).reset_index(drop=True)
    tool, stated = _tool_of(path), _stated_above(path)
    table = _wide_rows(path) if tool else _cfm_id_rows(path)
    if table is None:
        columns = {"molecule_id": tool.get("ids", MOLECULE_ID), **_CANDIDATE, "score": _SCORE, **_TOOL_IDS}
        an_id = ["molecule_id|mappingFeatureId|featureId|name"] if needs_id and not (tool or stated) else []
        table = read_table(path, _WHAT, columns, [*an_id, "candidate|inchi|key", "score"]).assign(**stated)
        if "name" in table and not _names_queries(table):
            table = table.drop(columns="name")
    stem = plain_name(path, _WHAT).stem
    if "query_spectrum_nr" in table:  # marked, so that it is never taken for an id that is a number
        positions = numbers(table.query_spectrum_nr, path, _WHAT)
        table["query_spectrum_nr"] = [f"{_POSITION}{n:.0f}" for n in positions + (positions.min() == 0)]
    if "molecule_id" in table:
        require_filled(table.molecule_id, path, _WHAT)
        if not needs_id and table.molecule_id.nunique() > 1 and "File name" not in table:
            table = table.assign(file=stem)  # in a folder, an id that varies may be the candidate's
    else:
        own = next((table[name] for name in _TOOL_IDS if name in table), stem)
        table = table.assign(molecule_id=own, file=stem, folder=path.resolve().parent.name)
    _refuse_the_querys_structure(table, path)
    given = table.reindex(columns=list(_CANDIDATE), fill_value="").itertuples(index=False)
    candidates = pd.Series([_candidate(*texts) for texts in given], table.index, name="candidate")
    if tool:  # a library hit without a structure still takes a rank
        candidates = candidates.mask(candidates.map(is_missing), [f"?{row}" for row in range(len(table))])
    require_filled(candidates, path, _WHAT)
    return table.assign(candidate=candidates, score=_finite_scores(table, path, _WHAT)).reset_index(drop=True)


def _stated_above(path: Path) -> dict[str, str]:
    """MS-FINDER's file for each query names it above the table, in which Title is the candidate's."""
    top = "".join(first_lines(path, _WHAT, 30))
    stated = {name.capitalize(): text for name, text in _STATED.findall(top)}
    return stated if "File name" in stated else {}


def _names_queries(table: pd.DataFrame) -> bool:
    """A query's name is on many rows. Taken for it, a candidate's name could pick out the truth."""
    recur = 2 * table["name"].nunique() <= len(table) and not table["name"].map(is_missing).any()
    return "molecule_id" not in table and ("sample_name" in table or recur)


def _refuse_the_querys_structure(table: pd.DataFrame, path: Path) -> None:
    """Read as the candidate, a column of true structures would give a perfect score."""
    if "candidate" in table and "key" in table:
        both = table[(table.candidate != "") & (table.key != "")]
        distinct = both.assign(key=both.key.str[:14]).groupby("molecule_id")[["candidate", "key"]].nunique()
        if distinct.candidate.max() == 1 < distinct.key.max():
            raise CasmiError(
                f"In the {_WHAT} {path}, a molecule's rows have several keys but one SMILES, so that SMILES "
                "is not the candidate's. Remove its column."
            )


def _candidate(written: str, inchi: str, key: str) -> str:
    text = smiles_or_inchi(written, inchi) or key or written
    return whole[1] if (whole := INCHIKEY.fullmatch(text)) else text


def _cfm_id_rows(path: Path) -> pd.DataFrame | None:
    """CFM-ID writes rank, score, id and structure, with no header but perhaps a banner. Else give None."""
    if not (top := first_lines(path, _WHAT, 200)):
        return None
    rows, query, has_banner = {}, dict[str, str](), any(map(_CFM_BANNER.match, top))
    with open_text(path, _WHAT) as file:
        for number, line in enumerate(file, 1):
            if match := _CFM_LINE.fullmatch(line):
                rows[number] = {"score": match[1], "candidate": match[2], **query}
            elif has_banner and not re.match(r"\s*\d+\s", line):
                if (banner := _CFM_BANNER.match(line)) and banner[1]:
                    query = {"Title": banner[1].strip()}
            elif line.strip() and not line.startswith("#"):
                if not (rows or has_banner):
                    return None
                raise CasmiError(
                    f"{location(path, _WHAT, number)} is not CFM-ID's rank, score, id and structure."
                )
    if has_banner and not rows:
        raise EmptyTable(f"The {_WHAT} {path} has CFM-ID's banner but no candidates.")
    return pd.DataFrame.from_dict(rows, orient="index") if rows else None


def _best_ids(table: pd.DataFrame, asked: set[str], other_ids: OtherIds) -> pd.Series:
    naming = ("molecule_id", *_TOOL_IDS, "file", "folder")
    columns = {name: table[name].fillna("") for name in naming if name in table}
    if not other_ids and asked == set(map(str, range(1, len(asked) + 1))):
        other_ids = {"position": {name: name for name in asked}}
    bare = {name: ids.str.removeprefix(_POSITION).str.removesuffix(".0") for name, ids in columns.items()}
    translated = [
        bare[name].map(other_ids[kind]).fillna("?" + columns[name])
        for name, kind in FORMATS["query_columns"].items()
        if name in columns and other_ids.get(kind)
    ]
    options = [*translated, *(as_asked(ids, asked) for ids in columns.values())]
    if any(asked & set(ids) for ids in options):
        return max(options, key=lambda ids: len(asked & set(ids)))
    options = [ids for ids in columns.values() if not ids.str.fullmatch(rf"{_POSITION}\d+").all()]
    if not options:
        return table.molecule_id
    readings = [(ids, reading) for ids in options for reading in _ids_within(ids.unique().tolist(), asked)]
    names, reading = max(readings, key=lambda pair: len(asked & set(pair[1].values())))
    first_of: dict[str, str] = {}
    for name, found in reading.items():
        if first_of.setdefault(found, name) != name:
            raise CasmiError(
                f"The results {shown(first_of[found])} and {shown(name)} both fit the id {shown(found)}. "
                "Remove one, or give the results a molecule_id column."
            )
    return names.map(reading)


def _ids_within(names: list[str], asked: set[str]) -> Iterator[dict[str, str]]:
    """Tools add to a query's id, as in 0_input_ID or ID_results. Each way to take that off all the names.

    An ending must be the same in every name, so that a leading counter is never taken for an id.
    """
    yield {name: next((tail[1:] for tail in _tails(name) if tail[1:] in asked), name) for name in names}
    # SIRIUS 5 writes this where a spectrum has no name.
    yield {name: re.sub(r"^\d+_(.+)_$", r"\1", name) for name in names}
    for ending in reversed(_tails(names[0])):
        if all(name.endswith(ending) for name in names):
            yield {name: name.removesuffix(ending) for name in names}


def _tails(name: str) -> list[str]:
    """List a name's endings from each separator on, the longest first."""
    return [name[mark.start() :] for mark in re.finditer(r"[_.\s-]", name[:200])]


def _finite_scores(table: pd.DataFrame, path: Path, what: str) -> np.ndarray:
    scores = numbers(table["score"], path, what)
    if len(bad := table[~np.isfinite(scores)]):
        row = bad.iloc[0]
        raise CasmiError(
            f"{location(path, what, bad.index[0])}: molecule {row['molecule_id']} has the score "
            f"{shown(row['score'])}. Give every row a finite number."
        )
    return scores


def _tool_of(path: Path) -> dict:
    return next((_TOOLS[name] for name in written_names(path, _WHAT, _MARKS)), {})


def _wide_rows(path: Path) -> pd.DataFrame | None:
    """Read MS-FINDER's row for each query as a row for each candidate. Any other file gives None."""
    if extension(path, _WHAT) in PARQUET:
        return None
    with open_text(path, _WHAT) as file:
        top = enumerate(islice(file, 50), 1)
        headers = ((i, text) for i, text in top if "structurerank1" in plain(text[:10_000]))
        start, line = next(headers, (0, ""))
        delimiter = max("\t,;|", key=line.count)
        header = list(map(plain, next(csv.reader([line], delimiter=delimiter))))
        if not (ranks := len(list(filter(_RANK.fullmatch, header)))):
            return None
        # Whatever the order within a rank, a column's nth occurrence is that of rank n. pandas numbers them.
        bare = [name.rstrip("0123456789") for name in header]
        places = {ours: [i for i, one in enumerate(bare) if one == name] for name, ours in _OF_A_RANK.items()}
        if any(len(own) not in (0, ranks) for own in places.values()):
            raise CasmiError(
                f"The {_WHAT} {path} has {ranks} ranks, but not a Total score, SMILES and InChIKey for each, "
                "so the order of its columns cannot tell which belong together. Export it again."
            )
        rows, lines = [], []
        for number, cells in enumerate(csv.reader(file, delimiter=delimiter), start + 1):
            if list(map(plain, cells)) == header:  # joined files repeat it
                continue
            cells = [*map(str.strip, cells), *[""] * len(header)]
            query = {_OF_THE_QUERY[name]: cells[header.index(name)] for name in _OF_THE_QUERY.keys() & header}
            for rank in range(ranks):
                own = {ours: cells[at[rank]] for ours, at in places.items() if at}
                if not is_missing(own.get("score", "")) and (own.get("candidate") or own.get("key")):
                    rows.append(query | own)
                    lines.append(number)
    if not rows:
        raise EmptyTable(f"The {_WHAT} {path} has no structure for any query.")
    return pd.DataFrame(rows, lines).fillna("")
