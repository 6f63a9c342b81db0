"""Once a call returns a new tensor, passes that on to those who read the old one."""

import ast
from collections.abc import Callable, Iterator

from gradrepair.analysis.access import callee, dotted, loads
from gradrepair.analysis.views import is_in_place_name, subject
from gradrepair.analysis.writes import Write
from gradrepair.model import Candidate
from gradrepair.source import Rewrite
from gradrepair_transforms._helpers.writes.later_reads import can_rebind, is_read_again

_CONDITIONAL = (ast.BoolOp, ast.DictComp, ast.GeneratorExp, ast.IfExp, ast.Lambda, ast.ListComp, ast.SetComp)


def in_place_chain(write: Write) -> list[ast.Call]:
    """All the calls of `x.mul_(a).add_(b)`, innermost first, whichever of them is the write."""
    assert isinstance(write.node, ast.Call)
    calls = [write.node]
    while isinstance(inner := subject(calls[0]), ast.Call) and all(
        is_in_place_name(callee(c)) for c in (inner, calls[0])
    ):
        calls.insert(0, inner)
    for outer in write.unit.ancestors(write.node):
        if isinstance(outer, ast.Call) and is_in_place_name(callee(outer)) and subject(outer) is calls[-1]:
            calls.append(outer)
    return calls


def is_statement(write: Write) -> bool:
    """Nothing takes the call's result."""
    return isinstance(write.statement, ast.Expr) and write.statement.value is in_place_chain(write)[-1]


def can_hoist(write: Write) -> bool:
    """The call can run on a line of its own before its statement, to the same effect."""
    path = dotted(write.target) if write.target else None
    if not path or not isinstance(write.statement, ast.Assign | ast.AugAssign | ast.Expr | ast.Return):
        return False
    start = write.unit.offsets(write.node)[0]
    earlier = (node for node in loads(write.statement) if write.unit.offsets(node)[0] < start)
    conditional = any(isinstance(outer, _CONDITIONAL) for outer in write.unit.ancestors(write.node))
    return not conditional and path not in map(dotted, earlier)


def bind_result(rewrite: Rewrite, write: Write) -> None:
    assert write.target
    rewrite.replace(write.statement, f"{write.unit.source(write.target)} = {rewrite.source(write.statement)}")


def out_of_place(write: Write, summary: str, change: Callable[[Rewrite], object]) -> Iterator[Candidate]:
    """`change` makes the call return a new tensor, where it used to write into `write.target`."""
    if write.fault.evidence.updates_leaf:
        return
    rewrite = Rewrite(write.unit)
    change(rewrite)
    if is_statement(write):
        if can_rebind(write, write.target):
            bind_result(rewrite, write)
            yield Candidate(summary, (rewrite.edit(),))
        return
    read_again = is_read_again(write)
    alone = rewrite.edit()
    if read_again and write.target and can_hoist(write) and can_rebind(write, write.target):
        call, name = in_place_chain(write)[-1], write.unit.source(write.target)
        rewrite.insert_before(write.statement, f"{name} = {_on_one_line(rewrite.source(call))}")
        rewrite.replace(call, name)
        yield Candidate(summary, (rewrite.edit(),))
    yield Candidate(summary, (alone,))


def _on_one_line(code: str) -> str:
    return ast.unparse(ast.parse(f"({code})")) if "\n" in code else code
