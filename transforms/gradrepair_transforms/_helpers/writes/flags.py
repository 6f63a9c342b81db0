"""The places in the source where an `inplace` flag can be switched off."""

import ast
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from gradrepair.analysis.access import Function, callee, dotted
from gradrepair.analysis.torch_names import FLAG_POSITIONS
from gradrepair.analysis.values import argument_for, is_parameter, sole_value, value_given
from gradrepair.analysis.writes import FLAG_NAME, Frame, flag_of, is_off
from gradrepair.model import Idiom
from gradrepair.source import Rewrite, Unit
from gradrepair_transforms._helpers.code import brief


@dataclass(frozen=True)
class Switch:
    unit: Unit
    summary: str
    change: Callable[[Rewrite], object]
    idiom: Idiom = Idiom.PLAIN


def switches(frames: list[Frame], module: str) -> Iterator[Switch]:
    """For the stack that passes or sets a flag, the narrowest edit that respects the code's own options first."""
    *callers, frame = frames
    if isinstance(frame.node, ast.Call):
        yield from _in_call(frame, frame.node, callers, module)
    elif isinstance(frame.statement, ast.Assign | ast.AnnAssign) and frame.statement.value:
        calls = [node for node in ast.walk(frame.statement) if isinstance(node, ast.Call)]
        named = [call for call in calls if callee(call) == module or flag_of(call)]
        if _sets_flag(frame.statement):
            yield from _spare_class(frame, module)
            yield from _at_value(frame, frame.statement.value, callers, f"in {brief(frame.statement)}")
        for call in named or calls[:1]:  # only the line is known
            yield from _in_call(frame, call, callers, module)
    else:
        for node in ast.walk(frame.statement):
            if isinstance(node, ast.Call) and flag_of(node):
                yield from _in_call(frame, node, callers, module)


def switch_off(unit: Unit, flag: ast.expr, where: str, idiom: Idiom = Idiom.PLAIN) -> Switch:
    return Switch(unit, f"switch off writing in place {where}", lambda rewrite: rewrite.replace(flag, "False"), idiom)


def _sets_flag(statement: ast.Assign | ast.AnnAssign) -> bool:
    targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
    return any(isinstance(target, ast.Attribute) and FLAG_NAME.search(target.attr) for target in targets)


def _in_call(frame: Frame, call: ast.Call, callers: list[Frame], module: str) -> Iterator[Switch]:
    unit, where = frame.unit, f"in {brief(call.func)}()"
    if callee(call) == "setattr" and len(call.args) == 3:
        yield from _spare_class(frame, module)
        yield from _at_value(frame, call.args[2], callers, where)
    elif flag := flag_of(call):
        yield from _at_value(frame, flag, callers, where)
    elif callee(call) == "__init__":  # of a base class, with the flag given by position or passed along
        yield from (switch_off(unit, argument, where) for argument in _true_arguments(call))
        yield from switches(callers, module) if callers else ()
    else:
        hidden = list(_among_options(frame, call))
        yield from hidden
        if not any(keyword.arg is None for keyword in call.keywords) or not hidden:
            takes_flag = callee(call) == module or (module in FLAG_POSITIONS and callee(call)[:1].islower())
            yield _pass_false(unit, call, "inplace", Idiom.PLAIN if takes_flag else Idiom.UNUSUAL)
        # An installed constructor may have any name for the option.
        yield from (switch_off(unit, argument, where, Idiom.UNUSUAL) for argument in _true_arguments(call))


def _true_arguments(call: ast.Call) -> list[ast.expr]:
    arguments = (*call.args, *(keyword.value for keyword in call.keywords))
    return [argument for argument in arguments if isinstance(argument, ast.Constant) and argument.value is True]


def _pass_false(unit: Unit, call: ast.Call, name: str, idiom: Idiom = Idiom.PLAIN) -> Switch:
    summary = f"pass {name}=False to {brief(call.func)}()"
    return Switch(unit, summary, lambda rewrite: rewrite.set_keyword(call, name, "False"), idiom)


def _at_value(frame: Frame, flag: ast.expr, callers: list[Frame], where: str) -> Iterator[Switch]:
    """A flag that is a parameter is the caller's to set."""
    scope = frame.flow.scope
    if isinstance(flag, ast.Name) and isinstance(scope, Function) and is_parameter(frame, flag.id) and callers:
        caller = callers[-1]
        if isinstance(caller.node, ast.Call):
            given = argument_for(caller.node, frame.unit, scope, flag.id)
            if given:
                yield from _at_value(caller, given, callers[:-1], f"in {brief(caller.node.func)}()")
            elif all(keyword.arg for keyword in caller.node.keywords):
                yield _pass_false(caller.unit, caller.node, flag.id)
    yield switch_off(frame.unit, flag, where)


def _among_options(frame: Frame, call: ast.Call) -> Iterator[Switch]:
    """Flags inside `**options`, a dictionary argument, or the `functools.partial` that is called or passed."""
    for given in (*(keyword.value for keyword in call.keywords), call.func, *call.args):
        value = _definition(frame, given)
        flags = list(_flags_within(value))
        unpacked = any(keyword.value is given and keyword.arg is None for keyword in call.keywords)
        if unpacked and flags and _entries(value) == 1:
            summary = f"leave the in-place option out of {brief(call.func)}()"
            yield Switch(frame.unit, summary, partial(Rewrite.remove_argument, call=call, argument=given))
        yield from (switch_off(frame.unit, flag, f"in {brief(given)}") for flag in flags)
        if unpacked:
            code = f'{{**{frame.unit.source(given)}, "inplace": False}}'
            summary = f"override the in-place option of {brief(call.func)}()"
            yield Switch(frame.unit, summary, partial(Rewrite.replace, node=given, code=code), Idiom.UNUSUAL)


def _definition(frame: Frame, node: ast.expr) -> ast.expr:
    """What a local or global variable was set to."""
    local, path = sole_value(frame, node), dotted(node)
    if local is not node or not path or is_parameter(frame, path):
        return local
    return next(filter(None, (value_given(statement, path) for statement in frame.unit.tree.body[::-1])), node)


def _entries(options: ast.expr) -> int:
    if isinstance(options, ast.Call):
        return len(options.keywords) + len(options.args)
    return len(options.keys) if isinstance(options, ast.Dict) else 0


def _flags_within(value: ast.expr) -> Iterator[ast.expr]:
    if isinstance(value, ast.Dict):
        for key, flag in zip(value.keys, value.values, strict=True):
            if isinstance(key, ast.Constant) and FLAG_NAME.search(str(key.value)) and not is_off(flag):
                yield flag
    elif isinstance(value, ast.Call) and callee(value) in ("dict", "partial") and (bound := flag_of(value)):
        yield bound


def _spare_class(frame: Frame, module: str) -> Iterator[Switch]:
    """Under `if isinstance(m, (ReLU, Dropout))`, leave out the class at fault, and let the others save memory."""
    match frame.unit.parent(frame.statement):
        case ast.If(test=ast.Call(func=ast.Name(id="isinstance"), args=[_, ast.Tuple(elts=classes) as listed])):
            others = [frame.unit.source(each) for each in classes if ast.unparse(each).rpartition(".")[2] != module]
            if 0 < len(others) < len(classes):
                code = others[0] if len(others) == 1 else f"({', '.join(others)})"
                yield Switch(frame.unit, f"leave {module} out of place", lambda rewrite: rewrite.replace(listed, code))
