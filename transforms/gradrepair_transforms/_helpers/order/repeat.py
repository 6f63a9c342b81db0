"""Runs stale statements again at a later place, on the same data, noise and targets."""

import ast
from collections.abc import Iterator, Sequence

from gradrepair.analysis.access import assigned, callee, dotted, overlap, own_parts, reads
from gradrepair.analysis.blocks import (
    block_of,
    contains,
    enclosing,
    loops_around,
    source_to_repeat,
    text_of,
    unused_name,
)
from gradrepair.analysis.flow import Flow, nested
from gradrepair.analysis.timeline import Timeline
from gradrepair.analysis.torch_names import is_noise
from gradrepair.model import EventKind
from gradrepair.source import Rewrite
from gradrepair_transforms._helpers.order.stale import Refresh, outermost_repeated

_SCOPES = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp | ast.Lambda | ast.IfExp | ast.BoolOp


class Repeater:
    def __init__(self, timeline: Timeline, flow: Flow) -> None:
        self.timeline, self.flow, self.unit = timeline, flow, flow.unit
        self.rewrite = Rewrite(flow.unit)
        self.moved = False
        self._kept: dict[ast.expr, str] = {}
        self._saved: dict[str, str] = {}

    def place(self, refresh: Refresh, *, may_move: bool) -> bool:
        """Put fresh twins before the refresh's place, or move the originals there. False if neither can work."""
        chosen, restored = self._with_inputs(refresh)
        if chosen is None:
            return False
        groups = self.flow.in_order(outermost_repeated(self.timeline, self.flow, one, refresh.before) for one in chosen)
        moving = self._movable(groups, chosen, refresh.before) if may_move else []
        if restored and groups[0] in moving:
            moving = []
        for name in restored:
            if name not in self._saved:
                self._saved[name] = self._new_name(f"{name}_in")
                self.rewrite.insert_before(groups[0], f"{self._saved[name]} = {name}")
            self.rewrite.insert_before(refresh.before, f"{name} = {self._saved[name]}")
        for group in groups:
            if group in moving:
                self.rewrite.move([group], before=refresh.before)
                self.moved = True
                continue
            if group in chosen:
                self._keep_draws(group)
            replaced = self._kept | {node: code for one in chosen for node, code in self._trimmed(one, refresh).items()}
            self.rewrite.insert_before(refresh.before, source_to_repeat(self.unit, group, chosen, replaced))
        return True

    def _with_inputs(self, refresh: Refresh) -> tuple[list[ast.stmt] | None, list[str]]:
        """Add what starts the names that the statements themselves overwrite, like `loss = 0` before `loss += ...`.

        Also returns the names that have no such statement, so that their values must be put aside.
        """
        flow, chosen, restored = self.flow, list(refresh.statements), []
        for statement in chosen:
            widest = outermost_repeated(self.timeline, flow, statement, refresh.before)
            headers = [each for each in enclosing(self.unit, statement) if contains(self.unit, widest, each)]
            for path in sorted({path for part in own_parts(statement) for path in reads(part)}):
                changers = [each for each in self._until(widest, refresh.before) if self._changes(each, path)]
                origins = [each for each in flow.definitions(statement, path) if self._changes(each, path)]
                earlier = [each for each in origins if flow.position[each] < flow.position[statement]]
                if not changers or (earlier and all(each in chosen or each in headers for each in earlier)):
                    continue
                if not any(each in chosen for each in changers):
                    if any(isinstance(each, ast.For) or path not in flow.reads(each) for each in changers):
                        return None, []  # the name has been given to other data
                elif earlier and all(self._restarts(each, path) for each in earlier):
                    chosen += [each for each in earlier if each not in chosen]
                elif (name := path.partition(".")[0]) not in restored and name != "self":
                    restored.append(name)
        return flow.in_order(chosen), restored

    def _changes(self, statement: ast.stmt, path: str) -> bool:
        flow = self.flow
        filled = flow.binds(statement) if path.endswith((".append", ".extend")) else flow.assigns(statement)
        return any(path == each or path.startswith(each + ".") for each in filled)

    def _restarts(self, statement: ast.stmt, path: str) -> bool:
        plain = isinstance(statement, ast.Assign) and not overlap([path], reads(statement))
        return plain and not any(draws(statement)) and len(assigned(statement)) <= len(list(_targets(statement)))

    def _until(self, statement: ast.stmt, before: ast.stmt) -> list[ast.stmt]:
        """What may run from the statement on, up to any time that `before` is reached."""
        loops = [loop for loop in loops_around(self.unit, before) if not contains(self.unit, loop, statement)]
        end = self.flow.position[list(nested(loops[-1]))[-1]] + 1 if loops else self.flow.position[before]
        return self.flow.statements[self.flow.position[statement] : end]

    def _movable(self, groups: Sequence[ast.stmt], chosen: Sequence[ast.stmt], before: ast.stmt) -> list[ast.stmt]:
        moving: list[ast.stmt] = []
        for group in reversed(groups):
            simple = [each for each in nested(group) if not hasattr(each, "body")]
            within_reach = any(each in block_of(self.unit, group) for each in enclosing(self.unit, before))
            repeats = len(loops_around(self.unit, before)) > len(loops_around(self.unit, group))
            if not within_reach or not set(simple) <= set(chosen) or (repeats and any(draws(group))):
                continue
            passed = self.flow.statements[self.flow.position[list(nested(group))[-1]] + 1 : self.flow.position[before]]
            bound = {path for each in simple for path in self.flow.binds(each)}
            users = {user for path in bound for user in self.flow.uses(group, path)}
            users = {user for user in users if not any(contains(self.unit, each, user) for each in [group, *moving])}
            if not bound or any("." in path for path in bound):  # other functions may read what it leaves
                users |= {each for each in passed if self._builds(each) and each not in chosen}
            if all(self._served(user, before) for user in users):
                moving.append(group)
        return moving

    def _builds(self, statement: ast.stmt) -> bool:
        return not hasattr(statement, "body") and bool(self.timeline.under(statement, EventKind.FORWARD))

    def _served(self, user: ast.stmt, before: ast.stmt) -> bool:
        """Whenever the user runs, the place `before` has been passed. A loop is taken to run at least once."""
        if self.flow.position[user] < self.flow.position[before]:
            return False
        conditions = [each for each in list(enclosing(self.unit, before))[1:] if isinstance(each, ast.If)]
        branches = [
            each.body if any(contains(self.unit, one, before) for one in each.body) else each.orelse
            for each in conditions
        ]
        return all(any(contains(self.unit, each, user) for each in branch) for branch in branches)

    def _keep_draws(self, statement: ast.stmt) -> None:
        """Give a name to noise, data and detached targets, so that both runs of the statement see the same."""
        for node in draws(statement):
            if node not in self._kept:
                wanted = {"detach": "target", "next": "batch"}.get(callee(node), "noise")
                self._kept[node] = self._new_name(wanted)
                self.rewrite.insert_before(statement, f"{self._kept[node]} = {text_of(self.unit, node)}")
                self.rewrite.replace(node, self._kept[node])

    def _new_name(self, wanted: str) -> str:
        return unused_name(self.unit, wanted, [*self._kept.values(), *self._saved.values()])

    def _trimmed(self, statement: ast.stmt, refresh: Refresh) -> dict[ast.expr, str]:
        """A needless forward pass would cost time, and shift batch statistics."""
        spare = self._unneeded(statement, refresh)
        match statement:
            case ast.Assign(targets=[ast.Tuple(elts=names) as target], value=ast.Tuple(elts=values) as value):
                if spare and len(names) == len(values) and self._kept.keys().isdisjoint(ast.walk(value)):
                    pairs = [pair for pair in zip(names, values, strict=True) if pair[0] not in spare]
                    left, right = (
                        ", ".join(text_of(self.unit, each) for each in side) for side in zip(*pairs, strict=True)
                    )
                    return {target: left, value: right}
        return dict.fromkeys(spare, "_")

    def _unneeded(self, statement: ast.stmt, refresh: Refresh) -> list[ast.expr]:
        """Of several results, those that the backward does not need keep the values that may yet be printed."""
        targets = list(_targets(statement))
        spare = [each for each in targets if not overlap([dotted(each) or ""], refresh.needed)]
        return spare if len(spare) < len(targets) else []


def _targets(statement: ast.stmt) -> Iterator[ast.expr]:
    pending = list(statement.targets) if isinstance(statement, ast.Assign) else []
    for target in pending:
        if isinstance(target, ast.Tuple | ast.List):
            pending += target.elts
        elif dotted(target):
            yield target


def draws(node: ast.AST) -> Iterator[ast.expr]:
    """The outermost calls that draw noise, fetch data or compute a detached target, where they run exactly once."""
    name = callee(node)
    if isinstance(node, ast.Call):
        computed = name == "detach" and any(isinstance(each, ast.Call) and each.args for each in ast.walk(node))
        if computed or name == "next" or is_noise(name):
            yield node
            return
    if not isinstance(node, _SCOPES):
        for child in ast.iter_child_nodes(node):
            yield from draws(child)
