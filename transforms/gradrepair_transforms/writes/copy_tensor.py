"""Insert `.clone()`, so that the backward and the write each have a tensor of their own.

This is the last resort for any write, as the copy costs memory. It goes in one of three places:

- just before the write, if nothing else has to see that write;
- where the tensor is saved, which keeps every effect of the write, and also serves weights that a step changes and
  tensors that share memory with a NumPy array;
- where the written variable is defined, or in a caller that passes it.

If the saving operation is itself a write that other variables must see, it runs on a copy, which is copied back.
"""

import ast
from collections.abc import Iterator
from itertools import chain, islice

from gradrepair.analysis.access import container, dotted
from gradrepair.analysis.values import assignments, counters, value_given
from gradrepair.analysis.views import base, is_part
from gradrepair.analysis.writes import Write, find_writes, frames, stack_or_site
from gradrepair.model import Candidate, Edit, Fault, FaultKind
from gradrepair.source import Workspace
from gradrepair_transforms._helpers.writes.copy_saved import copies_at_save, guesses_at_save
from gradrepair_transforms._helpers.writes.copy_written import copies_at_definition, copies_before_write
from gradrepair_transforms._helpers.writes.later_reads import is_read_afterwards

_MOST = 8  # each that the verifier does not refuse at once costs a run
_SAVED_KINDS = frozenset({FaultKind.OVERWRITTEN, FaultKind.INPLACE_MODULE, FaultKind.STEP_BEFORE_BACKWARD})


def propose(fault: Fault, workspace: Workspace) -> Iterator[Candidate]:
    distinct: dict[tuple[Edit, ...], Candidate] = {}
    for candidate in _candidates(fault, workspace):
        distinct.setdefault(candidate.edits, candidate)
    yield from islice(distinct.values(), _MOST)


def _candidates(fault: Fault, workspace: Workspace) -> Iterator[Candidate]:
    writes = find_writes(fault, workspace)
    saves = []
    if fault.kind in _SAVED_KINDS:
        saves = frames(workspace, stack_or_site(fault.evidence.save_stack, fault.save), fault.evidence.save_aliases)
    written = next((container(base(write.target)) for write in writes if write.target), None)
    around_write = {frame.node for write in writes for frame in (*write.callers, write)}
    at_save = copies_at_save(fault, saves, written, around_write) if saves else iter(())
    if fault.evidence.updates_leaf:
        writes = []  # an update must reach its leaf
    for write in writes:
        if saves and saves[-1].statement is write.statement and isinstance(write.node, ast.Assign):
            continue  # `x[i] = f(x[i])` would save the copy and write into it just the same
        before = copies_before_write(write)
        if _better_left_alone(write):
            yield from chain(at_save, before, copies_at_definition(write))
        elif _is_fresh_alias(write):
            yield from chain(islice(copies_at_definition(write), 1), before, at_save, copies_at_definition(write))
        else:
            yield from chain(before, at_save, copies_at_definition(write))
    yield from at_save
    if saves:
        yield from guesses_at_save(fault, saves[-1])


def _better_left_alone(write: Write) -> bool:
    """The write refreshes a lasting buffer or an array, or fills a tensor piece by piece, each time copying it all."""
    if write.target is None or write.fault.silent or isinstance(base(write.target), ast.Attribute):
        return True
    return is_part(write.target) and not counters(write).isdisjoint(map(dotted, ast.walk(write.target)))


def _is_fresh_alias(write: Write) -> bool:
    """`b = a`, the write is the first use of `b`, and `a` is done with: whoever wrote that meant a copy."""
    name = dotted(base(write.target)) if write.target else None
    made = assignments(write, name) if name else []
    origin = dotted(value_given(made[0], name) or made[0]) if name and len(made) == 1 else None
    if not name or not origin:
        return False
    return write.flow.uses(made[0], name)[:1] == [write.statement] and not is_read_afterwards(write, origin)
