"""What the source shows about an index and the value written through it."""

import ast

from gradrepair.analysis.access import callee, dotted, same
from gradrepair.analysis.indexing import is_number
from gradrepair.analysis.values import counters, default_of, sole_value
from gradrepair.analysis.writes import Write
from gradrepair_transforms._helpers.code import new_value

_MASK_MAKERS = frozenset(
    {"all", "any", "bool", "eq", "ge", "gt", "isfinite", "isinf", "isnan", "le", "logical_not", "lt", "ne"}
)
_INDEX_MAKERS = frozenset({"arange", "argmax", "argmin", "argsort", "long", "nonzero", "randint", "randperm"})


def may_be_tensor(write: Write, pick: ast.expr) -> bool:
    value = sole_value(write, pick)
    if isinstance(value, ast.Slice | ast.List | ast.Tuple | ast.Starred) or is_number(value):
        return False
    plain = not any(isinstance(node, ast.Call | ast.Compare | ast.Subscript) for node in ast.walk(pick))
    counted = plain and not counters(write).isdisjoint(map(dotted, ast.walk(pick)))
    return not counted and callee(value) not in ("len", "range", "slice")


def is_mask(write: Write, pick: ast.expr) -> bool | None:
    """None if the source does not tell."""
    match value := sole_value(write, pick):
        case ast.Compare() | ast.UnaryOp(op=ast.Invert()) | ast.BinOp(op=ast.BitAnd() | ast.BitOr() | ast.BitXor()):
            return True
    return True if callee(value) in _MASK_MAKERS else False if callee(value) in _INDEX_MAKERS else None


def is_scalar(write: Write, value: ast.expr) -> bool:
    default = default_of(write, value)
    return is_number(sole_value(write, value)) or (default is not None and is_number(default))


def unmasked(write: Write, statement: ast.Assign | ast.AugAssign) -> str | None:
    """The written value for all elements, not just the chosen: `2 * y` for `x[mask] = 2 * y[mask]`.

    Only for sums and products, since the elements left out could make anything else, and its gradient, NaN.
    """
    assert isinstance(write.target, ast.Subscript)
    mask = write.target.slice

    def whole(node: ast.expr) -> ast.expr | None:
        match node:
            case ast.Subscript(value=tensor, slice=index) if same(index, mask):
                return tensor
            case ast.BinOp(left=left, op=op, right=right):
                safe = isinstance(op, ast.Add | ast.Sub | ast.Mult) or (isinstance(op, ast.Div) and is_number(right))
                one, other = whole(left), whole(right)
                return ast.BinOp(one, op, other) if safe and one and other else None
            case ast.UnaryOp(op=op, operand=operand):
                return (inner := whole(operand)) and ast.UnaryOp(op, inner)
        return node if is_scalar(write, node) else None

    found = whole(ast.parse(f"({new_value(write.unit, statement)})", mode="eval").body)
    return ast.unparse(found) if found else None
