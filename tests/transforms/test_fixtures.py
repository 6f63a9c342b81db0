"""Every fixtures/<transform>/<example>/train.py goes through the whole pipeline, and must get its repair.diff.

`GRADREPAIR_UPDATE_FIXTURES=1` records the diffs; then run tools/generate_transform_pages.py.
"""

import os
from pathlib import Path

import pytest

from gradrepair.source import display_diff
from records import BUILT_IN, EXAMPLES, FIXTURES, shown_by, sources, uses_its_transform

every_example = pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: f"{path.parent.name}/{path.name}")


def assert_repaired_by_its_transform(result, example):
    assert result.proven, result.verdict or result.repairs
    assert uses_its_transform(result, example)


@pytest.mark.parametrize("transform", BUILT_IN)
def test_every_transform_has_an_example(transform):
    assert transform in [example.parent.name for example in EXAMPLES]


def test_every_recorded_diff_is_of_a_transform():
    assert [path for path in sorted(FIXTURES.glob("*/*/repair.diff")) if path.parent not in EXAMPLES] == []


@pytest.mark.slow
@every_example
def test_repair_is_proven_as_recorded_and_final(example, project):
    result = shown_by(example, project.repair(sources(example)))
    assert_repaired_by_its_transform(result, example)
    diff, recorded = display_diff(result.workspace), example / "repair.diff"
    if os.environ.get("GRADREPAIR_UPDATE_FIXTURES") == "1":
        recorded.write_text(diff, encoding="utf-8")
    assert diff == recorded.read_text(encoding="utf-8")

    again = project.repair({Path(path).name: content for path, content in result.workspace.changed().items()})
    assert again.repairs == ()
    assert again.workspace.changed() == {}
