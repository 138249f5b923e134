"""A method as a program of its own. It needs nothing but Python, and knows nothing of casmi-mlflow.

    casmi evaluate scorer=examples/program.yaml

It learns which pieces of a SMILES go with which peaks and losses, and scores a candidate by its pieces.
"""

import csv
import json
import math
import sys
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

Weights = dict[str, dict[str, float]]


def features(peaks: Iterable[tuple[float, float]], precursor: float) -> set[str]:
    strongest = sorted((peak for peak in peaks if peak[0] < precursor - 1), key=lambda peak: -peak[1])[:10]
    return {name for mz, _ in strongest for name in (f"peak {mz:.1f}", f"loss {precursor - mz:.1f}")}


def pieces(smiles: str) -> set[str]:
    return {smiles[start : start + 4] for start in range(len(smiles) - 3)}


def learn(examples: dict[str, set[str]]) -> Weights:
    """For each feature, how much commoner each piece is among the structures that show it."""
    overall = Counter(piece for smiles in examples for piece in pieces(smiles))
    shown_by = defaultdict(list)
    for smiles, seen in examples.items():
        for feature in seen:
            shown_by[feature].append(pieces(smiles))
    return {
        feature: {
            piece: (count - len(lists) * overall[piece] / len(examples)) / (len(lists) + 5)
            for piece, count in Counter(piece for own in lists for piece in own).items()
        }
        for feature, lists in shown_by.items()
        if len(lists) > 1
    }


def score(weights: Weights, seen: set[str], smiles: str, size_power: float) -> float:
    own = pieces(smiles)
    known = (weights[feature] for feature in seen if feature in weights)
    return math.fsum(row[piece] for row in known for piece in own & row.keys()) / (len(own) + 1) ** size_power


def read_mgf(path: str, by: str) -> dict[str, set[str]]:
    """The features of all the spectra that share a value of the field ``by``."""
    found: dict[str, set[str]] = defaultdict(set)
    for fields, peaks in records(path):
        found[fields[by]] |= features(peaks, float(fields["PEPMASS"]))
    return found


def records(path: str) -> Iterator[tuple[dict[str, str], list[tuple[float, float]]]]:
    for record in Path(path).read_text(encoding="utf-8").split("BEGIN IONS")[1:]:
        lines = record.split("END IONS")[0].strip().splitlines()
        peaks = (line.split() for line in lines if "=" not in line)
        yield (
            dict(line.split("=", 1) for line in lines if "=" in line),
            [(float(a), float(b)) for a, b in peaks],
        )


def fit(train: str, model: str) -> None:
    weights = learn(read_mgf(train, "SMILES"))
    Path(model, "weights.json").write_text(json.dumps(weights), encoding="utf-8")
    print(f"Learnt {len(weights):,} peaks and losses")


def answer(model: str, test: str, candidates: str, out: str, size_power: str) -> None:
    weights = json.loads(Path(model, "weights.json").read_text(encoding="utf-8"))
    queries = read_mgf(test, "TITLE")
    with open(candidates, encoding="utf-8") as listed, open(out, "w", encoding="utf-8", newline="") as file:
        scores = csv.writer(file)
        scores.writerow(["molecule_id", "smiles", "score"])
        for row in csv.DictReader(listed):
            name, smiles = row["molecule_id"], row["smiles"]
            scores.writerow([name, smiles, score(weights, queries[name], smiles, float(size_power))])


if __name__ == "__main__":
    step, *arguments = sys.argv[1:]
    if step == "fit":
        fit(*arguments)
    else:
        answer(*arguments)
