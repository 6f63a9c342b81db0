"""Keep a write from the tensor's other names, if you say that they should not see it.

A leading `ReLU(inplace=True)` also changes the shortcut of its block, and a helper that scales its argument also
changes its caller's tensor. The write becomes one that makes a new tensor, or goes into a `.clone()`. This changes what
the program computes, so it is only ever the answer to a question.
"""

import ast
from collections.abc import Iterator
from dataclasses import replace

from gradrepair.analysis.shared_writes import SharedWrite
from gradrepair.analysis.values import assignments, value_given
from gradrepair.analysis.views import base
from gradrepair.analysis.writes import written_by
from gradrepair.model import Candidate, Fault, Reading
from gradrepair.source import Workspace
from gradrepair_transforms._helpers.writes.copy_saved import copy_of, rebinding_copy
from gradrepair_transforms.writes import inplace_false, out_of_place_method, out_of_place_operator, select_by_mask

_OUT_OF_PLACE = (inplace_false, out_of_place_operator, out_of_place_method, select_by_mask)
_WHY = "so that no other name sees the write"


def propose(fault: Fault, workspace: Workspace) -> Iterator[Candidate]:
    shared = SharedWrite.of(fault, workspace) if Reading.SEPARATED in fault.readings else None
    if shared is None or shared.sole_purpose():
        return
    if fault.evidence.spares_leaf and not shared.variable and written_by(shared.write.statement):
        return  # a module takes no plain tensor in the place of a parameter
    plain = (candidate for transform in _OUT_OF_PLACE for candidate in transform.propose(fault, workspace))
    for candidate in (*plain, *_copies(shared)):
        yield replace(candidate, reading=Reading.SEPARATED)


def _copies(shared: SharedWrite) -> Iterator[Candidate]:
    write, variable = shared.write, shared.variable
    if variable:
        made = assignments(write, variable)
        value = value_given(made[0], variable) if len(made) == 1 else None
        if value and write.flow.uses(made[0], variable)[:1] == [write.statement]:
            yield copy_of(write.unit, [value], _WHY)
        yield rebinding_copy(write, write.statement, variable, _WHY, after=False)
    elif isinstance(write.node, ast.Call):
        yield copy_of(write.unit, [shared.target], _WHY)
    for caller in write.callers[-1:]:
        given = getattr(caller.node, "args", ())
        if passed := [each for each in given if ast.unparse(base(each)) in (caller.aliases or ())]:
            yield copy_of(caller.unit, passed, _WHY)
