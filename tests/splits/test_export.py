import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import casmi_mlflow
from casmi_mlflow import CasmiError
from casmi_mlflow.chem.key_cache import identify_all
from examples import notebook
from tests.support import ROOT, STRATA, write_submissions


class InProcess(casmi_mlflow.Scorer):
    def fit(self, training):
        self.counts = notebook.count_peaks([training.peaks(np.arange(len(training))).mz])

    def score(self, query, candidates):
        order = notebook.ranked(self.counts, [s.mz for s in query.spectra], candidates.smiles)
        return [-order.index(smiles) for smiles in candidates.smiles]


@pytest.mark.slow
def test_a_script_on_the_export_scores_as_it_does_in_process(demo, project):
    demo = replace(demo, base=[*demo.base, "pool.tiers=[library]"])  # fewer candidates, as the script is slow
    casmi_mlflow.export(demo.settings, out="out")
    for stratum in STRATA:
        subprocess.run([sys.executable, ROOT / "examples" / "notebook.py", f"out/{stratum}"], check=True)
    outside = demo.evaluation("scorer=submission", "scorer.path=out").molecules
    inside = demo.evaluation("training.dimers=true", "checks.batch_sample=1", scorer=InProcess).molecules
    assert outside.rr.nunique() > 5
    pd.testing.assert_frame_equal(outside[["rr", "blind_rr_swapped"]], inside[["rr", "blind_rr_swapped"]])


def test_an_exported_folder_reveals_no_truth(demo, project):
    casmi_mlflow.export(demo.settings, out="out")
    source, split = pd.read_parquet(demo.folder / "train.parquet"), demo.prepared.split
    for stratum in STRATA:
        train, test, candidates, rows = (
            pd.read_parquet(f"out/{stratum}/{name}.parquet")
            for name in ("train", "test", "candidates", "train_rows")
        )
        pd.testing.assert_frame_equal(train, source.iloc[rows.row].reset_index(drop=True))
        assert not set(identify_all(train.normalized_smiles, demo.prepared.resources).key) & set(
            split.of(stratum).key
        )
        assert set(test) == set(pd.read_parquet(demo.folder / "test.parquet"))
        assert test.spectrum_id.is_unique and test.molecule_id.is_monotonic_increasing
        assert set(candidates) == {
            "molecule_id",
            "smiles",
            "key",
            "formula",
            "mass",
            "np_likeness",
            "chiral_count",
        }
        sample = pd.read_csv(f"out/{stratum}/sample_submission.csv")
        assert (
            sample.molecule_id.tolist() == split.of(stratum).molecule_id.tolist()
            and sample.smiles.nunique() == 1
        )


def test_the_light_joint_form_has_one_list_of_rows_and_no_spectra(demo, project):
    casmi_mlflow.export(demo.settings, "export.light=true", "purge.scope=joint", out="out")
    demo = replace(demo, base=[*demo.base, "purge.scope=joint"])
    assert not list(project.glob("out/*/train.parquet"))
    assert len({(project / "out" / stratum / "train_rows.parquet").read_bytes() for stratum in STRATA}) == 1
    with pytest.raises(CasmiError, match="exported with another pool"):
        demo.evaluation(*write_submissions(demo, project / "out", lambda m: "C"), "pool.ppm=1")
    with pytest.raises(CasmiError, match="export of another split"):
        casmi_mlflow.export(demo.settings, "purge.scope=stratum", out="out")


def test_an_export_overwrites_nothing_else(demo, project):
    (project / "mine" / "s_np").mkdir(parents=True)
    with pytest.raises(CasmiError, match="would overwrite"):
        casmi_mlflow.export(demo.settings, out="mine")
    with pytest.raises(CasmiError, match="out=DIR"):
        casmi_mlflow.export(demo.settings)
