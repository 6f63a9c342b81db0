"""Signs that carried state was meant to start afresh. Truncating it would let one batch leak into the next."""

import ast
import difflib
from collections.abc import Iterator
from dataclasses import dataclass

from gradrepair.analysis.access import Function, Loop, assigned, callee, dotted
from gradrepair.analysis.blocks import Place, loops_around, text_of, trail_of
from gradrepair.analysis.mentions import project_units
from gradrepair.analysis.usage import Usage
from gradrepair.model import Fault, Holder
from gradrepair.source import Workspace

_BLANKS = frozenset({"zeros", "zeros_like", "new_zeros"})
_ALIKE = 0.6  # of two names, by difflib's ratio


def lost_reset(fault: Fault, workspace: Workspace) -> str | None:
    """What to tell the user, if the program has a reset for its state that never takes effect."""
    usage = Usage(tuple(project_units(fault, workspace)))
    for holder in fault.evidence.holders:
        if holder.is_pool:
            continue  # a pool is there to last
        state = _State(fault, workspace, usage, holder)
        if holder.reset_method and not usage.functions(holder.reset_method) and not usage.stores(state.name):
            return (
                f"{holder.owner} keeps `{holder.attribute}` from call to call. "
                f"Reset it before each batch, as `{holder.reset_method}()` does"
            )
        if advice := next(filter(None, map(state.miss, state.each_iteration())), None) or state.unused_reset():
            return advice
    return None


@dataclass(frozen=True)
class _State:
    fault: Fault
    workspace: Workspace
    usage: Usage
    holder: Holder

    @property
    def name(self) -> str:
        return self.holder.attribute or self.holder.expression

    def each_iteration(self) -> Iterator[Place]:
        """The innermost loop around the backward, the helpers that it calls, and the function that reads the state."""
        places: list[Place] = []
        for place in reversed(trail_of(self.workspace, self.fault.evidence.backward_stack)):
            loops = loops_around(place.unit, place.statement)
            body = ast.walk(loops[0]) if loops else place.flow.statements
            places += [Place(place.unit, each) for each in body if isinstance(each, ast.stmt)]
            if loops:
                break
        yield from places
        for statement in (place.statement for place in places if isinstance(place.statement, ast.Expr)):
            for helper in self.usage.functions(callee(statement.value)):
                yield from (Place(helper.unit, each) for each in helper.node.body)
        for crossing in self.fault.evidence.crossings:
            for place in trail_of(self.workspace, crossing.used)[-1:]:
                if isinstance(place.flow.scope, Function) and not loops_around(place.unit, place.statement):
                    yield from (Place(place.unit, each) for each in place.flow.statements)

    def miss(self, place: Place) -> str | None:
        """What to tell the user, if the statement is meant to reset the state and does nothing."""
        state, code = f"`{self.holder.expression}`", f"`{text_of(place.unit, place.statement)}`"
        match place.statement:
            case ast.Expr(value=ast.Call() as call) if self._returns_blank(callee(call)):
                return f"the result of {code} is dropped. Assign it to {state}"
            case ast.Expr(value=ast.Attribute(attr=name)) if any(_name(each) == name for each in self._resets()):
                return f"{code} lacks its parentheses, so {state} is never reset"
            case ast.Assign(value=value) if self._is_blank(value):
                paths = sorted(assigned(place.statement))
                meant = any(self._stands_for_state(path, value) for path in paths)
                if meant and not any(self.usage.is_read(place, path) for path in paths):
                    return f"`{paths[0]}` is reset, but nothing reads it. That probably means {state}"
        return None

    def unused_reset(self) -> str | None:
        """What to tell the user, if a method only starts the state afresh, and no reset ever runs."""
        unused: list[str] = []
        for place in self._resets():
            scope = place.flow.scope
            callers = self.usage.uncalled_callers(place.unit, scope) if isinstance(scope, Function) else None
            if callers is None:
                return None
            is_plain = not any(isinstance(node, Loop) or _returns_value(node) for node in ast.walk(scope))
            if is_plain and getattr(place.unit.parent(scope), "name", "") == self.holder.owner:
                unused += callers
        unused += self._unused_makers()
        return f"`{unused[0]}` would reset `{self.holder.expression}`, but is never called" if unused else None

    def _unused_makers(self) -> Iterator[str]:
        """The owner's methods that return a blank state, as `init_hidden` does, and that nothing calls."""
        for unit, method in self.usage.methods(self.holder.owner) if self.holder.owner else ():
            if self._returns_blank(method.name):
                yield from (name for name in self.usage.uncalled_callers(unit, method) or () if name == method.name)

    def _resets(self) -> list[Place]:
        stores = self.usage.stores(self.name) if self.holder.attribute else []
        return [
            place
            for place in stores
            if isinstance(place.statement, ast.Assign) and self._is_fresh(place.statement.value)
        ]

    def _is_fresh(self, value: ast.expr) -> bool:
        """Whether it is a blank, or what the object keeps for the purpose, such as `self.initial_weight`."""
        path = dotted(value) or ""
        return self._is_blank(value) or (path.startswith("self.") and path != f"self.{self.name}")

    def _is_blank(self, value: ast.expr) -> bool:
        if isinstance(value, ast.Tuple | ast.List):
            return bool(value.elts) and all(map(self._is_blank, value.elts))
        if isinstance(value, ast.Constant):
            return not value.value
        names = {callee(node) for node in ast.walk(value)}
        return bool(names & _BLANKS) or self._returns_blank(callee(value))

    def _returns_blank(self, name: str) -> bool:
        """Whether it names a function of the project that only makes zeros, as `init_hidden` does."""
        functions = [each.node for each in self.usage.functions(name)]
        stores = any("." in path for each in functions for statement in each.body for path in assigned(statement))
        nodes = [node for each in functions for node in ast.walk(each)]
        makes = any(callee(node) in _BLANKS | {"zero_"} for node in nodes) and any(map(_returns_value, nodes))
        return makes and not stores and not any(isinstance(node, Loop) for node in nodes)

    def _stands_for_state(self, path: str, value: ast.expr) -> bool:
        owner, _, word = path.rpartition(".")
        if difflib.SequenceMatcher(None, word, self.name).ratio() >= _ALIKE or self._returns_blank(callee(value)):
            return True
        is_beside = bool(owner) and owner in ("self", self.holder.expression.rpartition(".")[0])
        return is_beside and not isinstance(value, ast.Constant)


def _name(place: Place) -> str:
    return getattr(place.flow.scope, "name", "")


def _returns_value(node: ast.AST) -> bool:
    return isinstance(node, ast.Return) and node.value is not None and dotted(node.value) != "self"
