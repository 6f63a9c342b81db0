"""Compute a value that depends on parameters where it is used, not once in the constructor.

`self.scale = self.log_scale.exp()` in `__init__` has one graph for the whole run, and never sees an update. If the
attribute is read in one place, the expression goes there. Otherwise it becomes a property of the same name.

Detaching it, or retaining its graph, would run too, but the parameter would no longer have any effect on the model.
"""

import ast
import textwrap
from collections.abc import Iterator, Sequence

from gradrepair.analysis.access import Function, callee, dotted, local_names
from gradrepair.analysis.blocks import enclosing, text_of
from gradrepair.analysis.flow import Flow
from gradrepair.analysis.timeline import Timeline
from gradrepair.model import Candidate, Fault, Reading
from gradrepair.source import Rewrite, Workspace
from gradrepair_transforms._helpers.order.removing import remove_all
from gradrepair_transforms._helpers.order.rewrites import Rewrites, listed


def propose(fault: Fault, workspace: Workspace) -> Iterator[Candidate]:
    if Reading.RECOMPUTED not in fault.readings:
        return
    stale = Timeline(fault, workspace).stale
    places = [next((p for p in reversed(each.trail) if _is_constructor(p.flow)), None) for each in stale]
    if not places or not all(places):
        return
    constructors = {place.flow: None for place in places if place}
    for inline in (True, False):
        rewrites = Rewrites()
        names: list[str] = []
        for flow in constructors:
            made = flow.in_order(place.statement for place in places if place and place.flow is flow)
            values = _values(flow, _with_dependents(flow, made), rewrites[flow.unit])
            if not values:
                return
            names += values
            for attribute, code in values.items():
                _define(flow, attribute, code, rewrites[flow.unit], inline=inline and len(values) == 1)
        yield rewrites.candidate(f"compute {listed(names)} at each use, not in the constructor", Reading.RECOMPUTED)


def _is_constructor(flow: Flow) -> bool:
    return getattr(flow.scope, "name", "") == "__init__" and isinstance(flow.unit.parent(flow.scope), ast.ClassDef)


def _with_dependents(flow: Flow, made: Sequence[ast.stmt]) -> list[ast.stmt]:
    """What only holds the value, such as a distribution made from it, would go on holding the old one."""
    found = set(made)
    for statement in flow.statements:
        if isinstance(statement, ast.Assign) and found.intersection(flow.sources(statement)):
            copies = callee(statement.value) in ("Parameter", "ParameterList")
            found.update(() if copies else [statement])
    return flow.in_order(found)


def _values(flow: Flow, made: Sequence[ast.stmt], rewrite: Rewrite) -> dict[str, str]:
    """Take the statements out, and return each attribute's expression in names that every method has."""
    assert isinstance(flow.scope, Function)
    private = local_names(flow.scope) - {"self"}
    known = {
        each.value.id: path
        for each in flow.statements
        if isinstance(each, ast.Assign) and isinstance(each.value, ast.Name) and each not in made
        if (path := dotted(each.targets[0]) or "").startswith("self.")
    }
    values, filled = {}, []
    for statement in made:
        target = isinstance(statement, ast.Assign) and len(statement.targets) == 1 and dotted(statement.targets[0])
        if not isinstance(statement, ast.Assign) or not target or not _only_value(flow, statement, target):
            return {}
        names = [node for node in ast.walk(statement.value) if isinstance(node, ast.Name) and node.id in private]
        kept = known if statement in flow.scope.body else dict(known)  # what a branch stores, only that branch has
        for name in names:
            if name.id not in kept:
                if any(dotted(node) == f"self.{name.id}" for node in ast.walk(flow.unit.tree)):
                    return {}
                kept[name.id] = f"self.{name.id}"
                rewrite.insert_before(statement, f"self.{name.id} = {name.id}")
                filled.append(statement)
        code = text_of(flow.unit, statement.value, {name: kept[name.id] for name in names})
        if target.startswith("self."):
            values[target] = f"({code})" if "\n" in code and not isinstance(statement.value, ast.Call) else code
        elif all(user in made for user in flow.uses(statement, target)):
            known[target] = code if isinstance(statement.value, ast.Call) else f"({code})"
        else:
            return {}
    remove_all(rewrite, made, filled)
    return values


def _only_value(flow: Flow, statement: ast.stmt, target: str) -> bool:
    """Under an `if`, the statement must be all that decides what the target is, and whether it is there."""
    _, *around = enclosing(flow.unit, statement)
    if not around:
        return True
    nodes = list(ast.walk(flow.unit.tree if "." in target else flow.scope))
    stores = [node for node in nodes if dotted(node) == target and not isinstance(vars(node)["ctx"], ast.Load)]
    by_name = any(isinstance(node, ast.Constant) and node.value == target.rpartition(".")[2] for node in nodes)
    return len(stores) == 1 and not by_name and all(isinstance(each, ast.If) for each in around)


def _define(flow: Flow, attribute: str, code: str, rewrite: Rewrite, *, inline: bool) -> None:
    assert isinstance(flow.scope, Function)
    name, owner = attribute.removeprefix("self."), flow.unit.parent(flow.scope)
    assert owner
    nodes = (node for node in ast.walk(flow.unit.tree) if isinstance(node, ast.Attribute) and node.attr == name)
    reads = [node for node in nodes if isinstance(node.ctx, ast.Load)]
    if inline and len(reads) == 1 and dotted(reads[0]) == attribute and owner in flow.unit.ancestors(reads[0]):
        rewrite.replace(reads[0], code)
    else:
        rewrite.insert_after(flow.scope, f"\n@property\ndef {name}(self):\n{textwrap.indent('return ' + code, '    ')}")
