"""Spells a call of the reset that a program or a library already has, at the place where state should start afresh."""

import ast
from collections.abc import Iterator

from gradrepair.analysis.access import Function, callee, root
from gradrepair.analysis.blocks import text_of
from gradrepair.analysis.fresh_starts import FreshStart
from gradrepair.analysis.own_resets import OwnResets
from gradrepair.model import Holder
from gradrepair.source import Unit
from gradrepair_transforms._helpers.order.objects import for_each_owner, is_known

_MOST = 4


def calls_of_own_resets(
    resets: OwnResets, start: FreshStart, holders: list[Holder] | None = None
) -> list[tuple[str, str]]:
    """The name of each reset with the code that calls it. A call that the function already makes needs no guess."""
    place = start.place
    made_here = [
        (callee(getattr(call.statement, "value", call.statement)), text_of(call.unit, call.statement))
        for call in resets.calls
        if call.flow.scope is place.flow.scope or (call.unit is place.unit and call.flow.scope is place.unit.tree)
    ]
    attributes = [holder for holder in holders or start.holders if holder.attribute]
    return made_here[:_MOST] or list(dict.fromkeys(_spelled(resets, place.unit, attributes)))[:_MOST]


def _spelled(resets: OwnResets, unit: Unit, holders: list[Holder]) -> Iterator[tuple[str, str]]:
    if not holders:
        return
    whole = holders[0].module or root(holders[0].expression)
    methods = []
    for home, function in reversed(resets.functions):  # the outermost resets the most
        owner, needed = home.parent(function), _required_arguments(function)
        if not isinstance(owner, ast.ClassDef):
            if needed <= 1 and (name := _name_in(unit, home, function.name)):
                yield function.name, f"{name}({whole if needed else ''})"
        elif needed == 1 and all(holder.owner == owner.name for holder in holders):
            methods.append(function.name)
        elif needed == 1:
            yield function.name, f"{whole}.{function.name}()"
    methods += [holder.reset_method for holder in holders if holder.reset_method and resets.state.is_in_library(holder)]
    for method in dict.fromkeys(methods):
        yield method, _on_each_owner(unit, holders, method)


def _on_each_owner(unit: Unit, holders: list[Holder], method: str) -> str:
    return for_each_owner(unit, holders, lambda owner, _: [f"{owner}.{method}()"], marker=method)


def _required_arguments(function: Function) -> int:
    return len(function.args.posonlyargs) + len(function.args.args) - len(function.args.defaults)


def _name_in(unit: Unit, home: Unit, name: str) -> str | None:
    """How a file spells a function of the project, if it can without a new import."""
    module = home.path.replace("\\", "/").rpartition("/")[2].removesuffix(".py")
    if home.path == unit.path or is_known(unit, name):
        return name
    return f"{module}.{name}" if is_known(unit, module) else None
