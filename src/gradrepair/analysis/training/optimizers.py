"""What an optimizer may hold under another option or later on, beyond the leaves that a run saw in it."""

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from gradrepair.analysis.access import callee, dotted, mutated
from gradrepair.analysis.callables import Instance, with_members
from gradrepair.analysis.project import Scope
from gradrepair.analysis.training.frames import Calls, Frame, calls_in, last_word, text_key
from gradrepair.analysis.training.names import Names
from gradrepair.analysis.training.operations import OPTIMIZERS
from gradrepair.analysis.training.sources import Sources
from gradrepair.analysis.training.witnessed import Leaves, Witnessed, branches_around, is_chosen


@dataclass(frozen=True)
class Holding:
    leaves: Leaves
    growing: frozenset[str] = frozenset()  # the last words of those of its modules that may have more leaves
    unknown: bool = False  # it may also hold what the run never named

    def may_get(self, behind: Sources, among: Leaves | None = None) -> bool:
        """Whether a gradient that flows back into these sources may be one of its leaves', or of those `among` them."""
        meets = bool(behind.leaves & (self.leaves if among is None else among))
        return meets or behind.unknown or self.unknown or bool(self.growing and behind.unnamed)


@dataclass(frozen=True)
class _Owner:
    """A module or a leaf that an optimizer is given."""

    node: ast.expr
    optional: bool  # a condition has a say in that


def words_of(names: Names) -> set[str]:
    """The last word of each name."""
    return {re.split(r"[.:]", re.sub(r"\[[^]]*\]", "", name))[-1] for name in names}


class Optimizers:
    def __init__(self, calls: Calls, witnessed: Witnessed) -> None:
        self._calls, self._project, self._witnessed = calls, calls.project, witnessed

    def holding(self, names: Names) -> Holding:
        """Of the optimizer that has these names."""
        witnessed = self._witnessed
        leaves, names = witnessed.leaves(names), witnessed.other_names(names)
        owners = list(self._owners(words_of(names)))
        if leaves is None or not owners:
            return Holding(witnessed.known_leaves(names), unknown=True)
        thaws = bool(names & witnessed.partly_frozen) and (any(self.switches(to=True)) or self._has_optional_leaves)
        growing, unknown = set(), False
        for owner in owners:
            if owner.optional or thaws or self._varies(owner.node):
                held = frozenset().union(*map(witnessed.leaves_by_word, self.aliases(last_word(owner.node))))
                growing.add(last_word(owner.node))
                unknown |= not held and (owner.optional or thaws)
                leaves |= held if owner.optional else frozenset()
        return Holding(leaves, frozenset(growing), unknown)

    def aliases(self, word: str) -> set[str]:
        """The word, and those that plain assignments make second names of the same object."""
        found = {word}
        for mention in self._project.mentions(word) if word else ():
            match self._project.parent(mention):
                case ast.Assign(targets=[target], value=value) if dotted(target) and dotted(value):
                    found |= {last_word(target), last_word(value)}
        return found

    def switches(self, *, to: bool) -> Iterator[tuple[ast.expr, Frame]]:
        """What the source may freeze, or thaw, other than once and for all before training."""
        for word in ("requires_grad", "requires_grad_"):
            for node in self._project.mentions(word):
                parent = self._project.parent(node)
                if not isinstance(node, ast.Attribute):
                    continue
                if isinstance(parent, ast.Assign) and node in parent.targets:
                    flag = parent.value
                elif isinstance(parent, ast.Call) and word == "requires_grad_":
                    flag = next(iter([*parent.args, *(each.value for each in parent.keywords)]), ast.Constant(True))
                else:
                    continue
                is_fixed = isinstance(flag, ast.Constant)
                if not is_fixed or (bool(getattr(flag, "value", None)) is to and not self._is_set_up(parent)):
                    yield node.value, Frame(self._project.scope(node))

    @cached_property
    def _has_optional_leaves(self) -> bool:
        """Somewhere, a variable decides whether a new tensor requires grad."""
        return bool(self._project.files_with(r"[(,]\s*requires_grad\s*=\s*(?!\s|True\b|False\b)"))

    def _is_set_up(self, node: ast.AST) -> bool:
        """It runs without a condition, in a constructor or above all training of its function."""
        statement, scope = self._project.statement(node), self._project.scope(node)
        if any(branches_around(statement, self._calls)):
            return False
        trained = [each for each in scope.nodes if isinstance(each, ast.stmt) and self._has_run(each)]
        loops = (outer for each in trained for outer in self._project.ancestors(each))
        starts = [each.lineno for each in (*trained, *(o for o in loops if isinstance(o, ast.For | ast.While)))]
        return scope.name == "__init__" or (bool(starts) and statement.lineno < min(starts))

    def _has_run(self, statement: ast.stmt) -> bool:
        return self._calls.statement_key(statement) in self._witnessed.ran

    def _owners(self, words: set[str]) -> Iterator[_Owner]:
        own = [call for call in self._constructors if self._words_given_to(call) & words]
        makers = own or [call for call in self._constructors if not self._words_given_to(call)]
        alike = len({ast.unparse(_parameters_of(call)) for call in makers}) == 1
        is_remade = len({self._project.statement(call) for call in own}) > 1
        for call in makers:
            chosen = not alike and (is_remade or self._is_one_of_several(call))
            yield from self._listed(_parameters_of(call), chosen, set())
        for call in self._project.calls_of("add_param_group"):
            word = last_word(getattr(call.func, "value", call))
            if word in words or not any(word in self._words_given_to(each) for each in self._constructors):
                yield from self._listed(_parameters_of(call), True, set())

    def _is_one_of_several(self, node: ast.AST) -> bool:
        """A condition decides whether the node runs, or its statement's target is given another result elsewhere."""
        project, statement = self._project, self._project.statement(node)
        if any(branches_around(statement, self._calls)) or is_chosen(node, self._calls):
            return True
        words = [word for target in getattr(statement, "targets", ()) if (word := last_word(target))]
        stores = (each for word in words for each in project.mentions(word))
        others = {project.statement(each) for each in stores if isinstance(getattr(each, "ctx", None), ast.Store)}
        return any(calls_in(other) and text_key(other) != text_key(statement) for other in others)

    @cached_property
    def _constructors(self) -> list[ast.Call]:
        files = self._project.files_with(rf"\b{OPTIMIZERS.pattern}\(|\boptim\b|optimizer")
        calls = (node for file in files for node in file.places if isinstance(node, ast.Call))
        return [call for call in calls if _makes_optimizer(call) and not self._calls.is_own(call)]

    def _words_given_to(self, call: ast.Call) -> set[str]:
        """The variables and attributes that get the call's result. Empty if it is returned or passed on."""
        statement = self._project.statement(call)
        match statement:
            case ast.Assign(targets=[ast.Tuple(elts=targets)], value=ast.Tuple(elts=values)) if call in values:
                return {last_word(targets[values.index(call)])} if len(targets) == len(values) else set()
            case ast.Assign(targets=targets):
                words = {last_word(each) for target in targets for each in getattr(target, "elts", [target])}
                returns = (node for node in self._project.scope(call).nodes if isinstance(node, ast.Return))
                returned = {last_word(each) for node in returns for each in ast.walk(node)}
                return set() if words & returned else words
            case ast.Expr(value=ast.Call(func=ast.Attribute(value=container, attr="append"))):
                return {last_word(container)}
        return set()

    def _listed(
        self, node: ast.expr, optional: bool, seen: set[ast.AST], named: ast.expr | None = None
    ) -> Iterator[_Owner]:
        """The modules and leaves in a list of parameters or of groups. `named` is the last name that led here."""
        if node in seen or isinstance(node, ast.Constant):
            return
        seen.add(node)
        parts: list[tuple[ast.expr, bool]] = []
        match node:
            case ast.Call(func=ast.Attribute(value=owner, attr="parameters" | "named_parameters")) if not (
                self._calls.is_own(node)
            ):
                parts = [(owner, False)]
            case ast.Call() if (functions := self._calls.functions(node)) and not self._calls.builds_a_module(node):
                returns = [each for scope in functions for each in scope.nodes if isinstance(each, ast.Return)]
                parts = [(each.value, any(map(_branches, functions))) for each in returns if each.value]
            case ast.Call(func=ast.Name(id="filter"), args=[test, inner]):
                parts = [(inner, "requires_grad" not in ast.unparse(test))]
            case ast.Call() if callee(node) in ("chain", "dict", "list", "set", "sum", "tuple", "values"):
                given = [*node.args, *(keyword.value for keyword in node.keywords if keyword.arg == "params")]
                parts = [(each, False) for each in given or [getattr(node.func, "value", ast.Constant(None))]]
            case ast.Dict(keys=keys, values=values):
                listed = [v for k, v in zip(keys, values, strict=True) if getattr(k, "value", None) == "params"]
                parts = [(each, False) for each in listed or values]
            case ast.List(elts=items) | ast.Tuple(elts=items):
                parts = [(each, False) for each in items]
            case ast.Starred(value=inner) | ast.Subscript(value=inner, slice=ast.Constant()):
                parts = [(inner, False)]
            case ast.Subscript(value=inner) | ast.Call(func=ast.Name(id="getattr"), args=[inner, *_]):
                parts = [(inner, True)]  # a variable picks the part, so it may be any
            case ast.BinOp(left=left, right=right):
                parts = [(left, False), (right, False)]
            case ast.IfExp(body=left, orelse=right):
                parts = [(left, True), (right, True)]
            case ast.ListComp(elt=item, generators=loops) | ast.GeneratorExp(elt=item, generators=loops):
                tests = [ast.unparse(test) for loop in loops for test in loop.ifs]
                parts = [(item, any(not test.endswith(".requires_grad") for test in tests))]
            case ast.Name() | ast.Attribute():
                parts, named = list(self._contents(node)), node
        if not parts:
            is_call = isinstance(node, ast.Call)
            # What an installed function or method returns may depend on its arguments, as `get_submodule(name)` does.
            picks = isinstance(node, ast.Call) and bool(node.args) and not self._calls.builds_a_module(node)
            yield _Owner(named if named and is_call else node, optional or picks)
        for part, chosen in parts:
            yield from self._listed(part, optional or chosen, seen, named)

    def _contents(self, node: ast.Name | ast.Attribute) -> Iterator[tuple[ast.expr, bool]]:
        """What is put into a variable that only lists or names others. Nothing, if it is a module or a leaf itself."""
        project, word = self._project, last_word(node)
        home = project.scope(node).home_of(word) if isinstance(node, ast.Name) else None
        loops = (loop for outer in project.ancestors(node) for loop in getattr(outer, "generators", [outer]))
        for loop in loops:
            if isinstance(loop, ast.For | ast.comprehension) and word in map(last_word, ast.walk(loop.target)):
                yield loop.iter, False
                return
        for mention in project.mentions(word):
            if (project.scope(mention).home_of(word) if not isinstance(mention, ast.Attribute) else None) is not home:
                continue
            statement = project.statement(mention)
            chosen = any(branches_around(statement, self._calls))
            if isinstance(mention, ast.arg) and home and word != home.self_name:
                given = (value for value, _ in self._calls.given(Frame(home), word))
                yield from ((value, self._is_one_of_several(value)) for value in given if _lists(value))
            elif isinstance(statement, ast.Assign | ast.AugAssign) and _is_target(mention, statement):
                yield from [(statement.value, chosen)] if _lists(statement.value) else []
            elif isinstance(statement, ast.Expr) and callee(statement.value) in ("append", "extend", "insert"):
                filled = dotted(mention) in mutated(statement)
                yield from ((each, chosen) for each in getattr(statement.value, "args", [])[-1:] if filled)

    def _varies(self, owner: ast.expr) -> bool:
        """Which layers the module has depends on a condition."""
        if not last_word(owner):
            return True
        things = with_members(self._calls.callables.meaning(owner))
        kinds = (thing.node for thing in things if isinstance(thing, Instance))
        if any(_branches(code.scope) for kind in kinds for code in self._calls.callables.methods(kind, "__init__")):
            return True
        for mention in self._project.mentions(last_word(owner)):
            statement, parent = self._project.statement(mention), self._project.parent(mention)
            stored = [each for each in (mention, parent) if isinstance(getattr(each, "ctx", None), ast.Store)]
            if stored or getattr(parent, "attr", "") in ("add_module", "append", "register_parameter"):
                chosen = any(isinstance(each, ast.IfExp) for each in ast.walk(getattr(statement, "value", mention)))
                if chosen or any(branches_around(statement, self._calls)):
                    return True
        return False


def _makes_optimizer(call: ast.Call) -> bool:
    path = (dotted(call.func) or "").split(".")
    named_so = OPTIMIZERS.fullmatch(callee(call)) or "optim" in path[-2:-1] or callee(call).endswith("_optimizer")
    return bool(named_so and (call.args or call.keywords)) and "toggle" not in callee(call)


def _parameters_of(call: ast.Call) -> ast.expr:
    named = (keyword.value for keyword in call.keywords if keyword.arg in ("params", "param_group"))
    return next(iter([*call.args, *named]), call)


def _lists(value: ast.expr) -> bool:
    """The value is a list of parameters or another name for something, and no new module or tensor."""
    made_of_others = ast.List | ast.Tuple | ast.ListComp | ast.GeneratorExp | ast.Starred | ast.Name | ast.Attribute
    if isinstance(value, ast.IfExp):
        return _lists(value.body) or _lists(value.orelse)
    if isinstance(value, ast.BinOp):
        return isinstance(value.op, ast.Add) and (_lists(value.left) or _lists(value.right))
    return isinstance(value, made_of_others) or bool(re.search(r"param|^(chain|filter|list)$", callee(value)))


def _is_target(node: ast.AST, statement: ast.Assign | ast.AugAssign) -> bool:
    return node in (statement.targets if isinstance(statement, ast.Assign) else [statement.target])


def _branches(function: Scope) -> bool:
    return any(isinstance(node, ast.If | ast.IfExp | ast.Match) for node in function.nodes)
