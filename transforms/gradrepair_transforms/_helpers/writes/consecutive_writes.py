"""Rewrites several statements in a row that write into one variable."""

import ast
from collections.abc import Iterator
from itertools import takewhile

from gradrepair.analysis.access import same
from gradrepair.analysis.writes import Write, run_from
from gradrepair.model import Candidate
from gradrepair.source import Rewrite
from gradrepair_transforms._helpers.code import brief, new_value
from gradrepair_transforms._helpers.writes.later_reads import can_rebind
from gradrepair_transforms._helpers.writes.rebind import bind_result, in_place_chain, is_statement
from gradrepair_transforms._helpers.writes.underscore import call_twin, has_twin


def spell_out(rewrite: Rewrite, statement: ast.AugAssign) -> None:
    rewrite.replace(statement, f"{rewrite.unit.source(statement.target)} = {new_value(rewrite.unit, statement)}")


def whole_run(first: Write) -> Iterator[Candidate]:
    """For when one new tensor is not enough, as it is a view or is saved in its turn."""
    run = list(takewhile(lambda write: _can_rewrite(write, first), run_from(first)))
    if len(run) < 2 or not first.target or not can_rebind(first, first.target):
        return
    rewrite = Rewrite(first.unit)
    for write in run:
        if isinstance(write.node, ast.AugAssign):
            spell_out(rewrite, write.node)
        else:
            for call in in_place_chain(write):
                call_twin(rewrite, call)
            bind_result(rewrite, write)
    summary = f"make all {len(run)} writes to {brief(first.target)} out of place"
    yield Candidate(summary, (rewrite.edit(),))


def _can_rewrite(write: Write, first: Write) -> bool:
    if not (write.target and first.target and same(write.target, first.target)):
        return False
    if isinstance(write.node, ast.Call):
        return is_statement(write) and all(map(has_twin, in_place_chain(write)))
    return isinstance(write.node, ast.AugAssign)
