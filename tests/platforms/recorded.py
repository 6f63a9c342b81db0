"""The programs that must get the same patch on every platform, each a folder with its repair.diff."""

import os

from gradrepair.source import display_diff
from records import EXAMPLES, FIXTURES, shown_by, summary

PLATFORMS = FIXTURES / "platforms"
FIRST_PROGRAMS = sorted(path.parent for path in FIXTURES.glob("reports/*/program/train.py"))
GPU_PROGRAMS = sorted(path.parent for path in PLATFORMS.glob("gpu/*/train.py"))


def name_of(program):
    return program.parent.name if program in FIRST_PROGRAMS else f"{program.parent.name}/{program.name}"


def assert_gets_its_recorded_patch(program, result):
    result = shown_by(program, result)
    assert result.proven, why_not_proven(result)
    diff, recorded = display_diff(result.workspace), program / "repair.diff"
    if os.environ.get("GRADREPAIR_UPDATE_FIXTURES") == "1" and program not in EXAMPLES:
        recorded.write_text(diff, encoding="utf-8")
    assert diff == recorded.read_text(encoding="utf-8"), f"the patch was:\n{diff}"


def why_not_proven(result):
    """In full, since a failure on a GPU cannot be looked into afterwards."""
    attempts = [attempt for repair in result.repairs for attempt in repair.rejected]
    rejections = [f"{attempt.candidate.summary}: {attempt.verdict.reason}" for attempt in attempts]
    advice = [repair.fault.advice for repair in result.repairs]
    return "\n".join([summary(result), str(result.verdict), *rejections, *advice, *result.notes])
