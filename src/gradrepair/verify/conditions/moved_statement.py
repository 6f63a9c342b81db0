"""No step, zeroing or backward changes places with a branch that depends on it, unless a run took that branch."""

import ast
from collections import Counter
from collections.abc import Hashable, Iterator

from gradrepair.analysis.access import loads, own_parts
from gradrepair.analysis.training.frames import Frame, calls_in, text_key
from gradrepair.analysis.training.operations import Role
from gradrepair.analysis.training.outline import Point
from gradrepair.analysis.training.program import Program
from gradrepair.analysis.training.readers import GIVERS
from gradrepair.verify.conditions import Patch, Refusal
from gradrepair.verify.conditions._versions import Versions, quoted, statements_of, versions_of

_LEAVING = ast.Break | ast.Continue | ast.Return
_SWITCHES = ("requires_grad", ".train(", ".eval(", "toggle_optimizer")


def refusals(patch: Patch) -> Iterator[Refusal]:
    versions = versions_of(patch)
    if not versions.bodies or not versions.mends_order:
        return
    before = versions.before
    operations = [(was, now[0]) for role in Role for was, now in versions.counterparts(role) if was and len(now) == 1]
    unseen = list(_unseen(versions))
    for was, now in operations:
        assert was.operation
        for other_was, other_now in (*unseen, *(pair for pair in operations if _is_unseen(before, pair[0]))):
            swapped = (was.index < other_was.index) != (now.index < other_now.index)
            if swapped and was.statement is not other_was.statement and _depends(before, was, other_was):
                assert other_was.statement
                reason = f"moves {quoted(was.operation.node)} past {versions.quote(other_was.statement)}"
                yield versions.refusal(was.operation.node, f"{reason}, which no run is known to have reached")


def _unseen(versions: Versions) -> Iterator[tuple[Point, Point]]:
    """The statements in branches that no run took, in both versions."""

    def keyed(program: Program) -> dict[Hashable, Point]:
        found: dict[Hashable, Point] = {}
        counts = Counter[Hashable]()
        for point in program.outline.points:
            if point.statement and not point.operation and not hasattr(point.statement, "body"):
                key = (text_key(point.statement), *(ast.unparse(each.call) for each in point.frame.chain if each.call))
                counts[key] += 1
                found[key, counts[key]] = point
        return found

    old, new = keyed(versions.before), keyed(versions.after)
    yield from ((point, new[key]) for key, point in old.items() if key in new and _may_do_more(versions.before, point))


def _may_do_more(program: Program, point: Point) -> bool:
    """No run took the statement, or one side of a choice within it."""
    assert point.statement
    chooses = any(isinstance(node, ast.IfExp) for node in ast.walk(point.statement))
    return chooses or _is_unseen(program, point)


def _is_unseen(program: Program, point: Point) -> bool:
    return any(program.witnessed.is_unseen(each, program.calls) for each in program.statements_at(point))


def _depends(program: Program, point: Point, other: Point) -> bool:
    """Whether it matters which of the two comes first."""
    assert point.operation
    assert other.statement
    role = point.operation.role
    if isinstance(other.statement, _LEAVING):
        return role is not Role.ZERO and other.frame in point.frame.chain
    if other.operation:
        roles = {role, other.operation.role}
        if roles <= {Role.STEP, Role.READ}:  # `gradient_readers` answers for what is given and zeroed
            holdings = [program.readers.holding(*pair) for pair in ((point, other), (other, point))]
            return Role.STEP in roles and bool(holdings[0].leaves & holdings[1].leaves)
        giver, reader = (point, other) if role in GIVERS else (other, point)
        assert giver.operation
        assert reader.operation
        if giver.operation.role not in GIVERS or reader.operation.role is not Role.STEP:
            return False
        return giver in program.readers.givers[reader] and program.may_reach(giver, reader)
    if role is not Role.STEP or any(switch in ast.unparse(other.statement) for switch in _SWITCHES):
        return False
    stepped = program.readers.holding(point, other).leaves
    functions = program.effects.functions_run_by(calls_in(other.statement))
    inner = (
        (each, Frame(function)) for function in functions if not function.owner for each in statements_of(function)
    )
    return any(
        stepped & leaves for place in ((other.statement, other.frame), *inner) for leaves in _mentioned(program, *place)
    )


def _mentioned(program: Program, statement: ast.stmt, frame: Frame) -> Iterator[frozenset[int]]:
    """The leaves of each module, optimizer or tensor that the statement names."""
    for node in (node for part in own_parts(statement) for node in loads(part)):
        leaves = program.witnessed.leaves(program.naming.of(node, frame))
        while leaves is None and isinstance(node, ast.Attribute) and not program.calls.callables.is_self(node.value):
            node = node.value
            leaves = program.witnessed.leaves(program.naming.of(node, frame))
        yield leaves or frozenset()
