"""Tells lists, tuples and dictionaries from tensors. They are written alike, but a container keeps what it is given."""

import ast
from collections.abc import Callable, Iterable

from gradrepair.analysis.access import callee, dotted
from gradrepair.analysis.project import Project
from gradrepair.analysis.torch_names import MAKE_A_NEW_TENSOR, WHOLE_VIEWS

_LITERALS = (ast.List, ast.Tuple, ast.Set, ast.Dict, ast.ListComp, ast.SetComp, ast.DictComp)
_CONSTRUCTORS = frozenset({"OrderedDict", "defaultdict", "deque", "dict", "list", "set", "tuple"})


def is_collection(project: Project, node: ast.expr) -> bool:
    """Every assignment makes it a list, a tuple or a dictionary."""
    return _collects(project, node, all)


def may_be_collection(project: Project, node: ast.expr) -> bool:
    """Some assignment does."""
    return _collects(project, node, any)


def indexes_a_tensor(project: Project, node: ast.Subscript) -> bool:
    """The source shows that it picks part of a tensor, and no element of a collection."""
    if may_be_collection(project, node.value):
        return False
    values = values_given(project, node.value)
    is_tensor = bool(values) and all(map(_makes_a_tensor, values))
    return is_tensor or isinstance(node.slice, ast.Slice | ast.Tuple | ast.Compare)


def values_given(project: Project, node: ast.expr) -> list[ast.expr]:
    """What assignments anywhere give to a variable or an attribute, less constants and sums with its old value."""
    if isinstance(node, ast.Name):
        home = project.scope(node).home_of(node.id)
        stores = home.bindings[node.id] if home else []
    else:
        stores = project.mentions(node.attr) if isinstance(node, ast.Attribute) else []
    statements = ((store, project.parent(store)) for store in stores)
    values = (each.value for store, each in statements if isinstance(each, ast.Assign) and store in each.targets)
    return [
        value
        for value in values
        if not isinstance(value, ast.Constant)
        and not (isinstance(value, ast.BinOp) and dotted(value.left) == dotted(node))
    ]


def _collects(project: Project, node: ast.expr, combine: Callable[[Iterable[bool]], bool], depth: int = 2) -> bool:
    if isinstance(node, _LITERALS) or callee(node) in _CONSTRUCTORS:
        return True
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add | ast.Mult | ast.BitOr):
        return any(_collects(project, side, combine, depth) for side in (node.left, node.right))
    if isinstance(node, ast.IfExp):
        return any(_collects(project, option, combine, depth) for option in (node.body, node.orelse))
    values = values_given(project, node) if depth else []
    return bool(values) and combine(_collects(project, value, combine, depth - 1) for value in values)


def _makes_a_tensor(node: ast.expr) -> bool:
    name = callee(node)
    is_operation = name in MAKE_A_NEW_TENSOR or name in WHOLE_VIEWS or name.endswith("_like") or name.startswith("new_")
    return (is_operation and name not in ("sample", "tolist")) or isinstance(node, ast.BinOp)
