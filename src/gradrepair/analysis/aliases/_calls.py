"""What a call does with its arguments: an operation of PyTorch, a layer, a function of the project, or unknown code."""

import ast
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

from gradrepair.analysis.access import callee, dotted, parameters
from gradrepair.analysis.aliases._holders import Holders
from gradrepair.analysis.aliases._questions import Noticed
from gradrepair.analysis.aliases._sharing import NEW, FirstAndRest, Holder, Kind, Value, first_and_rest, joined, union
from gradrepair.analysis.callables import (
    Callables,
    Class,
    Code,
    Foreign,
    Instance,
    Layer,
    Library,
    Series,
    Thing,
    Unknown,
    arguments,
)
from gradrepair.analysis.containers import (
    is_a_setting,
    is_collection,
    keeps_its_first_element,
)
from gradrepair.analysis.torch_names import (
    CONVERSIONS,
    DESCRIPTIONS,
    FLAG_POSITIONS,
    MAKE_A_NEW_TENSOR,
    PARTIAL_VIEWS,
    PASSING_LAYERS,
    TAKE_A_PATTERN,
    WHOLE_VIEWS,
    WRAPPERS,
)
from gradrepair.analysis.views import is_in_place_name
from gradrepair.analysis.writes import flag_of

_UNKNOWN_CODE = Holder(Kind.OUTSIDE, "code that gradrepair cannot follow")
_PUT_IN = frozenset({"add", "append", "appendleft", "extend", "insert", "put", "setdefault", "update"})
_SET_AN_ATTRIBUTE = frozenset({"register_buffer", "register_parameter", "setattr"})
_ASK_ABOUT = frozenset({"hasattr", "id", "is_tensor", "isinstance", "len", "type"})
_GIVE_NO_TENSOR = frozenset({"abs", "all", "any", "bool", "float", "int", "print", "range", "round", "str", "sum"})
_NUMERICAL = ("torch.", "numpy.", "math.")


@dataclass
class _Call:
    node: ast.Call
    values: dict[ast.expr, Value]  # of its arguments
    receiver: Value

    @property
    def given(self) -> Value:
        return union(self.values.values())


class Calls(Holders, ABC):
    @abstractmethod
    def _value(self, node: ast.expr) -> Value: ...

    def _call(self, node: ast.Call) -> Value:
        name = callee(node)
        is_method = isinstance(node.func, ast.Attribute) and not self._callables.is_self(node.func.value)
        receiver = self._value(node.func.value if is_method else node.func)  # type: ignore[attr-defined]
        values = {each: self._argument(each) for each in (*node.args, *(keyword.value for keyword in node.keywords))}
        things = self._callables.called_by(node)
        is_ours = any(isinstance(thing, Code | Instance | Layer | Series | Class) for thing in things)
        if is_ours or self._question.reshapes or not _reads_no_value(node):
            self._check(receiver, node.func)
            patterns = not is_ours and is_method and name in TAKE_A_PATTERN
            differentiated = node.args[1:2] if name == "grad" else []
            for argument, value in values.items():
                self._check(value, argument) if not patterns and argument not in differentiated else None
        elif name.startswith("new_") or name == "full_like":
            self._check(union(list(values.values())[name == "full_like" :]), node)
        call = _Call(node, values, receiver)
        results = self._each(things, lambda thing: self._apply(thing, call))
        lengths = {len(result) for result in results if isinstance(result, list)}
        if len(lengths) > 1 or any(isinstance(result, FirstAndRest) for result in results):
            halves = (first_and_rest(each) if isinstance(each, list) else [each, each] for each in results)
            self._parts[node] = FirstAndRest(map(union, zip(*halves, strict=True)))
        elif lengths:  # a result that is not known as a tuple may be at any of its places
            (length,) = lengths
            spread = (result if isinstance(result, list) else [result] * length for result in results)
            self._parts[node] = [union(parts) for parts in zip(*spread, strict=True)]
        return union(map(_whole, results))

    def _argument(self, node: ast.expr) -> Value:
        value = self._value(node)
        return NEW if value and not self._question.reshapes and self._world.is_only_described(node) else value

    def _each(
        self, things: Iterable[Thing], apply: Callable[[Thing], Value | list[Value]]
    ) -> list[Value | list[Value]]:
        """Any one of the things is called."""
        start, results, ends = self._state, [], []
        options = list(things)
        for thing in options:
            self._state = start.copy() if len(options) > 1 else start
            results.append(apply(thing))
            ends.append(self._state)
        self._state = (joined(ends) or start) if len(options) > 1 else self._state
        return results

    def _apply(self, thing: Thing, call: _Call) -> Value | list[Value]:
        match thing:
            case Code():
                return self._run(thing, self._passed(thing, call), call.node)
            case Class(node=kind):
                constructors = self._callables.methods(kind, "__init__")
                self._each(constructors, lambda code: self._apply(code, call))
                return NEW if constructors else call.given
            case Instance() | Layer() | Series():
                return self._module(thing, call.given, call.node, call)
            case Library():
                return self._library(thing, call)
            case Foreign() if isinstance(call.node.func, ast.Attribute) and not thing.made_by:
                return self._method(call)
        return self._module(thing, call.given, call.node, call)

    def _passed(self, code: Code, call: _Call) -> dict[str, Value]:
        return {name: union(call.values[each] for each in given) for name, given in arguments(call.node, code).items()}

    def _module(self, module: Thing, given: Value, node: ast.Call, call: _Call | None) -> Value | list[Value]:
        """`call` is None for a step of a series, which is passed the result of the step before."""
        if hook := self._world.hook_on(module, output=False):
            given = given or self._temporary(NEW)
            self._link(hook, self._state.around(given))
        result = self._forward(module, given, node, call)
        if hook := self._world.hook_on(module, output=True):
            result = _whole(result) | self._temporary(NEW)
            self._link(hook, self._state.around(result))
        return result

    def _forward(self, module: Thing, given: Value, node: ast.Call, call: _Call | None) -> Value | list[Value]:
        match module:
            case Layer(kind=kind, made_by=maker):
                lost = maker in self._question.lost_layers and node not in self._question.spared_calls
                lost |= node in self._question.lost_writes and flag_of(maker) is not None
                unpacks = any(keyword.arg is None for keyword in maker.keywords)
                if lost or flag_of(maker) or (kind in FLAG_POSITIONS and (unpacks or self._callables.sets_flags)):
                    return self._write(given, node, lost=lost)
                return given if kind in PASSING_LAYERS else NEW
            case Series(steps=steps):
                for step in steps:
                    options = [step, Series(())] if isinstance(step, Series) else step
                    found = self._each(options, lambda thing: self._module(thing, given, node, None))  # noqa: B023
                    given = union(map(_whole, found))
                return given
            case Instance(node=kind) if forwards := self._callables.forwards(kind):
                found = self._each(forwards, lambda code: self._forward(code, given, node, call))
                return found[0] if len(found) == 1 else union(map(_whole, found))
            case Code():
                return self._run(module, self._passed(module, call) if call else _to_first(module, given), node)
            case Unknown():
                return self._unknown(given, node, call)
        return self._foreign(given, node, call)

    def _run(self, code: Code, passed: Mapping[str, Value], node: ast.Call) -> Value | list[Value]:
        effect = self._world.effect(code.scope)
        self._reads |= frozenset(filter(self._is_outer, effect.reads))
        self._check(effect.reads, node)
        results = [self._temporary(NEW) for _ in range(effect.places or 1)]

        def here(holder: Holder) -> Value:
            match holder.kind:
                case Kind.ARGUMENT:
                    return passed.get(holder.name, NEW)
                case Kind.RESULT:
                    return results[int(holder.name)]
            return self._load(holder.of if holder.kind is Kind.EARLIER else holder)  # type: ignore[arg-type]

        for name, value in passed.items():
            if (code.scope, name) in self._question.lost_parameters:
                self._lose(value, union(other for key, other in passed.items() if key != name) | effect.reads, node)
        if effect.writes:
            self._write(union(map(here, effect.writes)), node, lost=False)
        for holder, partners in effect.partners.items():
            for partner in partners:
                if holder.kind is Kind.RESULT:
                    (result,) = here(holder)
                    self._link(result, self._state.around(here(partner)))
                elif partner.kind is not Kind.RESULT:
                    self._put(here(holder), here(partner))
        return FirstAndRest(results) if effect.any_length else results if effect.places else results[0]

    def _lose(self, argument: Value, also_read: Value, node: ast.Call) -> None:
        """The function no longer writes into its argument, which it may also reach by another way."""
        if self._question.never_saw_it(node):  # but this function's other callers may
            self._state.stale |= {each for each in self._state.around(argument) if each.kind is Kind.ARGUMENT}
            return
        for holder in sorted(self._state.around(argument) & also_read, key=lambda each: each.name):
            raise Noticed(holder, node, is_read=True)
        self._write(argument, node, lost=True)

    def _library(self, function: Library, call: _Call) -> Value:
        node, word = call.node, function.word
        first = next(iter(call.values.values()), NEW)
        if word in _SET_AN_ATTRIBUTE:
            return self._set_attribute(call)
        if function.name.startswith("builtins."):
            made = self._call_back(call.given, node, call)
            return NEW if word in _GIVE_NO_TENSOR | _ASK_ABOUT else made | call.given | self._attribute_by_name(call)
        if function.name in ("copy.deepcopy", "numpy.array", "numpy.copy", "torch.autograd.grad"):
            return NEW
        if function.name.startswith(_NUMERICAL) and (known := self._operation(call, first, word)) is not None:
            return known
        if function.name.startswith("einops.") and word in ("rearrange", "reduce", "repeat"):
            return first
        if function.name.startswith("torch.nn.") and word[:1].isupper():
            return call.given if word in ("Parameter", "Buffer") else NEW
        for argument in node.args[:1]:
            self._put(first, call.given) if is_collection(self._project, argument) and dotted(argument) else None
        return self._foreign(call.given, node, call)

    def _method(self, call: _Call) -> Value:
        """Of a tensor, a collection, or an object from outside the project."""
        node, name = call.node, callee(call.node)
        assert isinstance(node.func, ast.Attribute)
        if name in _SET_AN_ATTRIBUTE:
            return self._set_attribute(call)
        if self._callables.is_self(node.func.value) or callee(node.func.value) == "super":
            return self._foreign(call.given, node, call)
        if name == "append" and keeps_its_first_element(self._project, node.func.value):
            self._put(frozenset(each for each in call.receiver if each.kind is Kind.REST) or call.receiver, call.given)
            return NEW
        collects = is_collection(self._project, node.func.value)
        if not collects and (known := self._operation(call, call.receiver, name)) is not None:
            if name == "add" and isinstance(self._project.parent(node), ast.Expr):
                self._put(call.receiver, call.given)  # a buffer's or a set's: a sum would not be dropped
            return known
        if name == "copy" and not collects:
            return NEW
        if self._world.was_seen_to_compute(node):
            return self._foreign(call.given, node, call)
        self._put(call.receiver, self._without_settings(call))
        if collects or name in _PUT_IN:
            return call.receiver
        return call.receiver | self._foreign(call.given, node, call)

    def _operation(self, call: _Call, tensor: Value, name: str) -> Value | None:
        """The result of an operation on tensors, or None if it is not known."""
        node = call.node
        lost = node in self._question.lost_writes
        if out := next((keyword.value for keyword in node.keywords if keyword.arg == "out"), None):
            return self._write(call.values[out], node, lost=lost)
        if name in ("requires_grad_", "detach_", "share_memory_"):
            return tensor
        if is_in_place_name(name) or flag_of(node):
            return self._write(tensor, node, lost=lost)
        if name in PARTIAL_VIEWS | WHOLE_VIEWS | WRAPPERS:
            return tensor if name in CONVERSIONS | WRAPPERS or not self._question.reshapes else NEW
        if name.startswith(("dropout", "alpha_dropout")):
            return tensor
        if name == "einsum" and len(node.args) > 2 and not isinstance(node.args[-1], ast.Starred):
            return NEW  # with one operand, it may only permute
        if name in MAKE_A_NEW_TENSOR or name == "backward" or _reads_no_value(node):
            return NEW
        return None

    def _foreign(self, given: Value, node: ast.Call, call: _Call | None) -> Value:
        """Code outside the project may write into its arguments and return them. It keeps none."""
        lost = node in self._question.lost_writes
        given = self._without_settings(call) if call else given
        result = self._call_back(given, node, call)
        if self._world.was_seen_to_compute(node) and not lost:
            return result
        return result | self._write(given, node, lost=lost)

    def _without_settings(self, call: _Call) -> Value:
        return union(value for node, value in call.values.items() if not is_a_setting(self._callables, node))

    def _unknown(self, given: Value, node: ast.Call, call: _Call | None) -> Value:
        """It may be any module of the project, except in a constructor, where such a call makes one."""
        for scope, name in self._question.lost_parameters:
            code = Code(scope, bound=True)
            if scope.name in ("forward", "__call__") and self._scope.name != "__init__":
                passed = self._passed(code, call) if call else _to_first(code, given)
                self._lose(passed.get(name, NEW), NEW, node)
        result = self._foreign(given, node, call)
        if self._world.was_seen_to_compute(node):
            return result
        result |= self._temporary(NEW)
        self._link(_UNKNOWN_CODE, self._state.around(result))
        return result

    def _call_back(self, given: Value, node: ast.Call, call: _Call | None) -> Value:
        """A function that is handed to a library, as to `checkpoint`, may be called with any of the other arguments."""
        result = NEW
        for code in callbacks(self._callables, node) if call else ():
            if isinstance(code, Code) and code.scope.node:
                result |= _whole(self._run(code, dict.fromkeys(parameters(code.scope.node)[code.bound :], given), node))
            else:
                result |= _whole(self._module(code, given, node, None))
        return result

    def _set_attribute(self, call: _Call) -> Value:
        names = [
            each.value for each in call.node.args if isinstance(each, ast.Constant) and isinstance(each.value, str)
        ]
        self._put(frozenset({Holder(Kind.ATTRIBUTE, names[0]) if names else _UNKNOWN_CODE}), call.given)
        return NEW

    def _attribute_by_name(self, call: _Call) -> Value:
        match call.node:
            case ast.Call(func=ast.Name(id="getattr"), args=[_, ast.Constant(value=str(name)), *_]):
                return self._load(Holder(Kind.ATTRIBUTE, name))
            case ast.Call(func=ast.Name(id="getattr")):
                return self._temporary(frozenset({_UNKNOWN_CODE}))
        return NEW


def callbacks(callables: Callables, call: ast.Call) -> list[Thing]:
    """The functions and modules of the project that a call hands on as its first argument."""
    first = call.args[0] if call.args else None
    if not isinstance(first, ast.Name | ast.Attribute | ast.Lambda) or callee(call) in _ASK_ABOUT:
        return []
    things = frozenset() if callables.is_self(first) else callables.meaning(first)
    with_arguments = len(call.args) > 1 and callee(call) not in ("getattr", "setattr", "zip")
    return [t for t in things if isinstance(t, Code) or (with_arguments and isinstance(t, Instance | Layer | Series))]


def _to_first(code: Code, given: Value) -> dict[str, Value]:
    names = parameters(code.scope.node)[code.bound :] if code.scope.node else []
    return dict.fromkeys(names[:1], given)


def _whole(result: Value | list[Value]) -> Value:
    return union(result) if isinstance(result, list) else result


def _reads_no_value(call: ast.Call) -> bool:
    name = callee(call)
    return (
        name in DESCRIPTIONS - {"grad"} or name in _ASK_ABOUT - {"type"} or name.endswith("_like") or name[:4] == "new_"
    )
