import sys
from pathlib import Path

import hydra
import pytest

from casmi_mlflow import CasmiError
from casmi_mlflow.config.composition import CONF, _Search, configure
from casmi_mlflow.scorers.framework.building import build
from casmi_mlflow.scorers.framework.identity import parameters
from casmi_mlflow.tuning.space import read_space


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.setattr(_Search, "composed", _Search.composed.__wrapped__)  # all of Hydra, every time
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))


@pytest.mark.parametrize(
    "text", ["a=b.mgf", "my data/é,1.mgf", "C:\\new\\x.mgf", "001", "${oc.env:HOME}", "it's [1]", "dir\\"]
)
def test_paths_and_names_arrive_as_typed(text):
    config = configure(
        ["data=casmi", f"data.path={text}", f"run_name={text}"], {"pool": {"path": text}}
    ).config
    assert config.data.path == config.run_name == config.pool.path == text


def test_lists_need_no_quotes():
    config = configure(["data=casmi", "data.path=[a b.mgf, é.msp]", "query.adducts=[[M+H]+,M+FA-H]"]).config
    assert (config.data.path, config.query.adducts) == (["a b.mgf", "é.msp"], ["[M+H]+", "[M+CH2O2-H]-"])


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("data=casmi", r"needs data\.path="),
        ("data.path=train.parquet", "the data is the example"),
        ("data=library data.path=a.mgf", r"strata\.s_np_tims\.instrument=PATTERN"),
        ("data.demo.scale=0.3", "add data=demo"),
        ("+data.demo.seed=3", "demo"),
        ("scorer=analgo", "Available options.*analog"),
        ("scorer=absent.yaml", "does not exist"),
        ("scorer=table", r"needs scorer\.path="),
        ("analog", "KEY=VALUE"),
        ("pool.ppm=wide", r"pool\.ppm='wide'"),
        ("seeds=[1,1]", "repeats a seed"),
        ("strata.s_np.instrument=(", "not a regular expression"),
        ("+strata.s_np.libary=x", r"Unknown config key strata\.s_np\.libary"),
    ],
)
def test_mistakes_are_named(override, message):
    with pytest.raises(CasmiError, match=message):
        configure(override.split())


@pytest.mark.parametrize("data", ["data=example", "data=library data.path=a.mgf"])
@pytest.mark.parametrize("unset", ["null", "''"])
def test_a_guard_does_not_lose_its_instrument_with_the_deciding_stratum(data, unset):
    settings = [*data.split(), f"strata.s_np_tims.instrument={unset}"]
    with pytest.raises(CasmiError, match=r"strata\.s_tims\.instrument and strata\.s_np\.not_instrument"):
        configure(settings)
    strata = configure([*settings, "strata.s_tims.instrument=impact", "strata.s_np=null"]).config.strata
    assert strata.selectors["s_tims"].instrument == "impact"


def test_strata_come_from_one_short_file():
    text = (
        "s_np_tims: {instrument: impact}\ns_tims: {libraries: [drugs], size: 5}\ns_np: {in_database: true}\n"
    )
    Path("my strata.yaml").write_text(text, encoding="utf-8-sig")
    strata = configure(["data=library", "data.path=a.mgf", "strata=my strata.yaml"]).config.strata
    assert (
        strata.selectors["s_np_tims"].instrument,
        strata.selectors["s_tims"].size,
        strata.selectors["s_np"].libraries,
    ) == (
        "impact",
        5,
        None,
    )


@pytest.mark.parametrize(("folder", "more"), [("conf", []), ("theirs", ["hydra.searchpath=[file://theirs]"])])
def test_a_users_config_folder_is_searched_and_never_silently_shadowed(folder, more):
    Path(folder, "scorer").mkdir(parents=True)
    for name in ("mine", "analog"):
        Path(folder, "scorer", f"{name}.yaml").write_text("_target_: a.b\n", encoding="utf-8")
    assert configure(["scorer=mine", *more]).config.scorer == {"_target_": "a.b"}
    assert configure([f"scorer={folder}/scorer/analog.yaml"]).config.scorer == {"_target_": "a.b"}
    with pytest.raises(CasmiError, match="name of a built-in config"):
        configure(["scorer=analog", *more])
    with pytest.raises(CasmiError, match="cannot be imported: No module named 'a'"):
        build({"_target_": "a.b"})


@pytest.mark.parametrize(
    "name", sorted({path.stem for path in (CONF / "sweep" / "space").iterdir()} - {"none"})
)
def test_each_shipped_space_fits_its_scorer(name):
    config = configure([f"scorer={name}"], unused=["scorer"]).config
    defaults = {parameter.path: parameter.value for parameter in parameters(config.scorer)}
    for path, dimension in read_space(config.sweep.space, config.scorer).items():
        if dimension.choices:
            assert defaults[path] in dimension.distribution().choices, path
        else:
            assert dimension.distribution().low <= defaults[path] <= dimension.distribution().high, path
            assert isinstance(defaults[path], int) == (dimension.type == "int"), path


def test_it_works_inside_another_hydra_application(tmp_path):
    (tmp_path / "theirs.yaml").write_text("a: 1\n", encoding="utf-8")
    with hydra.initialize_config_dir(str(tmp_path), version_base=None):
        assert configure([]).config.purge.mces == 10
        assert hydra.compose("theirs").a == 1
