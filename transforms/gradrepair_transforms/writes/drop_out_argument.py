"""Turn `torch.add(a, b, out=c)` into `c = torch.add(a, b)`.

With `out=`, a function writes its result into a tensor that exists already. Without it, the function returns a new
one, which is assigned to the variable where later code reads it.
"""

import ast
from collections.abc import Iterator
from functools import partial

from gradrepair.analysis.writes import find_writes
from gradrepair.model import Candidate, Fault
from gradrepair.source import Rewrite, Workspace
from gradrepair_transforms._helpers.code import brief
from gradrepair_transforms._helpers.writes.rebind import out_of_place


def propose(fault: Fault, workspace: Workspace) -> Iterator[Candidate]:
    for write in find_writes(fault, workspace):
        if isinstance(write.node, ast.Call):
            for keyword in write.node.keywords:
                if keyword.arg == "out":
                    summary = f"take the result of {brief(write.node.func)}() in place of out={brief(keyword.value)}"
                    drop = partial(Rewrite.remove_argument, call=write.node, argument=keyword)
                    yield from out_of_place(write, summary, drop)
