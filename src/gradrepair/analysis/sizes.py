"""Sizes of tensors and lengths of loops, in a form in which equal ones compare equal."""

import ast
from collections import Counter

from gradrepair.analysis.access import callee, dotted, integer
from gradrepair.analysis.values import assignments, sole_value
from gradrepair.analysis.views import is_function, subject
from gradrepair.analysis.writes import Frame

Size = Counter[str]
"""A sum: how often each term occurs in it. The term "" is 1."""

_SIZED = frozenset({"FloatTensor", "Tensor", "empty", "new_empty", "new_ones", "new_zeros", "ones", "zeros"})
_FILLED = frozenset({"full", "new_full"})
_LIKE = frozenset({"empty_like", "full_like", "ones_like", "zeros_like"})
_KEEPS_SIZE = frozenset(
    {"Variable", "clone", "cpu", "cuda", "double", "fill_", "float", "requires_grad_", "to", "type", "type_as", "zero_"}
)


def allocation(node: ast.expr | None) -> ast.Call | None:
    """The call that makes a blank tensor, under any `.to(device)` and the like."""
    while isinstance(node, ast.Call) and callee(node) in _KEEPS_SIZE:
        node = subject(node)
    return node if isinstance(node, ast.Call) and callee(node) in _SIZED | _FILLED | _LIKE else None


def allocated_size(frame: Frame, call: ast.Call, dim: int) -> Size | None:
    given = call.args or [keyword.value for keyword in call.keywords if keyword.arg == "size"]
    if not given or any(isinstance(each, ast.Starred) for each in given):
        return None
    if callee(call) in _LIKE:
        return size_of(given[0], dim)
    first = sole_value(frame, given[0])
    if whole := _shape_owner(first):
        return size_of(whole, dim)
    sizes = first.elts if isinstance(first, ast.Tuple | ast.List) else given
    return size(frame, sizes[dim]) if -len(sizes) <= dim < len(sizes) else None


def size_of(tensor: ast.expr, dim: int) -> Size:
    return Counter({f"{ast.unparse(tensor)}#{dim}": 1})


def size(frame: Frame, node: ast.expr, depth: int = 5) -> Size:
    if (number := integer(node)) is not None:
        return Counter({"": number})
    match node:
        case ast.BinOp(op=ast.Add() | ast.Sub()):
            total = size(frame, node.left, depth)
            (total.update if isinstance(node.op, ast.Add) else total.subtract)(size(frame, node.right, depth))
            return total
        case ast.Call(func=ast.Name(id="len"), args=[tensor]):
            return size_of(tensor, 0)
        case ast.Call(func=ast.Attribute(value=tensor, attr="size"), args=[dim]) if not is_function(node):
            if (place := integer(dim)) is not None:
                return size_of(tensor, place)
        case ast.Subscript(value=shape, slice=dim):
            if (whole := _shape_owner(shape)) and (place := integer(dim)) is not None:
                return size_of(whole, place)
        case ast.Name(id=name) if depth:
            if (value := sole_value(frame, node)) is not node:
                return size(frame, value, depth - 1)
            match assignments(frame, name):
                case [ast.Assign(targets=[ast.Tuple(elts=names)], value=shape)] if whole := _shape_owner(shape):
                    if not any(isinstance(each, ast.Starred) for each in names):
                        return size_of(whole, list(map(dotted, names)).index(name))
    return Counter({ast.unparse(node): 1})


def counter_range(frame: Frame, loop: ast.For) -> tuple[str, Size, Size] | None:
    """A loop's counter, with its first value and the one after its last."""
    match loop.target, loop.iter:
        case ast.Name(id=name), ast.Call(func=ast.Name(id="range"), args=[stop]):
            return name, Counter(), size(frame, stop)
        case ast.Name(id=name), ast.Call(func=ast.Name(id="range"), args=[start, stop]):
            return name, size(frame, start), size(frame, stop)
        case ast.Tuple(elts=[ast.Name(id=name), _]), ast.Call(func=ast.Name(id="enumerate"), args=[items], keywords=[]):
            zipped = isinstance(items, ast.Call) and callee(items) == "zip" and items.args
            return name, Counter(), size_of(zipped[0] if zipped else items, 0)
    return None


def _shape_owner(node: ast.expr) -> ast.expr | None:
    match node:
        case ast.Attribute(value=tensor, attr="shape"):
            return tensor
        case ast.Call(func=ast.Attribute(value=tensor, attr="size"), args=[]):
            return tensor
    return None
