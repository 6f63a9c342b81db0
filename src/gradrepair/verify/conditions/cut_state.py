"""Carried state may lose its history, but nothing of the present iteration, also in a branch that no run took."""

import ast
from collections.abc import Iterator

from gradrepair.analysis.access import container, dotted, occurrences, overlap, reads
from gradrepair.analysis.flow import flow_of
from gradrepair.analysis.training.frames import Frame, calls_in, last_word
from gradrepair.analysis.training.operations import Role
from gradrepair.analysis.training.program import Program
from gradrepair.analysis.training.sources import Cut
from gradrepair.analysis.training.witnessed import is_chosen
from gradrepair.model import Reading
from gradrepair.verify.conditions import Patch, Refusal
from gradrepair.verify.conditions._versions import Versions, quoted, versions_of


def refusals(patch: Patch) -> Iterator[Refusal]:
    if Reading.TRUNCATED not in patch.readings:
        return
    versions = versions_of(patch)
    program = versions.after
    for cut in (each for new in versions.new_cuts for each in _where_applied(versions, new)):
        statement = program.project.statement(cut.node)
        if _follows_the_backward(program, statement):
            continue
        if start := _trained_start(program, cut):
            reason = f"detaches {quoted(cut.operand)}, which {versions.quote(start)} may start from trained weights"
            yield versions.refusal(cut.node, reason)
        elif again := _second_turn(program, cut, statement):
            reason = f"detaches {quoted(cut.operand)} at each turn of {versions.quote(again)}"
            yield versions.refusal(cut.node, f"{reason}, which may run several times for one backward")
        elif _is_fresh(program, cut, statement) and (user := _unseen_user(program, statement)):
            reason = f"detaches {quoted(cut.operand)} before {versions.quote(user)}, which may build a loss on it"
            yield versions.refusal(cut.node, reason)


def _where_applied(versions: Versions, cut: Cut) -> list[Cut]:
    """A cut within a helper that the patch adds stands for each call of that helper."""
    program = versions.after
    statement, helper = program.project.statement(cut.node), program.project.scope(cut.node)
    if any(body.old and statement in body.new for body in versions.bodies):
        return [cut]
    calls = (call for call in program.calls.callers(helper) if program.project.scope(call) is not helper)
    return [Cut(call, call.args[0]) for call in calls if call.args]


def _follows_the_backward(program: Program, statement: ast.stmt) -> bool:
    """It comes after every backward of its function, or of the loop around it."""
    scope = program.project.scope(statement)
    loops = [outer for outer in program.project.ancestors(statement) if isinstance(outer, ast.For | ast.While)]
    lines = []
    for point in program.outline.of(Role.BACKWARD):
        assert point.operation
        for node, frame in zip(
            [point.operation.node, *(f.call for f in point.frame.chain)], point.frame.chain, strict=False
        ):
            if node and frame.scope is scope and (not loops or loops[-1] in program.project.ancestors(node)):
                lines.append(node.lineno)
    return bool(lines) and max(lines) < statement.lineno


def _trained_start(program: Program, cut: Cut) -> ast.stmt | None:
    """A statement that no run took, and that gives the state a value with a graph of its own."""
    calls, witnessed = program.calls, program.witnessed
    if not isinstance(cut.operand, ast.Name | ast.Attribute):
        return None
    frame = _frame(program, cut.node)
    found = program.tracer.sources(cut.operand, frame, lambda each: calls.statement_key(each) in witnessed.built)
    for statement, there in sorted(found.statements, key=lambda pair: pair[0].lineno):
        if witnessed.is_unseen(statement, calls) and not overlap([dotted(cut.operand) or ""], reads(statement)):
            behind = program.tracer.sources(statement, there, lambda each: calls.statement_key(each) in witnessed.built)
            if behind.leaves or behind.unnamed:
                return statement
    return None


def _second_turn(program: Program, cut: Cut, statement: ast.stmt) -> ast.stmt | None:
    """A statement of a loss that may take recurrent state through the cut twice, with no backward between."""
    scope, outline = program.project.scope(statement), program.outline
    flow, state = flow_of(program.project.unit(statement), statement), {dotted(cut.operand), *_stored(statement)}
    stores = [(each, path) for each in flow.statements for target in _targets(each) if (path := dotted(target))]
    is_recurrent = any(
        any(occurrences(each, path) for each in flow.statements) if "." in path else statement in flow.feeding(store)
        for store, path in stores
        if path in state
    )
    if not is_recurrent:
        return None
    in_losses, backwards = _in_losses(program), set(outline.of(Role.BACKWARD, Role.GRAD))
    turns = {
        point
        for point in outline.points
        if point.statement in in_losses and not point.operation
        if point.statement is statement or scope in program.effects.functions_run_by(calls_in(point.statement))
    }
    for turn in sorted(turns, key=lambda point: point.index):
        if turn in outline.leading_to(turn, backwards.__contains__):
            return turn.statement
    return None


def _in_losses(program: Program) -> set[ast.stmt]:
    losses = ((point.operation.subject, point.frame) for point in program.outline.of(Role.BACKWARD) if point.operation)
    return {statement for loss in losses for statement, _ in program.tracer.sources(*loss).statements}


def _targets(statement: ast.stmt) -> list[ast.expr]:
    return [each for target in getattr(statement, "targets", ()) for each in getattr(target, "elts", [target])]


def _is_fresh(program: Program, cut: Cut, statement: ast.stmt) -> bool:
    """The value was computed on the way to the cut, and is not the old state itself."""
    path = dotted(cut.operand)
    if path is None or path not in _stored(statement):
        return True
    flow = flow_of(program.project.unit(statement), statement)
    earlier = [each for each in flow.definitions(statement, path) if flow.position[each] < flow.position[statement]]
    return any(program.calls.statement_key(each) in program.witnessed.built for each in earlier)


def _unseen_user(program: Program, statement: ast.stmt) -> ast.stmt | None:
    """A statement that no run took, and through which a loss builds on what this one has just stored."""
    project, scope = program.project, program.project.scope(statement)
    in_losses = _in_losses(program)
    for path in _stored(statement):
        uses = flow_of(project.unit(statement), statement).uses(statement, path, graph=True)
        later = [each for each in uses if each.lineno > statement.lineno]
        later = [each for each in later if scope.name == "forward" or each in in_losses]
        mentions = project.mentions(path.rpartition(".")[2]) if "." in path else []
        readers = (node for node in mentions if isinstance(node, ast.Attribute) and project.scope(node) is not scope)
        elsewhere = [
            user
            for node in readers
            if (user := project.statement(node)) in in_losses and occurrences(user, dotted(node) or "")
        ]
        for user in (*later, *elsewhere):
            reading = (node for node in ast.walk(user) if last_word(node) == path.rpartition(".")[2])
            may_be_unseen = program.witnessed.is_unseen(user, program.calls) or any(
                is_chosen(node, program.calls) for node in reading
            )
            if may_be_unseen and not _only_stores(user, path):
                return user
    return None


def _stored(statement: ast.stmt) -> list[str]:
    """What the statement assigns to or adds to."""
    match statement:
        case ast.Assign():
            stores = _targets(statement)
        case ast.AugAssign(target=target) | ast.Expr(value=ast.Call(func=ast.Attribute(value=target))):
            stores = [target]
        case _:
            stores = []
    return [path for each in stores if (path := container(each))]


def _only_stores(statement: ast.stmt, path: str) -> bool:
    """It trims, fills or resets the state, or asks about it."""
    word = path.rpartition(".")[2]
    is_header = hasattr(statement, "body") and not isinstance(statement, ast.For)
    return is_header or any(each.rpartition(".")[2] == word for each in _stored(statement))


def _frame(program: Program, node: ast.AST) -> Frame:
    scope = program.project.scope(node)
    return next((point.frame for point in program.outline.points if point.frame.scope is scope), Frame(scope))
