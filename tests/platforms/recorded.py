"""The programs that must get the same patch on every platform, each a folder with its repair.diff."""

import os

from gradrepair.source import display_diff
from records import EXAMPLES, FIXTURES

PLATFORMS = FIXTURES / "platforms"
FIRST_PROGRAMS = sorted(path.parent for path in FIXTURES.glob("reports/*/program/train.py"))
GPU_PROGRAMS = sorted(path.parent for path in PLATFORMS.glob("gpu/*/train.py"))


def name_of(program):
    return program.parent.name if program in FIRST_PROGRAMS else f"{program.parent.name}/{program.name}"


def assert_gets_its_recorded_patch(program, result):
    assert result.proven, result.verdict or result.repairs or "no fault seen"
    diff, recorded = display_diff(result.workspace), program / "repair.diff"
    if os.environ.get("GRADREPAIR_UPDATE_FIXTURES") == "1" and program not in EXAMPLES:
        recorded.write_text(diff, encoding="utf-8")
    assert diff == recorded.read_text(encoding="utf-8")
