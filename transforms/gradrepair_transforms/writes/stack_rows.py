"""Stack new rows, in place of overwriting each row of a tensor with a function of itself.

`for i in range(len(x)): x[i] = f(x[i])` overwrites the rows that `f` has just saved. The new rows go into a list, and
`x = torch.stack(rows)` follows the loop. A loop that does nothing else becomes a list comprehension. This holds along
any dimension, where the source shows that the loop visits every row.
"""

import ast
from collections.abc import Iterator

from gradrepair.analysis.blocks import unused_name
from gradrepair.analysis.filling import find_filling, maps_rows
from gradrepair.analysis.indexing import assigned_through, is_number
from gradrepair.analysis.writes import Write, find_writes
from gradrepair.model import Candidate, Fault
from gradrepair.source import Rewrite, Workspace
from gradrepair_transforms._helpers.code import new_value
from gradrepair_transforms._helpers.writes.later_reads import can_rebind


def propose(fault: Fault, workspace: Workspace) -> Iterator[Candidate]:
    for write in find_writes(fault, workspace):
        statement, index, loop = write.node, assigned_through(write.node), write.unit.parent(write.node)
        if not isinstance(statement, ast.Assign | ast.AugAssign) or not index or not isinstance(loop, ast.For):
            continue
        if not maps_rows(write, loop, index) or (isinstance(statement, ast.Assign) and is_number(statement.value)):
            continue
        if fault.silent or not can_rebind(write, index.tensor) or find_filling(write):
            continue
        rewrite, name, value = Rewrite(write.unit), write.unit.source(index.tensor), new_value(write.unit, statement)
        if loop.body == [statement] and "#" not in write.unit.source(loop) and not _counter_lives_on(write, loop):
            rows = f"[{value} for {rewrite.source(loop.target)} in {rewrite.source(loop.iter)}]"
            rewrite.remove(loop)
        else:
            rows = unused_name(write.unit, f"{name}_rows")
            rewrite.insert_before(loop, f"{rows} = []")
            rewrite.replace(statement, f"{rows}.append({value})")
        rewrite.insert_after(loop, f"{name} = {rewrite.torch_name()}.stack({rows}{index.dim_argument})")
        yield Candidate(f"build a new {name} with torch.stack", (rewrite.edit(),))


def _counter_lives_on(write: Write, loop: ast.For) -> bool:
    return any(use is not write.statement for name in write.flow.assigns(loop) for use in write.flow.uses(loop, name))
