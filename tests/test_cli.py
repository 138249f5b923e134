import json
import re
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from click.testing import CliRunner

from casmi_mlflow import cli
from tests.support import casmi


@pytest.mark.parametrize("command", sorted(cli.casmi.commands))
def test_every_command_has_help(command):
    result = CliRunner().invoke(cli.casmi, [command, "--help"])
    assert result.exit_code == 0 and len(result.output.splitlines()) > 4
    _usage, summary, *_ = result.output.split("\n\n")  # with no help, click's list of options comes second
    assert re.fullmatch(r"  [A-Z].{20,}\.", summary, re.DOTALL), summary


def imported(*arguments):
    command = [sys.executable, "-X", "importtime", "-m", "casmi_mlflow", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    return done.stdout, {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}


def test_help_and_score_load_nothing_that_they_do_not_need(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert not imported("--help")[1] & {"numpy", "pandas", "mlflow", "rdkit"}
    Path("truth.csv").write_text("molecule_id,smiles\na,CCO\nb,CCN\n", encoding="utf-8")
    Path("mine.csv").write_text("molecule_id,smiles\na,CCC;OCC\n", encoding="utf-8")
    out, modules = imported("score", "truth.csv", "mine.csv", "--json")
    assert json.loads(out)["mrr"] == 0.25
    assert "rdkit" in modules and not modules & {"mlflow", "numba", "hydra", "scipy"}


def test_bad_input_exits_with_a_message_and_nothing_on_stdout(project):
    out, err = casmi("evaluate", "pool.pmm=5", "--json", code=2)
    assert not out and "Error: Unknown config key pool.pmm" in err
    assert "No such option" in casmi("evaluate", "--jsno", code=2)[1]


@pytest.mark.parametrize("option", ["-m", "--multirun", "hydra.mode=MULTIRUN"])
def test_hydras_multirun_points_to_sweep(option):
    result = CliRunner().invoke(cli.casmi, ["evaluate", option, "scorer.power=1,2"])
    assert result.exit_code == 2 and "casmi sweep" in result.output


@pytest.mark.slow
def test_a_users_own_library_gets_the_same_split_as_the_parquet(demo, project):
    """Two MGF files with other spellings and some adducts left out, and strata from a YAML file."""
    table = pd.read_parquet(demo.folder / "train.parquet")
    table = table[table.ingest_lib.isin(["enveda-180", "enveda-np-examples", "gnps"]) & (table.num_peaks > 0)]
    table.to_parquet("library.parquet")
    records = [
        "BEGIN "
        f"IONS\nPEPMASS={row.precursor_mz}\nSMILES={row.normalized_smiles}\nIONMODE={row.ionization_mode.title()}\n"
        + f"ADDUCT={row.adduct[1:-2]}\n" * (i % 3 > 0)
        + f"INSTRUMENT_TYPE={row.instrument_type}\n"
        + "".join(
            f"{mz} {height}\n" for mz, height in zip(row.ms2_mzs, row.ms2_normalized_intensities, strict=True)
        )
        + "END IONS\n"
        for i, row in enumerate(table.itertuples())
    ]
    for name, part in (("a.mgf", records[::2]), ("b.mgf", records[1::2])):
        Path(name).write_text("\n".join(part), encoding="utf-8")
    Path("strata.yaml").write_text(
        "s_np_tims: {instrument: timsTOF, in_database: true}\n"
        "s_tims: {instrument: timsTOF, in_database: false, size: 20}\n"
        "s_np: {not_instrument: timsTOF, in_database: true, size: 20}\n",
        encoding="utf-8",
    )
    settings = [
        "data=library",
        "strata=strata.yaml",
        f"pool.path={demo.folder}/pool.csv",
        f"cache_dir={demo.cache}",
    ]
    ours, plain = (
        json.loads(casmi("split", *settings, f"data.path={files}", "--json")[0])
        for files in ("[a.mgf,b.mgf]", "library.parquet")
    )
    assert ours["strata"]["s_np_tims"]["molecules"] == 60
    assert ours["strata"] == plain["strata"]
