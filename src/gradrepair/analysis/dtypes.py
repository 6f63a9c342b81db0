"""Where the source asks for a floating-point dtype other than float32."""

import ast
import re
from collections.abc import Iterator

from gradrepair.analysis.access import callee, dotted, root
from gradrepair.analysis.containers import values_given
from gradrepair.analysis.project import Project
from gradrepair.analysis.writes import is_off

_OTHER = r"bfloat16|float16|float64|float8\w*|half|c?double|cfloat|complex(?:64|128)|(?:Half|Double|BFloat16)Tensor"
_OPTION = r"fp16|bf16|(?:16|64|bf16)-(?:mixed|true)"
_IS_OTHER, _IS_OPTION = re.compile(_OTHER).fullmatch, re.compile(f"{_OTHER}|{_OPTION}").fullmatch
_MAY_MENTION = rf"{_OTHER}|{_OPTION}|autocast|precision|getattr\(torch\b|numpy|\bnp\."
_FROM_NUMPY = frozenset({"as_tensor", "from_numpy", "tensor"})


def other_dtypes(project: Project) -> Iterator[ast.AST]:
    """Casts, `dtype=` arguments, autocast, and the options that turn mixed precision on. Comparisons do not count."""
    for file in project.files_with(_MAY_MENTION):
        for node in file.places:
            if _asks_for_other(project, node) and not _is_only_compared(project, node):
                yield node


def is_autocast(node: ast.AST) -> bool:
    return callee(node).endswith("autocast")


def _asks_for_other(project: Project, node: ast.AST) -> bool:
    match node:
        case ast.Call(keywords=keywords) if is_autocast(node):
            return not any(keyword.arg == "enabled" and is_off(keyword.value) for keyword in keywords)
        case ast.Call(func=ast.Name(id="getattr"), args=[ast.Name(id="torch"), name, *_]):
            return not isinstance(name, ast.Constant)
        case ast.Call(args=[array], keywords=[]) if callee(node) in _FROM_NUMPY:
            is_converted = getattr(project.parent(node), "attr", "") in (
                "bool",
                "float",
                "long",
                "to",
                "type",
                "type_as",
            )
            return not is_converted and any(map(_makes_float64, [array, *values_given(project, array)]))
        case ast.Attribute(value=owner, attr=name) if _IS_OTHER(name):
            is_cast = isinstance(parent := project.parent(node), ast.Call) and parent.func is node
            return is_cast or root(dotted(owner) or "") in ("torch", "np", "numpy")
        case ast.keyword(arg="precision" | "mixed_precision", value=value):
            return not (isinstance(value, ast.Constant) and value.value in (32, "32", "32-true", "no", None))
        case ast.keyword(arg=str(name), value=value) if _IS_OPTION(name):
            return not is_off(value)
        case ast.Constant(value=str(text)):
            return bool(_IS_OPTION(text)) and text not in ("half", "double")
    return False


def _makes_float64(node: ast.expr) -> bool:
    """NumPy does, unless it is told otherwise."""
    of_numpy = any(isinstance(each, ast.Name) and each.id in ("np", "numpy") for each in ast.walk(node))
    return of_numpy and not re.search(r"dtype|astype|float32|randint|arange", ast.unparse(node))


def _is_only_compared(project: Project, node: ast.AST) -> bool:
    """Or it is within an `autocast`, which counts by itself, or in an annotation."""
    inner = node
    for outer in project.ancestors(node):
        if isinstance(outer, ast.Compare | ast.arg) or is_autocast(outer) or callee(outer) in ("finfo", "isinstance"):
            return True
        if isinstance(outer, ast.stmt):
            return inner is getattr(outer, "annotation", None) or inner is getattr(outer, "returns", None)
        inner = outer
    return False
