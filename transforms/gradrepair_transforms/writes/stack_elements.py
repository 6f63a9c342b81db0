"""Collect the elements in a list and call `torch.stack`, in place of writing them into a blank tensor.

`out = torch.zeros(n)` becomes `out = []`, `out[i] = y` becomes `out.append(y)`, and the list is stacked once it is
full. Slices are joined with `torch.cat`. Reads of earlier elements, as in a recurrence, become reads from the list.

This is offered only where the source shows that every element is written once and in order.
"""

import ast
from collections.abc import Iterator

from gradrepair.analysis.access import Function
from gradrepair.analysis.blocks import block_of, loops_around
from gradrepair.analysis.filling import Filling, find_filling, mentions
from gradrepair.analysis.flow import nested
from gradrepair.analysis.indexing import indexing
from gradrepair.analysis.writes import Write, find_writes
from gradrepair.model import Candidate, Fault
from gradrepair.source import Rewrite, Workspace
from gradrepair_transforms._helpers.writes.merging import merge


def propose(fault: Fault, workspace: Workspace) -> Iterator[Candidate]:
    for write in find_writes(fault, workspace):
        filling = None if fault.evidence.updates_leaf else find_filling(write)
        if filling:
            rewrite = Rewrite(write.unit)
            if filling.steps == filling.writes and not filling.reads_within and _are_adjacent(write, filling.steps):
                _join_at_once(rewrite, filling)
            else:
                _collect(rewrite, write, filling)
            summary = f"build {filling.name} with torch.{'cat' if filling.by_slices else 'stack'}"
            yield Candidate(summary, (rewrite.edit(),))


def _are_adjacent(write: Write, steps: list[ast.stmt]) -> bool:
    block = block_of(write.unit, steps[0])
    return block.index(steps[-1]) - block.index(steps[0]) + 1 == len(steps)


def _join_at_once(rewrite: Rewrite, filling: Filling) -> None:
    opening, _, closing = _joined(rewrite, filling, "[\0]").partition("\0")
    parts = [(each, rewrite.source(each.value)) for each in filling.writes]
    merge(rewrite, f"{filling.name} = {opening}", parts, closing)
    rewrite.remove(filling.blank)


def _collect(rewrite: Rewrite, write: Write, filling: Filling) -> None:
    name = filling.name
    if filling.writes[0] is filling.steps[0]:
        rewrite.remove(filling.blank)
    elif filling.blank in block_of(write.unit, filling.steps[0]):
        rewrite.replace(filling.blank, f"{name} = []")
    else:  # an outer loop fills it again and again
        rewrite.remove(filling.blank)
        rewrite.insert_before(filling.steps[0], f"{name} = []")
    for read in filling.reads_within:
        index = indexing(read)
        assert index
        rewrite.replace(read, f"{name}[{rewrite.source(index.picks[0])}]")
    for statement in filling.writes:
        value = rewrite.source(statement.value)
        rewrite.replace(
            statement, f"{name} = [{value}]" if statement is filling.steps[0] else f"{name}.append({value})"
        )
    if reader := _only_reader(write, filling):
        rewrite.replace(reader, _joined(rewrite, filling, name))
    else:
        rewrite.insert_after(filling.steps[-1], f"{name} = {_joined(rewrite, filling, name)}")


def _only_reader(write: Write, filling: Filling) -> ast.Name | None:
    """The one place that uses the full tensor, if it only reads it, and does so once."""
    within = {each for step in filling.steps for each in nested(step)}
    uses = [use for use in write.flow.uses(filling.steps[-1], filling.name) if use not in within]
    if len(uses) != 1 or not isinstance(write.flow.scope, Function) or filling.name in write.flow.binds(uses[0]):
        return None
    readers = mentions(uses[0], filling.name)
    repeated = not set(loops_around(write.unit, uses[0])) <= set(loops_around(write.unit, filling.steps[-1]))
    return readers[0] if len(readers) == 1 and not repeated else None


def _joined(rewrite: Rewrite, filling: Filling, items: str) -> str:
    torch, dim = rewrite.torch_name(), filling.index.dim
    if filling.inner_size:
        dim += dim < 0  # the two dimensions are one until they are parted
        stacked = f"{torch}.stack({items}{f', dim={dim}' if dim else ''})"
        return f"{stacked}.unflatten({dim}, (-1, {rewrite.source(filling.inner_size)}))"
    return f"{torch}.{'cat' if filling.by_slices else 'stack'}({items}{filling.index.dim_argument})"
