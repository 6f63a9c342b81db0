"""Answers a question by walking the function that it concerns, and then as many of its callers as it takes."""

import ast
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache

from gradrepair.analysis.access import assigned, callee, dotted, parameters
from gradrepair.analysis.aliases._calls import callbacks
from gradrepair.analysis.aliases._questions import COPY, ORIGINAL, Effect, Noticed, Question
from gradrepair.analysis.aliases._sharing import NEW, Holder, Kind
from gradrepair.analysis.aliases._walk import Walk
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
    Things,
    Unknown,
    with_members,
)
from gradrepair.analysis.changes import out_of_place_form
from gradrepair.analysis.installed import Parameter, only_describes, parameter_of
from gradrepair.analysis.project import File, Project, Scope

_HOOKS = ("register_forward_hook", "register_module_forward_hook", "register_forward_pre_hook")
_DEEPEST_CALLS = 16
_NUMERICAL = ("builtins.", "numpy.", "torch.")  # their operations are listed in `torch_names`
_CALLED_LATER = ("partial", "register")  # with arguments that the call does not show


@dataclass(frozen=True)
class Reader:
    description: str  # "`skip`", "the callers of `forward`"
    node: ast.AST | None = None  # where it is read, if that is one place


@dataclass(frozen=True)
class Seen:
    """What a run showed of the calls on its way to a fault."""

    computing: frozenset[str] = frozenset()  # calls of installed code that made a new tensor, spelled out of place
    import_path: tuple[str, ...] = ()


@dataclass(frozen=True)
class _Hook:
    holder: Holder
    modules: Things | None  # None: any
    kinds: frozenset[str]  # the classes that an `isinstance` around it admits; empty: any
    keeps_input: bool
    keeps_output: bool


class Aliases:
    def __init__(self, project: Project, seen: Seen) -> None:
        self.project = project
        self.callables = Callables(project)
        self._seen = seen
        self._effects: dict[Scope, Effect] = {}
        self._calls: dict[File, dict[object, list[ast.Call]]] = {}
        self._depth = 0
        self._hooks: list[_Hook] = []  # a hook's own function is walked without hooks
        self._hooks = [hook for word in _HOOKS for call in project.calls_of(word) if (hook := self._hook(call))]
        self._effects.clear()

    def reader_of_lost_write(self, question: Question) -> Reader | None:
        """Who may read a value that differs once these writes or layers give a new tensor. None if nobody can."""
        scopes = [self.project.scope(node) for node in question.lost_writes]
        for maker in question.lost_layers:
            calls = self._calls_of(maker, maker)
            if calls is None:
                return Reader("code in a project too large to search")
            scopes += map(self.project.scope, calls)
        return self._reader(list(dict.fromkeys(scopes)), question)

    def reader_of_copy(self, question: Question, *, later_writes: bool) -> Reader | None:
        """Who may tell the value of an expression from a copy of it: by reading one after a write to the other.

        With `later_writes`, whatever leaves the function is taken to be written afterwards.
        """
        assert question.copy is not None
        scope = self.project.scope(question.copy.original)
        try:
            effect, stale = Walk(self, scope, question).run()
        except Noticed as noticed:
            return _named(noticed)
        original, copy = (effect.partners.get(side, NEW) - {ORIGINAL, COPY} for side in (ORIGINAL, COPY))
        if later_writes and copy and scope.node:
            if kept := sorted((each for each in original if each.kind is not Kind.ARGUMENT), key=_order):
                return Reader(_described(kept[0]))
            stale |= original
        return self._reader_among_callers(scope, stale, question, set())

    def callers(self, scope: Scope) -> list[ast.Call] | None:
        """The calls that may run a function. None if it may also be called from where the source does not show."""
        assert scope.node is not None
        calls = self._calls_of(scope, scope.node)
        if calls is not None and scope.name in ("forward", "__call__"):
            calls = [*calls, *(self._calls_of(Unknown(), scope.node) or ())]
        handed_on = (call for call in calls or () if Code(scope, bool(scope.owner)) in callbacks(self.callables, call))
        if not calls or any(len(call.args) < 2 or callee(call).startswith(_CALLED_LATER) for call in handed_on):
            return None
        return calls

    def _reader(self, scopes: list[Scope], question: Question, done: set[object] | None = None) -> Reader | None:
        done = set() if done is None else done
        for scope in scopes:
            try:
                _, stale = Walk(self, scope, question).run()
            except Noticed as noticed:
                return _named(noticed)
            if reader := self._reader_among_callers(scope, stale, question, done):
                return reader
        return None

    def _reader_among_callers(
        self, scope: Scope, stale: frozenset[Holder], question: Question, done: set[object]
    ) -> Reader | None:
        if any(holder.kind is Kind.RESULT for holder in stale):
            return Reader(f"what `{scope.name}` returns")
        lost = frozenset((scope, holder.name) for holder in stale if holder.kind is Kind.ARGUMENT) - done
        if not lost:
            return None
        done |= lost
        calls = self.callers(scope)
        if calls is None:
            return Reader(f"a caller of `{scope.name or 'the lambda'}` that the source does not show")
        passed_on = replace(question, lost_writes=frozenset(), lost_layers=frozenset(), lost_parameters=lost, copy=None)
        return self._reader(list(dict.fromkeys(map(self.project.scope, calls))), passed_on, done)

    def _calls_of(self, target: object, defined_at: ast.AST) -> list[ast.Call] | None:
        files = self.project.files_that_may_use(self.project.unit(defined_at).path)
        return None if files is None else [call for file in files for call in self._calls_in(file).get(target, ())]

    def _calls_in(self, file: File) -> dict[object, list[ast.Call]]:
        """By what they may run: a function's scope, the call that made a layer, or `Unknown()`."""
        if file not in self._calls:
            found = self._calls[file] = defaultdict(list)
            for call in (node for node in file.places if isinstance(node, ast.Call)):
                things = self.callables.called_by(call)
                if not any(isinstance(thing, Code | Instance | Layer | Series) for thing in things):
                    things |= set(callbacks(self.callables, call))
                for target in dict.fromkeys(self._run_by(with_members(things))):
                    found[target].append(call)
        return self._calls[file]

    def _run_by(self, things: Things) -> Iterator[object]:
        for thing in things:
            match thing:
                case Code(scope=scope):
                    yield scope
                case Layer(made_by=maker):
                    yield maker
                case Instance(node=kind):
                    yield from (code.scope for code in self.callables.forwards(kind))
                case Unknown():
                    yield Unknown()
                case Class(node=kind):
                    yield from (code.scope for code in self.callables.methods(kind, "__init__"))

    # What a walk asks

    def effect(self, scope: Scope) -> Effect:
        if scope not in self._effects:
            if self._depth >= _DEEPEST_CALLS:
                return _assumed_effect(scope, Holder(Kind.OUTSIDE, f"`{scope.name}`, which is called too deeply"))
            self._effects[scope] = _assumed_effect(scope)
            self._depth += 1
            self._effects[scope] = Walk(self, scope, Question()).run()[0]
            self._depth -= 1
        return self._effects[scope]

    def is_sole_holder(self, holder: Holder) -> bool:
        """Nowhere does the project give the value of this attribute or variable a second holder."""
        is_buffer = holder.kind is Kind.ATTRIBUTE and self.project.files_with(rf"register_buffer\(\s*.{holder.name}.")
        if is_buffer and self.project.files_with(r"buffers\(\)|= *[\w.]+\.state_dict\(\)"):
            return False
        scopes = dict.fromkeys(map(self.project.scope, self.project.mentions(holder.name)))
        return not any(holder in self.effect(scope).shared for scope in scopes)

    def is_only_described(self, node: ast.expr) -> bool:
        """Its value only goes to installed functions, which ask no more than its shape, dtype or device."""
        path, passed = self._seen.import_path, self._passed_as(node) if self._seen.import_path else []
        return bool(passed) and all(
            isinstance(thing, Library)
            and not thing.name.startswith(_NUMERICAL)
            and only_describes(path, thing.name, place)
            for call, place in passed
            for thing in self.callables.called_by(call)
        )

    def _passed_as(self, node: ast.expr) -> list[tuple[ast.Call, Parameter]]:
        """The call that an argument goes to. For a value in `options = {...}`, the calls with `**options`."""
        parent = self.project.parent(node)
        assert parent is not None
        match parent, self.project.parent(parent):
            case (ast.Call() as call, _) | (ast.keyword(), ast.Call() as call):
                place = parameter_of(call, node)
                return [] if place is None else [(call, place)]
            case ast.Dict(keys=keys, values=values), ast.Assign(targets=[ast.Name(id=name)]):
                key, scope = keys[values.index(node)], self.project.scope(node)
                if (
                    isinstance(key, ast.Constant)
                    and isinstance(key.value, str)
                    and scope.node
                    and name in scope.bindings
                ):
                    return [(call, key.value) for call in self._unpacking(scope, name)]
        return []

    def _unpacking(self, scope: Scope, name: str) -> list[ast.Call]:
        """The calls with `**name`, or none if the dictionary is also read in another way."""
        calls = []
        for use in scope.file.mentions[name]:
            if (
                isinstance(use, ast.Name)
                and isinstance(use.ctx, ast.Load)
                and self.project.scope(use).home_of(name) is scope
            ):
                match list(self.project.ancestors(use)):
                    case [ast.keyword(arg=None), ast.Call() as call, *_]:
                        calls.append(call)
                    case [ast.Subscript(ctx=ast.Store()), ast.Assign(), *_]:
                        pass
                    case _:
                        return []
        return calls

    def was_seen_to_compute(self, call: ast.Call) -> bool:
        return bool(self._seen.computing) and out_of_place_form(call) in self._seen.computing

    def hook_on(self, module: Thing, *, output: bool) -> Holder | None:
        """A forward hook that may keep the input or the output of the module."""
        keeping = (hook for hook in self._hooks if (hook.keeps_output if output else hook.keeps_input))
        return next((hook.holder for hook in keeping if _is_on(hook, module)), None)

    def _hook(self, call: ast.Call) -> _Hook | None:
        functions = self.callables.meaning(call.args[0]) if call.args else frozenset()
        keeps_input, keeps_output = (not functions or any(self._keeps(f, place) for f in functions) for place in (1, 2))
        keeps_output &= "pre_hook" not in callee(call)
        owner = call.func.value if isinstance(call.func, ast.Attribute) else call.func
        modules = self.callables.meaning(owner)
        is_known = (
            not _is_loop_variable(self.project, owner)
            and modules
            and all(isinstance(thing, Instance | Layer | Series) for thing in modules)
        )
        tests = (outer.test for outer in self.project.ancestors(call) if isinstance(outer, ast.If))
        admitted = (t.args[1] for t in tests if isinstance(t, ast.Call) and callee(t) == "isinstance" and t.args[1:])
        kinds = {ast.unparse(e).rpartition(".")[2] for each in admitted for e in getattr(each, "elts", [each])}
        holder = Holder(Kind.OUTSIDE, f"the forward hook of line {call.lineno}")
        hook = _Hook(holder, modules if is_known else None, frozenset(kinds), keeps_input, keeps_output)
        return hook if keeps_input or keeps_output else None

    def _keeps(self, function: Thing, place: int) -> bool:
        codes = self.callables.forwards(function.node) if isinstance(function, Instance) else [function]
        for code in codes:
            if not isinstance(code, Code) or code.scope.node is None:
                return True
            names = parameters(code.scope.node)[code.bound :]
            partners = self.effect(code.scope).partners
            argument = Holder(Kind.ARGUMENT, names[min(place, len(names) - 1)]) if names else None
            if argument and any(each.kind is not Kind.RESULT for each in partners.get(argument, ())):
                return True
        return False


@lru_cache(maxsize=4)
def aliases_of(project: Project, seen: Seen) -> Aliases:
    return Aliases(project, seen)


def _assumed_effect(scope: Scope, *keepers: Holder) -> Effect:
    """For a function that cannot be walked now, as it calls itself: it may write its arguments and return them."""
    given = frozenset(Holder(Kind.ARGUMENT, name) for name in (parameters(scope.node) if scope.node else ()))
    return Effect({Holder(Kind.RESULT, "0"): given.union(keepers), **dict.fromkeys(keepers, given)}, writes=given)


def _is_loop_variable(project: Project, node: ast.expr) -> bool:
    """As in `for module in model.modules()`, which goes to any depth."""
    loops = (outer for outer in project.ancestors(node) if isinstance(outer, ast.For))
    return any(dotted(node) in assigned(loop.target) for loop in loops)


def _is_on(hook: _Hook, module: Thing) -> bool:
    if hook.modules is not None:
        return module in hook.modules
    if isinstance(module, Layer | Instance) and hook.kinds and "Module" not in hook.kinds:
        return (module.kind if isinstance(module, Layer) else module.node.name) in hook.kinds
    return isinstance(module, Layer | Instance | Series | Foreign | Unknown)


def _order(holder: Holder) -> tuple[int, str]:
    return holder.kind.value, holder.name


def _named(noticed: Noticed) -> Reader:
    return Reader(_described(noticed.holder, noticed.node), noticed.node if noticed.is_read else None)


def _described(holder: Holder, node: ast.AST | None = None) -> str:
    match holder.kind:
        case Kind.VARIABLE | Kind.REST:
            return f"`{holder.name}`"
        case Kind.ATTRIBUTE:
            return f"the attribute `{holder.name}`"
        case Kind.EARLIER:
            return f"whatever else holds the value of `{holder.name}`"
        case Kind.OUTSIDE:
            return holder.name
        case Kind.RESULT:
            return "the function's result"
    return f"`{ast.unparse(node)}`" if isinstance(node, ast.Name | ast.Attribute) else "another operand"
