"""Turn `x.clamp_(min=0)` into `x = x.clamp(min=0)`.

A method or function whose name ends in an underscore writes into its tensor. Its twin without the underscore returns
a new one, which is assigned to the variable where later code reads it. A chain such as `x.mul_(a).add_(b)` is
rewritten as a whole.

Those that have no twin get their usual stand-in: `torch.zeros_like` for `zero_`, `torch.full_like` for `fill_`,
`torch.randn_like` for `normal_`, `torch.empty_like(x).uniform_(a, b)` for other draws, and `y.clone()` for `copy_(y)`.
"""

import ast
from collections.abc import Iterator, Sequence
from functools import partial

from gradrepair.analysis.access import callee
from gradrepair.analysis.writes import find_writes
from gradrepair.model import Candidate, Fault
from gradrepair.source import Rewrite, Workspace
from gradrepair_transforms._helpers.writes.consecutive_writes import whole_run
from gradrepair_transforms._helpers.writes.rebind import in_place_chain, out_of_place
from gradrepair_transforms._helpers.writes.underscore import call_twin, has_twin


def propose(fault: Fault, workspace: Workspace) -> Iterator[Candidate]:
    for write in find_writes(fault, workspace):
        if isinstance(write.node, ast.Call) and has_twin(write.node):
            calls = list(filter(has_twin, in_place_chain(write)))
            summary = f"make a new tensor in place of {' and '.join(f'{callee(call)}()' for call in calls)}"
            yield from out_of_place(write, summary, partial(_call_twins, calls=calls))
            yield from whole_run(write)


def _call_twins(rewrite: Rewrite, calls: Sequence[ast.Call]) -> None:
    for call in calls:
        call_twin(rewrite, call)
