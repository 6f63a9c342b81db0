"""What a patch changes, as statements that it removes and adds, and forms in which equal code compares equal."""

import ast
import copy
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from functools import lru_cache

from gradrepair.analysis.access import Function, callee, dotted, integer, own_parts
from gradrepair.analysis.flow import blocks_of
from gradrepair.analysis.project import Project
from gradrepair.analysis.views import is_function, is_in_place_name, subject
from gradrepair.analysis.writes import FLAG_NAME, flag_of, written_by


@dataclass(frozen=True)
class Hunk:
    """Adjacent statements that give way to others. A compound statement stands for its header."""

    removed: tuple[ast.stmt, ...]
    added: tuple[ast.stmt, ...]
    near: ast.stmt | None  # the old statement at this place; None in a new file


def hunks(before: Project, after: Project, paths: Sequence[str]) -> list[Hunk]:
    found = []
    for path in paths:
        old, new = (list(_statements(project.file(path).top.body)) for project in (before, after))
        matcher = SequenceMatcher(None, list(map(header_text, old)), list(map(header_text, new)), autojunk=False)
        for tag, old_start, old_end, new_start, new_end in matcher.get_opcodes():
            if tag != "equal":
                near = old[min(old_start, len(old) - 1)] if old else None
                found.append(Hunk(tuple(old[old_start:old_end]), tuple(new[new_start:new_end]), near))
    return found


def _statements(block: Sequence[ast.stmt]) -> Iterator[ast.stmt]:
    for statement in block:
        yield statement
        for inner in blocks_of(statement):
            yield from _statements(inner)


def header_parts(statement: ast.stmt) -> list[ast.AST]:
    """All of a simple statement; of a compound one or a definition, what is not in its blocks."""
    if isinstance(statement, Function):
        return [*statement.decorator_list, statement.args]
    return own_parts(statement)


@lru_cache(maxsize=16384)
def header_text(statement: ast.stmt) -> str:
    parts = ", ".join(map(ast.unparse, header_parts(statement)))
    return f"{type(statement).__name__} {getattr(statement, 'name', '')} {parts}"


def nodes_of(statements: Sequence[ast.stmt]) -> list[ast.AST]:
    return [node for statement in statements for part in header_parts(statement) for node in ast.walk(part)]


def copied(node: ast.AST) -> ast.expr | None:
    """`x` for `x.clone()`, `torch.clone(x)`, `x * 1` and the other ways to spell a copy."""
    match node:
        case ast.Call(func=ast.Attribute(value=tensor, attr="clone" | "copy"), args=[]):
            return tensor
        case ast.Call(args=[tensor]) if callee(node) in ("clone", "copy", "deepcopy") and is_function(node):
            return tensor
        case ast.Call(func=function, args=[tensor]) if dotted(function) in (
            "copy.deepcopy",
            "np.array",
            "torch.tensor",
        ):
            return tensor if dotted(tensor) else None
        case ast.BinOp(left=left, op=operator, right=right):
            neutral = {ast.Add: 0, ast.Sub: 0, ast.Mult: 1, ast.Div: 1}.get(type(operator))
            if neutral is not None and _number(right) == neutral:
                return left
            if isinstance(operator, ast.Add | ast.Mult) and _number(left) == neutral:
                return right
    return None


def _number(node: ast.expr) -> float | None:
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, float) else integer(node)


class _WithoutCopies(ast.NodeTransformer):
    def generic_visit(self, node: ast.AST) -> ast.AST:
        node = super().generic_visit(node)
        return copied(node) or node


class _OutOfPlace(_WithoutCopies):
    def visit_Expr(self, node: ast.Expr) -> ast.AST:
        found = written_by(node)
        target = copy.deepcopy(found[1]) if found else None
        value = self.visit(node.value)
        return ast.Assign([self.visit(target)], value, lineno=0) if target else ast.Expr(value)

    def visit_AugAssign(self, node: ast.AugAssign) -> ast.AST:
        value = ast.BinOp(copy.deepcopy(node.target), node.op, node.value)
        return self.generic_visit(ast.Assign([node.target], value, lineno=0))

    def visit_Call(self, node: ast.Call) -> ast.AST:
        flag = flag_of(node)
        node.args = [each for each in node.args if each is not flag]
        node.keywords = [k for k in node.keywords if k.arg != "out" and not FLAG_NAME.search(k.arg or "")]
        if isinstance(node.func, ast.Attribute) and is_in_place_name(node.func.attr) and subject(node):
            node.func.attr = node.func.attr.removesuffix("_")
        return self.generic_visit(node)


def without_copies(node: ast.AST) -> str:
    """The code, as if it made no copies."""
    return ast.unparse(_WithoutCopies().visit(copy.deepcopy(node)))


def out_of_place_form(node: ast.AST) -> str:
    """The code without copies or writes: `x = x + y` for `x += y`, and `x = x.relu()` for `x.relu_()`."""
    return ast.unparse(_OutOfPlace().visit(copy.deepcopy(node)))
