"""Where the source asks for a floating-point dtype other than float32."""

import ast
import re
from collections.abc import Iterator

from gradrepair.analysis.access import callee, dotted, parameters, root, same
from gradrepair.analysis.callables import Callables, Code, Instance, Layer, Series
from gradrepair.analysis.containers import makes_a_tensor, values_given
from gradrepair.analysis.project import Project
from gradrepair.analysis.torch_names import MAKE_A_NEW_TENSOR, WHOLE_VIEWS
from gradrepair.analysis.writes import is_off

_OTHER = r"bfloat16|float16|float64|float8\w*|half|c?double|cfloat|complex(?:64|128)|(?:Half|Double|BFloat16)Tensor"
_OPTION = r"fp16|bf16|(?:16|64|bf16)-(?:mixed|true)"
_IS_OTHER, _IS_OPTION = re.compile(_OTHER).fullmatch, re.compile(f"{_OTHER}|{_OPTION}").fullmatch
_MAY_MENTION = rf"{_OTHER}|{_OPTION}|autocast|precision|getattr\(torch\b|numpy|\bnp\."
_FROM_NUMPY = frozenset({"as_tensor", "from_numpy", "tensor"})


def other_dtypes(callables: Callables) -> Iterator[ast.AST]:
    """Casts, `dtype=` arguments, autocast, and the options that turn mixed precision on.

    A dtype that is only compared does not count, nor one that a tensor has just been tested to have, nor a cast whose
    result is only printed.
    """
    project = callables.project
    for file in project.files_with(_MAY_MENTION):
        for node in file.places:
            if _asks_for_other(project, node) and not _is_only_compared(project, node):
                if _is_there_already(project, node):
                    continue
                is_module = isinstance(parent := project.parent(node), ast.Call) and _converts_a_module(
                    callables, parent
                )
                if is_module or not _is_only_reported(callables, node):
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


def _is_there_already(project: Project, node: ast.AST) -> bool:
    """As under `if x.dtype == torch.float16:`, where something else brought it in. `args.dtype` is no such sign."""
    inner = node
    for outer in project.ancestors(node):
        if isinstance(outer, ast.If | ast.IfExp) and inner in (
            outer.body if isinstance(outer, ast.If) else [outer.body]
        ):
            is_conjunction = isinstance(outer.test, ast.BoolOp) and isinstance(outer.test.op, ast.And)
            for test in getattr(outer.test, "values", []) if is_conjunction else [outer.test]:
                match test:
                    case ast.Compare(tested, [ast.Eq() | ast.Is()], [dtype]):
                        if same(dtype, node) and _is_dtype_of_a_tensor(project, tested):
                            return True
        inner = outer
    return False


def _is_dtype_of_a_tensor(project: Project, node: ast.expr, depth: int = 2) -> bool:
    """It is `x.dtype`, or a variable or an attribute of `self` or `ctx` that is given nothing else."""
    scope = project.scope(node)
    stores: list[ast.AST] = []
    match node:
        case ast.Attribute(ast.Name() as tensor, "dtype"):
            return any(map(makes_a_tensor, values_given(project, tensor)))
        case ast.Name(id=name):
            stores = scope.bindings.get(name, [])
        case ast.Attribute(ast.Name(id=owner), name) if scope.owner and scope.node:
            if [owner] == parameters(scope.node)[:1]:
                stores = [each for each in project.mentions(name) if _may_set_an_attribute(project, each)]
    assignments = [project.parent(store) for store in stores] if depth else []
    return bool(assignments) and all(
        isinstance(each, ast.Assign) and _is_dtype_of_a_tensor(project, each.value, depth - 1) for each in assignments
    )


def _may_set_an_attribute(project: Project, node: ast.AST) -> bool:
    if isinstance(node, ast.Attribute):
        return isinstance(node.ctx, ast.Store)
    return isinstance(project.parent(project.statement(node)), ast.ClassDef)


def is_complex64(node: ast.AST) -> bool:
    return isinstance(node, ast.Attribute) and node.attr in ("cfloat", "complex64")


def _converts_a_module(callables: Callables, call: ast.Call) -> bool:
    """A module is converted in place, whatever becomes of the result."""
    things = callables.meaning(call.func.value) if isinstance(call.func, ast.Attribute) else ()
    return any(isinstance(thing, Instance | Layer | Series) for thing in things)


def _is_only_reported(callables: Callables, node: ast.AST, depth: int = 3) -> bool:
    """Its value goes through PyTorch's own operations alone, and ends as a Python number or as text."""
    project = callables.project
    for outer in project.ancestors(node):
        match outer:
            case (
                ast.Call(func=ast.Name(id="float" | "int" | "print") | ast.Attribute(attr="item" | "tolist"))
                | ast.JoinedStr()
            ):
                return True
            case ast.Call() if callee(outer) not in MAKE_A_NEW_TENSOR | WHOLE_VIEWS or _is_ours(callables, outer):
                return False
            case ast.Assign(targets=[ast.Name(id=name)]) if depth:
                reads = (each for each in project.mentions(name) if isinstance(getattr(each, "ctx", None), ast.Load))
                home = project.scope(outer).home_of(name)
                own = [each for each in reads if project.scope(each).home_of(name) is home]
                return bool(own) and all(_is_only_reported(callables, each, depth - 1) for each in own)
            case ast.stmt():
                break
    return False


def _is_ours(callables: Callables, call: ast.Call) -> bool:
    return any(isinstance(thing, Code | Instance | Layer | Series) for thing in callables.called_by(call))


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
