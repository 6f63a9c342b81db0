"""The resets that a program already has for its state: those that it calls too seldom, and those that miss.

These go by names, so they only rank the answers to a question and suggest edits. They settle nothing.
"""

import ast
import difflib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from gradrepair.analysis.access import Function, assigned, callee, dotted
from gradrepair.analysis.blocks import Place, loops_around, text_of
from gradrepair.analysis.carried_state import CarriedState, word_of
from gradrepair.analysis.flow import nested, scope_of
from gradrepair.analysis.mentions import mentions_in
from gradrepair.analysis.torch_names import is_noise
from gradrepair.analysis.usage import Definition
from gradrepair.model import Holder

ZEROS = frozenset({"zeros", "zeros_like", "new_zeros"})
_MAKERS = ZEROS | {"full", "full_like", "new_full", "ones", "ones_like", "rand", "randn", "rand_like", "randn_like"}
_ALIKE = 0.6  # of two names, by difflib's ratio


@dataclass(frozen=True)
class Miss:
    """A statement that runs in each iteration, is meant to reset the state, and does nothing."""

    place: Place
    sign: str
    mended: str  # the statement as it was meant


@dataclass(frozen=True)
class OwnResets:
    state: CarriedState

    @cached_property
    def functions(self) -> list[Definition]:
        """Those that start the state afresh and take no part in training, and then those that call one of them."""
        found = list(dict.fromkeys(self._definition(place) for place in self._stores))
        found = [each for each in found if each and self._is_aside(each.node)]
        names = {holder.reset_method for holder in self.state.holders if self.state.is_in_library(holder)}
        for name in (waiting := [*sorted(filter(None, names)), *(each.node.name for each in found if each)]):
            for caller in map(self._definition, self._calls_of(name)):
                if caller and caller not in found and self._is_aside(caller.node):
                    found.append(caller)
                    waiting.append(caller.node.name)
        return [each for each in found if each]

    @cached_property
    def attributes(self) -> list[str]:
        """As `Class.attribute`, all that the state's own reset methods set: a counter may start afresh with it."""
        owners = {holder.owner for holder in self.state.holders}
        return [
            f"{owner.name}.{path.removeprefix('self.')}"
            for unit, function in filter(None, map(self._definition, self._stores))
            if isinstance(owner := unit.parent(function), ast.ClassDef)
            and owner.name in owners
            and self._is_aside(function)
            for path in sorted(path for statement in function.body for path in assigned(statement))
            if path.startswith("self.") and path.count(".") == 1
        ]

    @cached_property
    def calls(self) -> list[Place]:
        """The statements that call one of `functions`, other than those within them."""
        own = {function.node for function in self.functions}
        names = dict.fromkeys(function.node.name for function in self.functions)
        return [place for name in names for place in self._calls_of(name) if place.flow.scope not in own]

    @cached_property
    def misses(self) -> list[Miss]:
        found = (self._miss(place, holder) for place in self._each_iteration() for holder in self.state.holders)
        return list({miss.place: miss for miss in found if miss}.values())

    def sign_for_a_reset(self) -> str:
        """What suggests that the state should start afresh more often than it does."""
        if self.misses:
            return self.misses[0].sign
        if self.sign_against_a_reset():
            return ""
        if self.calls:
            name = callee(getattr(self.calls[0].statement, "value", self.calls[0].statement))
            return f"`{name}()` exists, and is called only {'once' if len(self.calls) == 1 else 'outside the loop'}"
        unused = [function.node.name for function in reversed(self.functions)] or list(self._unused_makers())
        if unused:
            return f"`{unused[0]}()` exists, and is never called"
        library = [holder for holder in self.state.holders if holder.reset_method and self.state.is_in_library(holder)]
        return f"{library[0].owner} has `{library[0].reset_method}()`, which is never called" if library else ""

    def sign_against_a_reset(self) -> str:
        """What suggests that the author has already chosen where it starts afresh."""
        frames = filter(None, self.state.frames)
        loops = (loop for place in frames for loop in loops_around(place.unit, place.statement))
        in_training = {statement for loop in loops for statement in nested(loop)}
        place = next((each for each in (*self.calls, *self._stores) if each.statement in in_training), None)
        return f"`{text_of(place.unit, place.statement)}` already starts it afresh now and then" if place else ""

    def draws_first_value(self) -> bool:
        """Whether the state may start from random numbers, so that a reset need not give the same value twice."""
        state = self.state
        words, training = set(map(word_of, state.holders)), {place.statement for trail in state.made for place in trail}
        nodes = (node for word in sorted(words) for _, node in mentions_in(state.usage.units, word))
        setters = (node for node in nodes if isinstance(node, ast.Assign) and node not in training)
        values = [node.value for node in setters if words & {path.rpartition(".")[2] for path in assigned(node)}]
        names = {callee(node) for value in values for node in ast.walk(value)}
        helpers = (helper.node for name in sorted(names) for helper in state.usage.functions(name))
        return any(map(is_noise, names | {callee(node) for helper in helpers for node in ast.walk(helper)}))

    def is_fresh(self, value: ast.expr) -> bool:
        """Whether the expression makes a state from nothing, as `torch.zeros(4)`, `None` and `init_hidden()` do."""
        if isinstance(value, ast.Tuple | ast.List):
            return all(map(self.is_fresh, value.elts))
        makers = any(callee(node) in _MAKERS for node in ast.walk(value))
        return isinstance(value, ast.Constant) or makers or self._returns_fresh(callee(value))

    @cached_property
    def _stores(self) -> list[Place]:
        """The statements that give an attribute of the state a fresh value, or empty it."""
        words = {holder.attribute for holder in self.state.holders if holder.attribute}
        nodes = (found for word in sorted(words) for found in mentions_in(self.state.usage.units, word))
        return [Place(unit, node) for unit, node in nodes if isinstance(node, ast.stmt) and self._resets(node, words)]

    def _resets(self, statement: ast.stmt, words: set[str]) -> bool:
        def is_state(node: ast.AST) -> bool:
            return isinstance(node, ast.Attribute) and node.attr in words

        match statement:
            case ast.Assign(targets=targets, value=value):
                is_kept_for_it = (dotted(value) or "").startswith("self.") and not is_state(value)
                stored = (each for target in targets for each in getattr(target, "elts", [target]))
                return any(map(is_state, stored)) and (is_kept_for_it or self.is_fresh(value))
            case ast.Expr(value=ast.Call(func=ast.Attribute(value=target, attr="clear" | "zero_"))):
                return is_state(target)
            case ast.Delete(targets=targets):
                return any(is_state(getattr(each, "value", each)) for each in targets)
        return False

    def _definition(self, place: Place) -> Definition | None:
        scope = scope_of(place.unit, place.statement)
        return Definition(place.unit, scope) if isinstance(scope, Function) else None

    def _is_aside(self, function: Function) -> bool:
        """Whether it is neither a constructor, nor part of training, nor computes a result, as sampling does."""
        trails = (*self.state.made, *self.state.used, filter(None, self.state.frames))
        is_running = any(place.flow.scope is function for trail in trails for place in trail)
        return not is_running and function.name != "__init__" and not any(map(_returns_value, ast.walk(function)))

    def _calls_of(self, name: str) -> list[Place]:
        found = mentions_in(self.state.usage.units, name)
        return [Place(unit, node) for unit, node in found if isinstance(node, ast.Expr) and callee(node.value) == name]

    def _each_iteration(self) -> Iterator[Place]:
        """The training loop, the helpers that it calls, and the functions that lead to the use of the state."""
        loop = self.state.loop
        places = [Place(loop.backward.unit, each) for each in nested(loop.node)] if loop else []
        for place in dict.fromkeys(place for trail in self.state.used for place in trail):
            is_outside = place in self.state.frames[: loop.frame] or loop.holds(place) if loop else False
            if isinstance(place.flow.scope, Function) and not is_outside:
                places += [Place(place.unit, each) for each in place.flow.statements]
        yield from places
        for statement in (place.statement for place in places if isinstance(place.statement, ast.Expr)):
            for helper in self.state.usage.functions(callee(statement.value)):
                yield from (Place(helper.unit, each) for each in helper.node.body)

    def _miss(self, place: Place, holder: Holder) -> Miss | None:
        code = text_of(place.unit, place.statement)
        is_own_method = holder.owner == getattr(place.unit.parent(place.flow.scope), "name", "")
        state = f"self.{holder.attribute}" if is_own_method else holder.expression
        match place.statement:
            case ast.Expr(value=ast.Call() as call) if self._returns_fresh(callee(call)):
                alike = [each.expression for each in self.state.holders if not is_own_method] or [state]
                return Miss(place, f"the result of `{code}` is dropped", f"{', '.join(alike)} = {code}")
            case ast.Expr(value=ast.Attribute(attr=name)):
                if name == holder.reset_method or any(each.node.name == name for each in self.functions):
                    return Miss(place, f"`{code}` lacks its parentheses", f"{code}()")
            case ast.Assign(targets=[target], value=value) if (path := dotted(target)) and self.is_fresh(value):
                if self._stands_for(holder, path, value) and not self.state.usage.is_read(place, path):
                    mended = text_of(place.unit, place.statement, {target: state})
                    return Miss(place, f"`{path}` is reset, but nothing reads it", mended)
        return None

    def _unused_makers(self) -> Iterator[str]:
        """The owner's methods that return a fresh state, as `init_hidden` does, and that nothing calls."""
        usage = self.state.usage
        for owner in dict.fromkeys(holder.owner for holder in self.state.holders if holder.owner):
            for unit, method in usage.methods(owner):
                if self._returns_fresh(method.name) and method.name in (usage.uncalled_callers(unit, method) or ()):
                    yield method.name

    def _returns_fresh(self, name: str) -> bool:
        """Whether it names a function of the project that only makes zeros, as `init_hidden` does."""
        functions = [each.node for each in self.state.usage.functions(name)]
        stores = any("." in path for each in functions for statement in each.body for path in assigned(statement))
        nodes = [node for each in functions for node in ast.walk(each)]
        makes = any(callee(node) in ZEROS | {"zero_"} for node in nodes) and any(map(_returns_value, nodes))
        return makes and not stores and not any(isinstance(node, ast.For | ast.While) for node in nodes)

    def _stands_for(self, holder: Holder, path: str, value: ast.expr) -> bool:
        owner, _, word = path.rpartition(".")
        if difflib.SequenceMatcher(None, word, word_of(holder)).ratio() >= _ALIKE or self._returns_fresh(callee(value)):
            return True
        is_beside = bool(owner) and owner in ("self", holder.expression.rpartition(".")[0])
        return is_beside and not isinstance(value, ast.Constant)


def _returns_value(node: ast.AST) -> bool:
    return isinstance(node, ast.Return) and node.value is not None and dotted(node.value) not in ("self", "None")
