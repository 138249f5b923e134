"""The generated reference says what the code says, and the manual stays short and linked."""

import re
import shutil

import pytest

import casmi_mlflow
from casmi_mlflow.config.composition import configure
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


def prose(path):
    return re.sub(r"^```.*?^```$", "", path.read_text(encoding="utf-8"), flags=re.MULTILINE | re.DOTALL)


def anchors(path):
    """As GitHub names a page's headings."""
    headings = re.findall(r"^#+ (.+)$", prose(path), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def broken_links(path):
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", re.sub(r"`[^`\n]+`", "", prose(path))):
        file, _, anchor = link.partition("#")
        target = path.parent / file if file else path
        if not target.exists() or (anchor and anchor not in anchors(target)):
            yield link


def test_no_link_is_broken():
    pages = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("casmi_mlflow/**/*.md")]
    assert [(path.name, link) for path in pages for link in broken_links(path)] == []


def test_a_broken_link_is_found(tmp_path):
    (path := tmp_path / "a.md").write_text(
        "## It's `here`\n[1](#its-here) [2](a.md#gone) [3](b.md)", encoding="utf-8"
    )
    assert list(broken_links(path)) == ["a.md#gone", "b.md"]


def test_the_manual_is_short():
    pages = [ROOT / "README.md", *(path for path in ROOT.glob("docs/*.md") if path.name != "reference.md")]
    assert sum(len(path.read_text(encoding="utf-8").split()) for path in pages) <= 16_000
