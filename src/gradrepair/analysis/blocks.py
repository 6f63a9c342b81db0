"""Statements as wholes: where two stacks part, what lies between, what may move, and the text that repeats them."""

import ast
import textwrap
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from gradrepair.analysis.access import Function, Loop, callee, reads, root
from gradrepair.analysis.flow import Flow, blocks_of, flow_of, nested
from gradrepair.model import Site, Stack
from gradrepair.source import Unit, Workspace

_MAKE_DATA = ("arange", "cuda", "empty", "eye", "full", "next", "ones", "rand", "tensor", "zeros")


@dataclass(frozen=True)
class Place:
    unit: Unit
    statement: ast.stmt

    @property
    def flow(self) -> Flow:
        return flow_of(self.unit, self.statement)


Trail = tuple[Place, ...]
"""A stack as statements, outermost first. A comprehension's or lambda's frame is merged into its statement's."""


def place_of(workspace: Workspace, site: Site) -> Place | None:
    if not workspace.editable(site.path):
        return None
    unit = workspace.unit(site)
    statement = unit.statement_at(site)
    return Place(unit, statement) if statement else None


def trail_of(workspace: Workspace, stack: Stack, backward: Trail = ()) -> Trail:
    places: list[Place] = []
    for site in stack:
        place = place_of(workspace, site)
        if place and not site.has_columns:
            place = _first_to_build(place, backward)
        if place and place not in places[-1:]:
            places.append(place)
    return tuple(places)


def _first_to_build(place: Place, backward: Trail) -> Place:
    """Forward passes are known only by line. Of those that share one, take the first that the backward goes through."""
    if any(blocks_of(place.statement)):
        return place
    on_line = [each for each in block_of(place.unit, place.statement) if each.lineno == place.statement.lineno]
    builders = list(filter(_may_build, on_line))
    if len(builders) > 1 and (user := statement_in(backward, place.flow)):
        builders = [each for each in builders if each in place.flow.feeding(user)] or builders
    return Place(place.unit, builders[0]) if builders else place


def _may_build(statement: ast.stmt) -> bool:
    name = callee(getattr(statement, "value", statement))
    keeps_result = not isinstance(statement, ast.Expr) or name == "append"
    return keeps_result and bool(reads(statement, graph=True)) and name != "to" and not name.startswith(_MAKE_DATA)


def statement_in(trail: Trail, flow: Flow) -> ast.stmt | None:
    """The statement of that function which the stack passes through."""
    return next((place.statement for place in trail if place.statement in flow.position), None)


def statements_in(trails: Iterable[Trail], flow: Flow) -> list[ast.stmt]:
    return [statement for trail in trails if (statement := statement_in(trail, flow))]


def common_function(*trails: Trail) -> Flow | None:
    """The innermost function that all the stacks reach through the same calls."""
    shared = None
    for places in zip(*trails, strict=False):
        flow = places[0].flow
        if any(place.statement not in flow.position for place in places):
            break
        shared = flow
        if len(set(places)) > 1:
            break
    return shared


def enclosing(unit: Unit, statement: ast.stmt) -> Iterator[ast.stmt]:
    """The statement, then the compound statements around it, up to its function."""
    yield statement
    for each in unit.ancestors(statement):
        if isinstance(each, Function | ast.ClassDef):
            return
        if isinstance(each, ast.stmt):
            yield each


def contains(unit: Unit, outer: ast.stmt, inner: ast.stmt) -> bool:
    return outer in enclosing(unit, inner)


def loops_around(unit: Unit, statement: ast.stmt) -> list[Loop]:
    """Innermost first."""
    return [each for each in enclosing(unit, statement) if isinstance(each, Loop) and each is not statement]


def block_of(unit: Unit, statement: ast.stmt) -> list[ast.stmt]:
    parent = unit.parent(statement)
    assert parent is not None
    return next(block for block in blocks_of(parent) if statement in block)


def siblings(unit: Unit, *statements: ast.stmt) -> tuple[list[ast.stmt], list[int]] | None:
    """The innermost block that holds all the statements, and the index under which each lies in it."""
    for outer in enclosing(unit, statements[0]):
        block = block_of(unit, outer)
        found = [next((each for each in enclosing(unit, one) if each in block), None) for one in statements]
        if all(found):
            return block, [block.index(each) for each in found if each]
    return None


def may_leave(statement: ast.stmt) -> bool:
    """Control may not reach the next statement, so nothing can move across this one."""
    inner_loops = [each for each in nested(statement) if isinstance(each, Loop)]
    caught = {each for loop in inner_loops for each in nested(loop)}
    return any(
        isinstance(each, ast.Return) or (isinstance(each, ast.Break | ast.Continue) and each not in caught)
        for each in nested(statement)
    )


def unused_name(unit: Unit, wanted: str, taken: Collection[str] = ()) -> str:
    used = {node.id for node in ast.walk(unit.tree) if isinstance(node, ast.Name)}
    used |= {node.arg for node in ast.walk(unit.tree) if isinstance(node, ast.arg)} | {root(each) for each in taken}
    name, number = wanted, 1
    while name in used:
        number += 1
        name = f"{wanted}_{number}"
    return name


def text_of(unit: Unit, node: ast.stmt | ast.expr, replaced: Mapping[ast.expr, str] | None = None) -> str:
    """A node's source, unindented, with new text for some of the expressions in it."""
    lines = [line.rstrip("\r\n").encode() for line in unit.lines[node.lineno - 1 : node.end_lineno]]
    margin = lines[0][: len(lines[0]) - len(lines[0].lstrip())].decode()

    def offset(line: int | None, column: int | None) -> int:
        return sum(len(each) + 1 for each in lines[: (line or node.lineno) - node.lineno]) + (column or 0)

    text = b"\n".join(lines)[: offset(node.end_lineno, node.end_col_offset)]
    changes = [
        (each, code) for each in ast.walk(node) if isinstance(each, ast.expr) and (code := (replaced or {}).get(each))
    ]
    for each, code in sorted(changes, key=lambda pair: (pair[0].lineno, pair[0].col_offset), reverse=True):
        start, end = offset(each.lineno, each.col_offset), offset(each.end_lineno, each.end_col_offset)
        text = text[:start] + code.encode() + text[end:]
    first, *rest = text[node.col_offset :].decode().split("\n")
    return "\n".join([first, *(line.removeprefix(margin) for line in rest)])


def source_to_repeat(
    unit: Unit, statement: ast.stmt, chosen: Collection[ast.stmt], replaced: Mapping[ast.expr, str] | None = None
) -> str:
    """Code that runs the chosen statements within this one again, under the same `with`, `if` and `for` headers."""
    if not any(each in chosen for each in nested(statement)):
        return ""
    if not any(blocks_of(statement)):
        return text_of(unit, statement, replaced)

    def body(block: Sequence[ast.stmt]) -> str:
        return "\n".join(filter(None, (source_to_repeat(unit, each, chosen, replaced) for each in block)))

    def clause(header: str, code: str) -> str:
        return f"{header}:\n{textwrap.indent(code or 'pass', '    ')}"

    if not isinstance(statement, ast.If | ast.For | ast.While | ast.With):
        return body(next(blocks_of(statement)))
    code = clause(_header(unit, statement), body(statement.body))
    others = getattr(statement, "orelse", [])
    if otherwise := body(others):
        chained = isinstance(statement, ast.If) and len(others) == 1 and isinstance(others[0], ast.If)
        code += "\n" + (f"el{otherwise}" if chained else clause("else", otherwise))
    return code


def _header(unit: Unit, statement: ast.If | ast.For | ast.While | ast.With) -> str:
    def spelled(node: ast.expr) -> str:
        return unit.source(node) if node.lineno == node.end_lineno else ast.unparse(node)

    if isinstance(statement, ast.For):
        return f"for {spelled(statement.target)} in {spelled(statement.iter)}"
    if isinstance(statement, ast.With):
        items = [[item.context_expr, item.optional_vars] for item in statement.items]
        return "with " + ", ".join(" as ".join(spelled(each) for each in item if each) for item in items)
    return f"{'if' if isinstance(statement, ast.If) else 'while'} {spelled(statement.test)}"
