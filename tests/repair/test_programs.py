"""Each program under fixtures/ has its result recorded beside it. GRADREPAIR_UPDATE_FIXTURES=1 records anew."""

import os

import pytest

from records import FIXTURES, summary

PROGRAMS = [*sorted(FIXTURES.glob("programs/*.py")), *sorted(FIXTURES.glob("frameworks/*.py"))]


@pytest.mark.slow
@pytest.mark.parametrize("program", PROGRAMS, ids=lambda path: path.stem)
def test_gives_the_recorded_result(program, project):
    result = project.repair(program.read_text())

    record = program.with_suffix(".txt")
    if os.environ.get("GRADREPAIR_UPDATE_FIXTURES"):
        record.write_text(summary(result))
    assert summary(result) == record.read_text()
    assert not (result.verdict and result.verdict.untaken)
    assert [path.name for path in project.root.iterdir()] == ["train.py"]
