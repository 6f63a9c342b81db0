"""Writes through an index: which dimensions they pick from, and with what."""

import ast
from dataclasses import dataclass

from gradrepair.source import Unit


@dataclass(frozen=True)
class Indexing:
    """`x[:, i, j]` picks with `(i, j)` from dimension 1 on; `x[..., a:b]` with `(a:b,)` from dimension -1."""

    tensor: ast.expr
    dim: int
    picks: tuple[ast.expr, ...]

    def spell(self, unit: Unit, pick: str) -> str:
        """The same subscript with another pick."""
        before = ["..."] if self.dim < 0 else [":"] * self.dim
        after = [":"] * (-self.dim - 1)
        return f"{unit.source(self.tensor)}[{', '.join([*before, pick, *after])}]"

    @property
    def dim_argument(self) -> str:
        return f", dim={self.dim}" if self.dim else ""


def indexing(node: ast.AST | None) -> Indexing | None:
    """None unless the node is a subscript that picks from adjacent dimensions."""
    if not isinstance(node, ast.Subscript):
        return None
    parts = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
    places = [place for place, part in enumerate(parts) if not _takes_all(part) and not _is(part, ...)]
    if not places or places[-1] - places[0] + 1 != len(places) or any(_is(part, None) for part in parts):
        return None
    from_end = any(_is(part, ...) for part in parts[: places[0]])
    dim = places[0] - len(parts) if from_end else places[0]
    picks = tuple(parts[place] for place in places)
    inner = indexing(node.value)
    if inner and dim == 0 and inner.dim == 0 and not any(isinstance(pick, ast.Slice) for pick in inner.picks):
        return Indexing(inner.tensor, 0, inner.picks + picks)  # `x[i][j]`
    return Indexing(node.value, dim, picks)


def assigned_through(statement: ast.AST) -> Indexing | None:
    """For `x[...] = y` and `x[...] += y`."""
    match statement:
        case ast.Assign(targets=[target]) | ast.AugAssign(target=target):
            return indexing(target)
    return None


def is_whole(node: ast.Subscript) -> bool:
    """`x[:]`, `x[...]`, `x[:, :]`."""
    parts = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
    return all(_takes_all(part) or _is(part, ...) for part in parts)


def is_number(node: ast.expr) -> bool:
    match node:
        case ast.Constant() | ast.Call(func=ast.Name(id="float" | "int")):
            return True
        case ast.Attribute(attr="inf" | "nan" | "pi") | ast.Attribute(value=ast.Call(), attr="min" | "max" | "eps"):
            return True
        case ast.UnaryOp(operand=operand):
            return is_number(operand)
        case ast.BinOp(left=left, right=right):
            return is_number(left) and is_number(right)
    return False


def _takes_all(part: ast.expr) -> bool:
    return isinstance(part, ast.Slice) and not (part.lower or part.upper or part.step)


def _is(part: ast.expr, value: object) -> bool:
    return isinstance(part, ast.Constant) and part.value is value
