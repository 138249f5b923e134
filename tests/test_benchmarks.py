import pytest

from benchmarks.__main__ import _targets


def commands(gigabytes):
    return {"commands": {str(gigabytes): {"seconds": 1, "gigabytes": gigabytes}}}


def test_nothing_measured_meets_no_target():
    assert {(row[2], row[4]) for row in _targets({})} == {("unknown", None)}


@pytest.mark.parametrize(
    ("results", "met"),
    [
        ({"other_commands": commands(5)}, None),
        ({"other_commands": commands(7)}, False),
        ({"other_commands": commands(5), "ms2ds": commands(4), "pipeline": {}}, True),
    ],
)
def test_the_memory_target_needs_every_command(results, met):
    assert list(_targets(results))[-1][4] is met
