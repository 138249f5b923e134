"""Each measurement of the table, on the workload in one folder."""

import shutil
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from benchmarks import fragments_peer, kernel_peers, purge_peers
from benchmarks.commands import measured, start_up, wall, watched
from benchmarks.folders import built_once
from benchmarks.given_workload import write_given_set, write_unknowns
from benchmarks.workload import drug_like, write_subset, write_workload
from casmi_mlflow.chem.descriptors import descriptors_of
from casmi_mlflow.chem.key_cache import TAG, identify_all
from casmi_mlflow.config.composition import configure
from casmi_mlflow.data.spectral_library import open_library
from casmi_mlflow.evaluation.value import Evaluation
from casmi_mlflow.runtime.cache import Resources
from casmi_mlflow.splits.split import Split, open_split

Figures = dict[str, Any]
_HELD_OUT = {"s_tims": 2000, "s_np": 1000}
_UNKNOWNS = 10_000
_INDEX_POOL = """
from pathlib import Path
from casmi_mlflow.data.database import open_database
from casmi_mlflow.runtime.cache import Resources
print(open_database("pool.csv", Resources(Path("cache"))).about["rows"])
"""


@dataclass
class Steps:
    """Keys and other per-structure values stay cached between runs; all else that is timed is redone."""

    folder: Path
    data: Path
    molsets: Path
    scale: float

    @cached_property
    def full(self) -> Path:
        pool = self.data / "pool" / "natural_products.csv.zip"
        return built_once(
            self.folder / f"workload-{self.scale:g}",
            lambda new: write_workload(new, self.molsets, pool, self.scale),
        )

    @cached_property
    def tenth(self) -> Path:
        """The same held-out molecules with their spectra, in a tenth of the structures."""

        def build(new: Path) -> None:
            split = self._split(self.full)
            keys = split.library.structures.key
            held = split.molecules.key
            others = keys[~keys.isin(held)].sample(max(len(keys) // 10 - len(held), 1), random_state=0)
            written = split.library.written()
            write_subset(
                self.full / "train.parquet",
                new / "train.parquet",
                written.written[written.key.isin([*held, *others])],
            )

        return built_once(self.folder / f"workload-{self.scale:g}-tenth", build)

    @cached_property
    def resources(self) -> Resources:
        return Resources(self.folder / "cache")

    def _settings(self, workload: Path) -> list[str]:
        sizes = [f"strata.{name}.size={round(size * self.scale)}" for name, size in _HELD_OUT.items()]
        files = [
            f"data.path={workload / 'train.parquet'}",
            f"pool.path={self.full / 'pool.csv'}",
            f"cache_dir={self.resources.cache_dir}",
        ]
        # The workload has the target's adduct mix already, and thinning to it would differ between sizes.
        return ["data=casmi", *files, *sizes, "strata.s_tims.adduct_mix=null"]

    def _split(self, workload: Path) -> Split:
        config = configure(self._settings(workload)).config
        library = open_library([workload / "train.parquet"], config.data.infer_adduct_ppm, self.resources)
        return open_split(library, self.full / "pool.csv", config.split_settings, self.resources)

    def _forget(self, *names: str) -> None:
        for path in (self.resources.cache_dir / name for name in names):
            shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)

    def _run(self, workload: Path, command: str, *more: str) -> Figures:
        return measured(self.folder / "runs", [command, *self._settings(workload), *more])

    def _pipeline(self, workload: Path) -> Figures:
        """From the file to a score. `audit` comes first, so it is the one that indexes the library."""
        self._forget("fits")
        commands = {"index_and_audit": self._run(workload, "audit"), "split": self._run(workload, "split")}
        commands["pool_and_chance"] = self._run(workload, "evaluate", "scorer=chance")
        commands["analog"] = self._run(workload, "evaluate", "scorer=analog")
        counts = commands["index_and_audit"]["result"]
        strata = commands["split"]["result"]["strata"]
        facts = {name: counts[name] for name in ("spectra", "structures")}
        facts["molecules"] = sum(stratum["molecules"] for stratum in strata.values())
        facts["undecided_share"] = (
            max(stratum["undecided"] for stratum in strata.values()) / facts["structures"]
        )
        facts["median_candidates"] = {
            name: numbers["candidates"]["p50"]
            for name, numbers in commands["analog"]["result"]["strata"].items()
        }
        return facts | {"run_id": commands["analog"]["result"]["run_id"], "commands": _costs(commands)}

    def _per_structure(self) -> Figures:
        column = "normalized_smiles"
        written = pd.read_parquet(self.full / "train.parquet", columns=[column])[column].unique()
        identities, keying = wall(lambda: identify_all(written, self.resources))
        _, describing = wall(lambda: descriptors_of(identities.smiles.tolist(), self.resources))
        return {"structures": len(written), "keying_seconds": keying, "describing_seconds": describing}

    def first_use(self) -> Figures:
        """What is computed once for each structure, and then kept for every library and pool."""
        self._forget(f"keys-{TAG}.sqlite", f"descriptors-{TAG}.sqlite")
        return self._per_structure()

    def large_pool(self) -> Figures:
        """Indexing a pool file at two sizes, so that the difference is the cost of a structure."""
        folder = self.folder / "large-pool"
        smiles = drug_like(self.molsets)
        costs = []
        for size in (round(len(smiles) * self.scale * share) for share in (0.1, 1)):
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            smiles[:size].to_csv(folder / "pool.csv", index=False)
            costs.append(watched(folder, ["-c", _INDEX_POOL]))
        shutil.rmtree(folder)
        extra = {name: costs[1][name] - costs[0][name] for name in costs[0]}
        return {"structures": extra.pop("result"), **extra}

    def pipeline(self) -> Figures:
        self._per_structure()  # or the first of the two sizes would pay for both
        self._forget("libraries", "splits", "pools", "purge.sqlite")
        full, tenth = self._pipeline(self.full), self._pipeline(self.tenth)
        asked = [
            split.library.spectra["hash"][split.queries.spectrum]
            for split in map(self._split, (self.full, self.tenth))
        ]
        return {"full": full, "tenth": tenth, "same_queries": set(asked[0]) == set(asked[1])}

    def other_commands(self) -> Figures:
        out = self.folder / "export"
        commands = {"library": self._run(self.full, "evaluate", "scorer=library")}
        commands["sweep"] = self._run(
            self.full, "sweep", "scorer=analog", f"sweep.seed={pd.Timestamp.now().value % 10**9}"
        )
        runs = [commands[name]["result"]["run_id"] for name in ("library", "sweep")]
        commands["compare"] = measured(self.folder / "runs", ["compare", *runs])
        commands["ladder"] = self._run(self.full, "ladder", "scorer=analog")
        commands["transfer"] = self._run(self.full, "transfer", "scorer=analog", "transfer.size=250")
        commands["export"] = self._run(self.full, "export", f"out={out}")
        shutil.rmtree(out)
        return {"commands": _costs(commands)}

    def ms2ds(self) -> Figures:
        self._run(self.full, "evaluate", "scorer=chance")  # builds the split and the pool
        self._forget("fits")
        return {"commands": _costs({"ms2ds": self._run(self.full, "evaluate", "scorer=ms2ds")})}

    def ranker(self) -> Figures:
        """Its peer is `analog`. Each starts from a built split and pool, with no fit cached."""
        self._run(self.full, "evaluate", "scorer=chance")
        runs = {}
        for scorer in ("analog", "ranker"):
            self._forget("fits")
            runs[scorer] = self._run(self.full, "evaluate", f"scorer={scorer}")
        self._forget("fits")
        peer = runs.pop("analog")["seconds"]
        return {"peer_seconds": peer, "ratio": runs["ranker"]["seconds"] / peer, "commands": _costs(runs)}

    def predict(self) -> Figures:
        test, out = self.folder / "unknowns.parquet", self.folder / "answers.csv"
        write_unknowns(test, self.full / "train.parquet", round(_UNKNOWNS * self.scale))
        self._run(self.full, "evaluate", "scorer=chance")  # indexes the library
        self._forget("fits")
        run = self._run(self.full, "predict", "scorer=analog", f"test={test}", f"out={out}")
        return {"molecules": run["result"]["molecules"], "commands": _costs({"predict": run})}

    def massspecgym(self) -> Figures:
        """The first command indexes the file and describes the candidates. The second finds that cached."""
        library = self.full / "train.parquet"

        def build(new: Path) -> None:
            written = pd.read_parquet(library, columns=["normalized_smiles"]).normalized_smiles.unique()
            write_given_set(new, library, identify_all(written, self.resources).mass.dropna(), self.scale)

        given = built_once(self.folder / f"given-{self.scale:g}", build)
        lists = f"benchmark.candidates={given / 'candidates.json'}"
        asked = ["benchmark=massspecgym", f"test={given / 'spectra.tsv'}"]
        self._forget("fits")
        commands = {
            name: measured(
                self.folder / "runs", ["benchmark", *asked, f"cache_dir={self.resources.cache_dir}", *more]
            )
            for name, more in {
                "massspecgym_chance": ["scorer=chance", lists],
                "massspecgym_analog": ["scorer=analog", lists],
                "massspecgym_de_novo": ["scorer=submission", f"scorer.path={given / 'de_novo.csv'}"],
            }.items()
        }
        numbers = {name: run["result"]["massspecgym"] for name, run in commands.items()}
        return {"numbers": numbers, "commands": _costs(commands)}

    def mces(self) -> Figures:
        split = self._split(self.full)
        groups = [split.of(stratum).smiles.tolist() for stratum in split.strata]
        return purge_peers.mces_rate(
            groups, split.library.structures.smiles.tolist(), 0, structures=20_000, peer_pairs=1000
        )

    def vectors(self) -> Figures:
        return purge_peers.mces_vectors(self.data / "vectors" / "mces_pairs.tsv")

    def distances(self) -> Figures:
        return purge_peers.mces_distances(self.data / "vectors" / "mces_pairs.tsv")

    def fragments(self) -> Figures:
        return fragments_peer.speedups(self.resources)

    def tanimoto(self) -> Figures:
        split = self._split(self.full)
        return purge_peers.tanimoto_rate(
            split.molecules.smiles.tolist(), split.library.structures.smiles.tolist()
        )

    def keying(self) -> Figures:
        return kernel_peers.keying(self._split(self.full).library.written().written.tolist(), self.resources)

    def search(self) -> Figures:
        return kernel_peers.search(self._split(self.tenth).library)

    def bootstrap(self) -> Figures:
        run = self._run(self.tenth, "evaluate", "scorer=analog")["result"]["run_id"]
        evaluation = Evaluation.load(self.folder / "runs" / "runs" / "artifacts" / run / "artifacts")
        per_stratum = [kernel_peers.bootstrap(evaluation, stratum) for stratum in evaluation.strata]
        total = {
            name: sum(figures[name] for figures in per_stratum)
            for name in ("cells", "seconds", "peer_seconds")
        }
        return total | {"speedup": total["peer_seconds"] / total["seconds"], "strata": per_stratum}

    def sweep(self) -> Figures:
        """On MassBank. Each side starts from a built split and pool, with no fit or search cached."""
        files = [
            f"data.path={self.data / 'massbank' / 'train.parquet'}",
            f"pool.path={self.data / 'pool' / 'natural_products.csv.zip'}",
        ]
        settings = ["data=massbank", *files, f"cache_dir={self.resources.cache_dir}"]
        folder = self.folder / "sweep"
        shutil.rmtree(folder, ignore_errors=True)
        measured(folder, ["evaluate", *settings, "scorer=analog"])
        seconds = []
        for command in (["evaluate"], ["sweep", "sweep.trials=50"]):
            self._forget("fits")
            seconds.append(measured(folder, [*command, *settings, "scorer=analog"])["seconds"])
        return {"peer_seconds": seconds[0], "seconds": seconds[1], "ratio": seconds[1] / seconds[0]}

    def start(self) -> Figures:
        return start_up()


def _costs(commands: Figures) -> Figures:
    costs = ("seconds", "cpu_seconds", "gigabytes")
    return {name: {key: run[key] for key in costs} for name, run in commands.items()}
