"""`data.target`: a made-up library with no instrument field decides, beside the demo."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import casmi_mlflow
from benchmarks.folders import built_once
from casmi_mlflow.runtime.messages import CasmiError
from casmi_mlflow.splits import sealed
from casmi_mlflow.stats.bootstrap import Estimate
from casmi_mlflow.stats.outcome import reasons_against
from casmi_mlflow.stats.protocol import TARGET_PROTOCOL
from casmi_mlflow.stats.rule import Evidence
from tests.support import Lab, all_runs, artifacts, casmi, client, mgf, verdict

LISTED, OUTSIDE = 32, 8
#: Records that cannot be asked, by the reason that each must be given.
UNUSABLE = {
    "no_structure": {"PEPMASS": 200, "ADDUCT": "[M+H]+"},
    "precursor_error": {"PEPMASS": 300, "ADDUCT": "[M+H]+", "SMILES": "CCCCCCCCBr"},
    "other_adduct": {"PEPMASS": 193.1352, "ADDUCT": "[M+Li]+", "SMILES": "CCCCCCCCCCCCl"},
    "not_ms2": {"PEPMASS": 200, "MSLEVEL": 1},
    "bad_precursor": {"PEPMASS": 0, "ADDUCT": "[M+H]+", "SMILES": "CCCCCCCCI"},
}


@pytest.fixture(scope="module")
def own(demo, shared):
    def write_library(folder):
        split = demo.prepared.split
        molecules = pd.concat([split.of("s_np")[:LISTED], split.of("s_tims")[:OUTSIDE]])
        spectra, peaks = split.spectra_of(molecules.molecule_id)
        smiles, records = molecules.set_index("molecule_id").smiles, []
        for row in spectra.itertuples():
            fields = {"PEPMASS": row.precursor_mz, "ADDUCT": row.adduct, "SMILES": smiles[row.molecule_id]}
            is_own = peaks.owner == row.Index
            records.append((fields, zip(peaks.mz[is_own], peaks.intensity[is_own], strict=True)))
        records += [({"NAME": name, **fields}, [(50, 1)]) for name, fields in UNUSABLE.items()]
        records += [({"NAME": name, "MSLEVEL": 1}, [(50, 1)]) for name in UNUSABLE]
        # A molecule is not left out while any of its records can be asked.
        records.append((records[0][0] | {"PEPMASS": 0}, [(50, 1)]))
        (folder / "ours.mgf").write_text(mgf(records), encoding="utf-8")

    path = built_once(shared / "own_library", write_library) / "ours.mgf"
    base = [text for text in demo.base if not text.startswith("strata")]
    return Lab(demo.cache, [*base, f"data.target={path}", "strata.other_libraries.size=30", "split.swaps=1"])


def test_the_file_decides_and_all_that_is_left_out_is_named(own):
    split = own.prepared.split
    assert (split.protocol.deciding, split.strata) == ("target", ["other_libraries", "target"])
    assert split.info["no_guard"] == {"same_instrument": "data.target names no instrument"}
    assert split.of("target").outside_database.value_counts().to_dict() == {False: LISTED, True: OUTSIDE}
    assert [(row["name"], row["reason"]) for row in split.info["left_out"]] == [
        (why, why) for why in UNUSABLE
    ]
    asked = split.library.spectra.iloc[split.queries.spectrum]
    assert ((asked.library == "ours").to_numpy() == (split.queries.stratum == "target")).all()
    assert sum(step["rows"] for step in split.info["filters"]["target"]) == split.library.rows


def test_the_case_mix_is_that_of_the_file_unless_one_is_given(own):
    spectra = own.prepared.split.library.spectra.query("library == 'ours' and adduct != '[M+Li]+'")
    share = (spectra.adduct == "[M+H]+").groupby(spectra.structure).mean().mean()
    assert own.prepared.target.adducts["[M+H]+"] == pytest.approx(100 * share, abs=1e-3)
    assert own.inputs("casemix=visible_test").prepared().target.adducts["[M+H]+"] == 79


def test_the_sealed_set_comes_from_the_file_or_is_not_available(own, monkeypatch):
    split, inputs = own.prepared.split, own.inputs()
    others = own.database, inputs.config.split_settings
    with pytest.raises(CasmiError, match="not available: the strata leave 0 molecules"):
        sealed.draw_sealed(split, *others)
    monkeypatch.setattr(sealed, "FEWEST", 5)
    spared = split.of("target")[:5].structure
    fewer = replace(split, molecules=split.molecules[~split.molecules.structure.isin(spared)])
    drawn_like, funnel = sealed.draw_sealed(fewer, *others)
    assert drawn_like == "target" and set(funnel.spectra.structure) == set(spared)
    assert set(funnel.spectra.library) == {"ours"}


@pytest.mark.parametrize(
    ("inside", "tie_break", "reasons"),
    [
        (0.08, False, []),
        (0.03, False, []),
        (0.02, False, ["pool_fitting"]),
        (None, False, []),
        (0.08, True, []),
        (0.03, True, ["pool_fitting"]),
        (None, True, ["pool_fitting"]),
    ],
)
def test_a_gain_must_show_on_the_molecules_that_the_database_holds(own, inside, tie_break, reasons):
    def change(value):
        return Estimate(value=value, se=0.02, low=value - 0.04, high=value + 0.04)

    evidence = Evidence({"target": change(0.1)}, {}, None, protocol=TARGET_PROTOCOL.only(["target"]))
    evidence = replace(
        evidence, tie_break=tie_break, outside_database=9, in_database=inside and change(inside)
    )
    assert reasons_against(evidence, own.inputs().config.rule) == reasons


@pytest.mark.slow
def test_telling_the_truths_that_the_database_lacks_earns_nothing(own):
    blind = own.evaluation(scorer="provenance")
    assert blind.of("target").rr[blind.outside_database("target")].min() > 0.3
    chance = own.evaluation(scorer="chance")
    assert not verdict(chance, blind).accepted
    # As if the peaks were its gate, so that swapping them hides it.
    is_outside = chance.molecules.outside_database
    ranks = dict.fromkeys(["rr", "rr_seed_0"], np.where(is_outside, 1.0, chance.molecules.rr))
    gated = replace(blind, molecules=chance.molecules.assign(**ranks, ranking="other"))
    failed = [finding.check.name for finding in verdict(chance, gated).findings if not finding.holds]
    assert failed == ["database"]


@pytest.mark.slow
def test_two_evaluations_give_a_verdict_that_calls_the_molecules_what_they_are(own, project):
    old, new = (own.run(scorer=name) for name in ("chance", "fragments"))
    assert new["strata"]["target"]["outside_database"]["molecules"] == OUTSIDE
    assert pd.read_csv(artifacts(new.run_id) / "left_out.csv").reason.tolist() == list(UNUSABLE)
    out, err = casmi("compare", old.run_id, new.run_id, "--details")
    assert f"On {LISTED + OUTSIDE} molecules from ours.mgf" in out and "names no instrument" in out
    reports = [path.read_text(encoding="utf-8") for path in project.glob("runs/artifacts/*/*/report.html")]
    stored = [str(run.data.to_dictionary()) for run in all_runs()]
    stored.append(str(client().get_experiment(all_runs()[0].info.experiment_id).tags))
    for text in (out, err, str(new), casmi("ledger")[0], *reports, *stored):
        assert not re.search(r"\bs_(np|tims)|natural products", text)
    assert casmi_mlflow.reproduce(new.run_id, f"cache_dir={own.cache}")["reproduced"]
