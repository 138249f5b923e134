"""The generated reference says what the code says."""

import shutil

import pytest

import casmi_mlflow
from casmi_mlflow.config import configure
from scripts import build_reference
from tests.support import ROOT


def page():
    return (ROOT / "docs/reference.md").read_text(encoding="utf-8")


def test_the_reference_is_current():
    assert page() == build_reference.reference(), "Run `python scripts/build_reference.py`."


def test_it_has_every_public_name_and_every_setting_of_a_composed_config():
    text = page()
    settings = text[text.index("\n## Settings") : text.index("\n## Python")]
    assert [name for name in casmi_mlflow.__all__ if f"### `{name}" not in text] == []

    def undocumented(tree, prefix=""):
        for name, value in tree.items():
            key = build_reference.STRATUM.sub("strata.NAME", prefix + name)
            is_section = isinstance(value, dict)
            if (is_section and not prefix) or f"| `{key}` |" not in settings:
                yield from undocumented(value, f"{key}.") if is_section else [key]

    filled_in = ["scorer._target_", "rule.shares", "rule.unlisted_discount"]  # by `scorer` and `scenarios`
    assert list(undocumented(configure([]).tree())) == filled_in


@pytest.mark.parametrize(
    ("file", "added", "named"),
    [
        ("config.yaml", "  spare: 1\n", "transfer.spare"),
        ("scorer/analog.yaml", "spare: 1\n", "scorer.spare"),
        ("data/spare.yaml", "example: true\n", "data=spare"),
    ],
)
def test_a_setting_or_an_option_without_a_comment_is_refused(tmp_path, monkeypatch, file, added, named):
    monkeypatch.setattr(build_reference, "CONF", shutil.copytree(ROOT / "conf", tmp_path / "conf"))
    with (tmp_path / "conf" / file).open("a", encoding="utf-8") as config:
        config.write(added)
    with pytest.raises(ValueError, match=f"{named} needs a comment"):
        build_reference.settings() + build_reference.scorers()
