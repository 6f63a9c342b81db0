"""Tells lists, dictionaries and settings from tensors. A container keeps what it is given, and a tensor copies it."""

import ast
from collections.abc import Callable, Iterable

from gradrepair.analysis.access import callee, dotted, reads, root
from gradrepair.analysis.callables import Callables, Instance, Layer
from gradrepair.analysis.project import Project
from gradrepair.analysis.torch_names import MAKE_A_NEW_TENSOR, WHOLE_VIEWS

_LITERALS = (ast.List, ast.Tuple, ast.Set, ast.Dict, ast.ListComp, ast.SetComp, ast.DictComp)
_GIVE_SETTINGS = frozenset({"bool", "float", "getattr", "hasattr", "int", "len", "math", "max", "min"})
_TENSOR_WORDS = frozenset({"bias", "data", "grad", "weight"})
_CONSTRUCTORS = frozenset({"OrderedDict", "defaultdict", "deque", "dict", "list", "set", "tuple"})


def is_collection(project: Project, node: ast.expr) -> bool:
    """Every assignment makes it a list, a tuple or a dictionary."""
    return _collects(project, node, all)


def may_be_collection(project: Project, node: ast.expr) -> bool:
    """Some assignment does."""
    return _collects(project, node, any)


def is_tuple(project: Project, node: ast.expr | None, depth: int = 2) -> bool:
    """It is spelled as a tuple, or as a sum that begins with one. Every value of a variable must be so."""
    match node:
        case ast.BinOp(left=left, op=ast.Add()):
            return is_tuple(project, left, depth)
        case ast.IfExp():
            return is_tuple(project, node.body, depth) and is_tuple(project, node.orelse, depth)
        case ast.Name() if depth:
            values = values_given(project, node)
            return bool(values) and all(is_tuple(project, value, depth - 1) for value in values)
    return isinstance(node, ast.Tuple)


def indexes_a_tensor(project: Project, node: ast.Subscript) -> bool:
    """The source shows that it picks part of a tensor, and no element of a collection."""
    if may_be_collection(project, node.value):
        return False
    values = values_given(project, node.value)
    is_tensor = bool(values) and all(map(makes_a_tensor, values))
    return is_tensor or isinstance(node.slice, ast.Slice | ast.Tuple | ast.Compare)


def is_a_setting(callables: Callables, node: ast.expr) -> bool:
    """It reads only attributes of `self` that a constructor sets to a number, a configuration or a module."""
    paths = [path.split(".") for path in reads(node)]
    self_name = callables.project.scope(node).self_name
    of_self = all(len(path) > 1 and path[0] == self_name and _TENSOR_WORDS.isdisjoint(path) for path in paths)
    is_computed = any(isinstance(each, ast.Call | ast.Subscript) for each in ast.walk(node))
    return of_self and not is_computed and all(_holds_a_setting(callables, path[1]) for path in paths)


def _holds_a_setting(callables: Callables, attribute: str) -> bool:
    project = callables.project
    for node in project.mentions(attribute):
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
            value = getattr(project.statement(node), "value", node)
            things = callables.meaning(value)
            is_module = bool(things) and all(isinstance(thing, Layer | Instance) for thing in things)
            calls = (root(dotted(each.func) or "") for each in ast.walk(value) if isinstance(each, ast.Call))
            is_plain = not isinstance(value, _LITERALS) and _GIVE_SETTINGS.issuperset(calls)
            if project.scope(node).name != "__init__" or not (is_plain or is_module):
                return False
    return not project.files_with(rf"register_\w+\(\s*.{attribute}.")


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


def makes_a_tensor(node: ast.expr) -> bool:
    name = callee(node)
    is_operation = name in MAKE_A_NEW_TENSOR or name in WHOLE_VIEWS or name.endswith("_like") or name.startswith("new_")
    return (is_operation and name not in ("sample", "tolist")) or isinstance(node, ast.BinOp)
