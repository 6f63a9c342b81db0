"""Finds a fault's write in the source."""

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from gradrepair.analysis.access import callee, dotted, own_parts
from gradrepair.analysis.blocks import block_of
from gradrepair.analysis.flow import Flow, flow_of
from gradrepair.analysis.torch_names import FLAG_POSITIONS
from gradrepair.analysis.views import base, is_function, is_in_place_name, subject
from gradrepair.model import Fault, FaultKind, Site, Stack
from gradrepair.source import Unit, Workspace

FLAG_NAME = re.compile(r"in_?place", re.IGNORECASE)
WRITE_KINDS = frozenset({FaultKind.OVERWRITTEN, FaultKind.INPLACE_MODULE, FaultKind.LEAF_WRITE, FaultKind.VIEW_WRITE})


@dataclass(frozen=True)
class Frame:
    """Where one frame of a stack stands, and what there shares memory with the fault's tensor."""

    unit: Unit
    statement: ast.stmt
    node: ast.AST  # the expression that was running; the statement, if that is all that is known
    aliases: tuple[str, ...] | None  # None: unknown

    @cached_property
    def flow(self) -> Flow:
        return flow_of(self.unit, self.statement)


@dataclass(frozen=True)
class Write(Frame):
    """`node` is an augmented assignment, an assignment to a subscript, or a call."""

    target: ast.expr | None  # the tensor written; None if it is made inside the call
    callers: tuple[Frame, ...]  # outermost first
    fault: Fault
    workspace: Workspace


def frames(workspace: Workspace, stack: Stack, aliases: tuple[tuple[str, ...], ...] = ()) -> list[Frame]:
    """The frames of a stack that lie in editable functions or scripts."""
    found = []
    for index, site in enumerate(stack):
        if site.package or not workspace.editable(site.path):
            continue
        unit = workspace.unit(site)
        statement = unit.statement_at(site)
        if statement and statement in flow_of(unit, statement).position:
            known = aliases[index] if index < len(aliases) else None
            found.append(Frame(unit, statement, unit.node_at(site) or statement, known))
    return found


def stack_or_site(stack: Stack, site: Site | None) -> Stack:
    return stack or ((site,) if site else ())


def find_writes(fault: Fault, workspace: Workspace) -> list[Write]:
    """The write, in the innermost frame that can be edited. Several if only its line is known and that has several."""
    if fault.kind not in WRITE_KINDS:
        return []
    stack = stack_or_site(fault.evidence.write_stack, fault.write)
    found = frames(workspace, stack, fault.evidence.write_aliases)
    if not found:
        return []
    *callers, frame = found
    node = frame.statement if _assigns_to(frame.statement, frame.node) else frame.node
    if isinstance(node, ast.Call) or (stack[-1].has_columns and _stored(node)):
        places = [(frame.statement, node)]
    else:
        places = list(_on_the_line(frame, fault.evidence.operation))
    return [
        Write(
            frame.unit, statement, node, frame.aliases, target_of(node, frame.aliases), tuple(callers), fault, workspace
        )
        for statement, node in places
    ]


def written_by(statement: ast.stmt) -> tuple[ast.AST, ast.expr] | None:
    """For a statement that is nothing but a write: the node that writes, and what it writes."""
    if stored := _stored(statement):
        return statement, stored
    if (
        isinstance(statement, ast.Expr)
        and is_explicit(statement.value)
        and (target := target_of(statement.value, None))
    ):
        return statement.value, target
    return None


def run_from(write: Write) -> list[Write]:
    """This write, and the statements directly after it that also write into the same variable."""
    block = block_of(write.unit, write.statement)
    run = [write]
    path = dotted(base(write.target)) if write.target else None
    for statement in block[block.index(write.statement) + 1 :]:
        found = written_by(statement)
        if not path or not found or dotted(base(found[1])) != path:
            break
        run.append(replace(write, statement=statement, node=found[0], target=found[1]))
    return run


def is_explicit(node: ast.AST) -> bool:
    """A call that shows that it writes: by its name, `out=` or `inplace=`."""
    if not isinstance(node, ast.Call):
        return False
    flagged = any(k.arg in ("out", "inplace") and not is_off(k.value) for k in node.keywords)
    return flagged or (is_in_place_name(callee(node)) and callee(node) != "requires_grad_")


def flag_of(call: ast.Call) -> ast.expr | None:
    """The argument that asks for writing in place, unless it plainly does not."""
    flags = [keyword.value for keyword in call.keywords if FLAG_NAME.search(keyword.arg or "")]
    position = FLAG_POSITIONS.get(callee(call))
    if position is not None and is_function(call) and not any(isinstance(each, ast.Starred) for each in call.args):
        flags += call.args[position : position + 1]
    return next((flag for flag in flags if not is_off(flag)), None)


def is_off(flag: ast.expr) -> bool:
    return isinstance(flag, ast.Constant) and not flag.value


def _stored(node: ast.AST) -> ast.expr | None:
    if isinstance(node, ast.AugAssign):
        return node.target
    if isinstance(node, ast.Assign):
        stores = (each for target in node.targets for each in ast.walk(target) if isinstance(each, ast.Subscript))
        return next((each for each in stores if isinstance(each.ctx, ast.Store)), None)
    return None


def _assigns_to(statement: ast.stmt, node: ast.AST) -> bool:
    return isinstance(statement, ast.Assign | ast.AugAssign) and isinstance(getattr(node, "ctx", None), ast.Store)


def target_of(node: ast.AST, aliases: tuple[str, ...] | None) -> ast.expr | None:
    if not isinstance(node, ast.Call):
        return _stored(node)
    out = next((k.value for k in node.keywords if k.arg == "out"), None)
    if out:
        return out
    if is_in_place_name(callee(node)):
        target = subject(node)
        while isinstance(target, ast.Call) and is_in_place_name(callee(target)):
            target = subject(target)
        return target
    arguments = [each for each in (*node.args, *(k.value for k in node.keywords)) if not isinstance(each, ast.Starred)]
    if aliases is not None and not is_explicit(node):
        arguments = [each for each in arguments if ast.unparse(base(each)) in aliases or ast.unparse(each) in aliases]
    return next((each for each in arguments if not isinstance(each, ast.Constant)), None)


def _on_the_line(frame: Frame, operation: str) -> Iterator[tuple[ast.stmt, ast.AST]]:
    statements = [s for s in block_of(frame.unit, frame.statement) if s.lineno == frame.statement.lineno]
    nodes = [(s, node) for s in statements for part in own_parts(s) for node in ast.walk(part)]
    visible = [(s, node) for s, node in nodes if _stored(node) or is_explicit(node)]
    named = [(s, node) for s, node in visible if operation and callee(node) == operation]
    yield from named or visible or [(s, node) for s, node in nodes if isinstance(node, ast.Call) and node.args][:3]
