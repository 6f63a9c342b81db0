"""Reads the source of installed functions, to find the arguments of which they only ask the shape, dtype or device."""

import ast
from collections.abc import Iterator, Sequence
from functools import lru_cache
from importlib.util import decode_source
from pathlib import Path

from gradrepair.analysis.access import parameters
from gradrepair.analysis.torch_names import DESCRIPTIONS

_DESCRIBING = DESCRIPTIONS - {"grad", "grad_fn"}  # these two lead to other tensors
_SEE_ALL_VARIABLES = frozenset({"_getframe", "currentframe", "eval", "exec", "locals", "vars"})

Parameter = int | str  # a position or a keyword


def only_describes(import_path: Sequence[str], function: str, parameter: Parameter) -> bool:
    """Whether the function, such as `package.masks.causal`, neither reads, writes nor returns this argument's values.

    The answer is no unless the function is defined, once, in the very module that it is imported from.
    """
    module, _, name = function.rpartition(".")
    file = _file_of(tuple(import_path), module) if module else None
    return file is not None and _module(file).only_describes(name, parameter)


def parameter_of(call: ast.Call, argument: ast.AST) -> Parameter | None:
    """Where the call passes the argument. None after `*items`, and for `**options`."""
    for place, given in enumerate(call.args):
        if isinstance(given, ast.Starred):
            break
        if given is argument:
            return place
    return next((keyword.arg for keyword in call.keywords if keyword.value is argument), None)


@lru_cache(maxsize=256)
def _file_of(import_path: tuple[str, ...], module: str) -> Path | None:
    parts = module.split(".")
    holding = (top for top in map(Path, import_path) if (top / parts[0]).is_dir() or (top / f"{parts[0]}.py").is_file())
    if (top := next(holding, None)) is None:
        return None
    stem = top.joinpath(*parts)
    return next((file for file in (stem / "__init__.py", stem.with_suffix(".py")) if file.is_file()), None)


class _Module:
    def __init__(self, file: Path) -> None:
        try:
            tree = ast.parse(decode_source(file.read_bytes()))
        except (OSError, SyntaxError, ValueError):  # it may be written for a newer Python
            tree = ast.Module([], [])
        self._parents = {child: node for node in ast.walk(tree) for child in ast.iter_child_nodes(node)}
        functions = [node for node in tree.body if isinstance(node, ast.FunctionDef) and not _is_dispatched(node)]
        bound = list(_bound_names(tree))
        self._functions = {function.name: function for function in functions if bound.count(function.name) == 1}

    def only_describes(self, name: str, parameter: Parameter, asked: frozenset[object] = frozenset()) -> bool:
        function = self._functions.get(name)
        if function is None:
            return False
        signature = function.args
        if isinstance(parameter, int):
            taking = [*signature.posonlyargs, *signature.args][parameter : parameter + 1]
        else:
            taking = [each for each in (*signature.args, *signature.kwonlyargs) if each.arg == parameter]
        return bool(taking) and self._is_only_described(function, taking[0].arg, asked)

    def _is_only_described(self, function: ast.FunctionDef, variable: str, asked: frozenset[object]) -> bool:
        if (function, variable) in asked:
            return True
        nodes = list(ast.walk(function))
        words = {getattr(node, "id", None) or getattr(node, "attr", None) for node in nodes}
        if words & _SEE_ALL_VARIABLES or any(isinstance(node, ast.Global | ast.Nonlocal) for node in nodes):
            return False
        uses = [node for node in nodes if isinstance(node, ast.Name) and node.id == variable]
        # With no use at all, the body may be a stub for compiled code.
        return bool(uses) and all(self._describes(use, function, asked | {(function, variable)}) for use in uses)

    def _describes(self, use: ast.expr, function: ast.FunctionDef, asked: frozenset[object]) -> bool:
        parent = self._parents[use]
        match self._parents[parent] if isinstance(parent, ast.keyword) else parent:
            case ast.Attribute(attr=name, ctx=ast.Load()):
                return name in _DESCRIBING
            case ast.Compare(ops=[ast.Is() | ast.IsNot()]):
                return True
            case ast.IfExp(test=test) as choice:
                return use is not test and self._describes(choice, function, asked)
            case ast.Assign(targets=[ast.Name(id=name) as target]):
                return use is target or self._is_only_described(function, name, asked)
            case ast.Call(func=ast.Name(id=name)) as call if (place := parameter_of(call, use)) is not None:
                return name not in parameters(function) and self.only_describes(name, place, asked)
        return False


_module = lru_cache(maxsize=32)(_Module)


def _is_dispatched(function: ast.FunctionDef) -> bool:
    return any("dispatch" in ast.unparse(decorator) for decorator in function.decorator_list)


def _bound_names(tree: ast.Module) -> Iterator[str]:
    for node in ast.walk(tree):
        match node:
            case ast.FunctionDef(name=name) | ast.ClassDef(name=name) | ast.Name(id=name, ctx=ast.Store()):
                yield name
            case ast.alias():
                yield node.asname or node.name
