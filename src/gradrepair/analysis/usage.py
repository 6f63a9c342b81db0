"""Whether the project ever reads a name or calls a function. It goes by names alone, so "never" is the sure answer."""

import ast
from dataclasses import dataclass
from typing import NamedTuple

from gradrepair.analysis.access import Function, dotted
from gradrepair.analysis.blocks import Place
from gradrepair.analysis.flow import scope_of
from gradrepair.analysis.mentions import mentions_in
from gradrepair.source import Unit


class Definition(NamedTuple):
    unit: Unit
    node: Function


@dataclass(frozen=True)
class Usage:
    units: tuple[Unit, ...]

    def functions(self, name: str) -> list[Definition]:
        found = mentions_in(self.units, f"def {name}") if name else ()
        return [Definition(unit, node) for unit, node in found if isinstance(node, Function) and node.name == name]

    def methods(self, owner: str) -> list[Definition]:
        found = mentions_in(self.units, f"class {owner}")
        classes = ((unit, node) for unit, node in found if isinstance(node, ast.ClassDef) and node.name == owner)
        return [Definition(unit, each) for unit, node in classes for each in node.body if isinstance(each, Function)]

    def stores(self, attribute: str) -> list[Place]:
        """The statements that assign to an attribute of this name."""
        return [
            Place(unit, next(each for each in unit.ancestors(node) if isinstance(each, ast.stmt)))
            for unit, node in mentions_in(self.units, attribute)
            if isinstance(node, ast.Attribute) and node.attr == attribute and isinstance(node.ctx, ast.Store)
        ]

    def is_read(self, place: Place, path: str) -> bool:
        """Of a variable or attribute that the statement assigns."""
        word, scope = path.rpartition(".")[2], place.flow.scope
        if "." not in path and isinstance(scope, Function):
            declared = (node for node in ast.walk(scope) if isinstance(node, ast.Global | ast.Nonlocal))
            if not any(word in node.names for node in declared):
                return any(isinstance(node, ast.Name) and _reads(place.unit, node, word) for node in ast.walk(scope))
        kinds = (ast.Attribute, ast.Constant) if "." in path else (ast.Name, ast.alias)
        found = mentions_in(self.units, word)
        return word in ("grad", "data") or any(
            isinstance(node, kinds) and _reads(unit, node, word) for unit, node in found
        )

    def uncalled_callers(
        self, unit: Unit, function: Function, seen: frozenset[Function] = frozenset()
    ) -> list[str] | None:
        """The outermost of its callers, which nothing calls. None if it may run, other than in a constructor."""
        if function.name == "__init__" or function in seen:
            return []
        if _is_called_from_outside(unit, function):
            return None
        callers = [
            (other, scope_of(other, node))
            for other, node in mentions_in(self.units, function.name)
            if not isinstance(node, ast.alias) and _reads(other, node, function.name)
        ]
        unused = [] if callers else [function.name]
        for other, caller in callers:
            found = self.uncalled_callers(other, caller, seen | {function}) if isinstance(caller, Function) else None
            if found is None:
                return None
            unused += found
        return unused


def _reads(unit: Unit, node: ast.AST, word: str) -> bool:
    match node:
        case ast.Name(id=name, ctx=context) | ast.Attribute(attr=name, ctx=context):
            return name == word and (isinstance(context, ast.Load) or isinstance(unit.parent(node), ast.AugAssign))
        case ast.Constant(value=name) | ast.alias(name=name):  # for `getattr`, and `from train import hidden`
            return name == word
    return False


def _is_called_from_outside(unit: Unit, function: Function) -> bool:
    """Python, PyTorch or a framework may call it, though the project never names it."""
    owner = unit.parent(function)
    bases = [dotted(each) or "" for each in owner.bases] if isinstance(owner, ast.ClassDef) else []
    foreign = any(each.rpartition(".")[2] not in ("Module", "object") for each in bases)
    return foreign or bool(function.decorator_list) or function.name.startswith("__") or function.name == "forward"
