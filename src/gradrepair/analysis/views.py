"""Which expressions may share memory with the tensor that they are made from."""

import ast
from collections.abc import Iterator

from gradrepair.analysis.access import callee, dotted, root
from gradrepair.analysis.torch_names import PARTIAL_VIEWS, SPLITS, VIEW_ATTRIBUTES, WHOLE_VIEWS, WRAPPERS

_ACTIVATIONS = frozenset(
    {
        "celu",
        "dropout",
        "elu",
        "hardtanh",
        "leaky_relu",
        "relu",
        "rrelu",
        "selu",
        "sigmoid",
        "silu",
        "tanh",
        "threshold",
    }
)
_LIBRARY_NAMES = frozenset({"F", "functional", "init", "nn", "np", "numpy", "th", "torch"})


def is_in_place_name(name: str) -> bool:
    return name.endswith("_") and not name.endswith("__")


def subject(call: ast.Call) -> ast.expr | None:
    """The tensor that a call works on: `x` in both `x.relu_()` and `torch.relu_(x)`."""
    if isinstance(call.func, ast.Attribute) and not is_function(call):
        return call.func.value
    first = call.args[0] if call.args else next((k.value for k in call.keywords if k.arg in ("input", "tensor")), None)
    return None if isinstance(first, ast.Starred) else first


def is_function(call: ast.Call) -> bool:
    """Not a method of a tensor."""
    if not isinstance(call.func, ast.Attribute):
        return True
    owner, name = root(dotted(call.func.value) or ""), call.func.attr
    if owner not in ("", "self") and name.removesuffix("_") in _ACTIVATIONS and call.args:
        return True  # as methods they take no arguments, or do not exist
    return owner in _LIBRARY_NAMES and not (owner == "F" and is_in_place_name(name))  # `F` may be a tensor


def viewed(node: ast.expr) -> ast.expr | None:
    """The expression that this one is, or may be, a view of."""
    match node:
        case ast.Subscript(value=value):
            return value
        case ast.Attribute(value=value, attr=name) if name in VIEW_ATTRIBUTES and dotted(value) != "self":
            return value
        case ast.Call() if callee(node) in WRAPPERS:
            return node.args[0] if node.args else None
        case ast.Call() if callee(node) in PARTIAL_VIEWS | WHOLE_VIEWS or is_in_place_name(callee(node)):
            return subject(node)
    return None


def chain(node: ast.expr) -> Iterator[ast.expr]:
    """`x[0].t()`, then `x[0]`, then `x`."""
    link: ast.expr | None = node
    while link:
        yield link
        link = viewed(link)


def base(node: ast.expr) -> ast.expr:
    return list(chain(node))[-1]


def is_part(node: ast.expr) -> bool:
    """It selects some of a tensor, so that two such views need not overlap."""
    return any(isinstance(link, ast.Subscript) or callee(link) in PARTIAL_VIEWS for link in chain(node))


def place_to_copy(node: ast.expr) -> ast.expr:
    """The link of a chain of views where a copy is smallest, and is surely of a tensor."""
    for link in chain(node):
        if isinstance(link, ast.Subscript) or callee(link) in (PARTIAL_VIEWS - SPLITS) | WRAPPERS | {"detach"}:
            return link
    return base(node)
