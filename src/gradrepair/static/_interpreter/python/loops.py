"""Loops and comprehensions. A long one is walked twice: its first iteration, and one that stands for all the rest."""

import ast
from collections.abc import Iterator
from contextlib import contextmanager

from gradrepair.model import EventKind
from gradrepair.static._interpreter.python import conditions, containers, targets
from gradrepair.static._interpreter.state import Call, Frame, Jump, Walk
from gradrepair.static._interpreter.values import List, Value


def for_loop(frame: Frame, node: ast.For) -> Jump:
    walk, call = frame.walk, Call(frame, node.iter, [], {})
    source = containers.stepwise(call, frame.evaluate(node.iter))
    items, exact = list(source.items), source.exact
    updates, began = [_last_update(walk)], walk.steps
    for index, item in enumerate(items):
        with _iteration(walk, began, stands_for_many=not exact and index > 0):
            targets.assign(frame, node.target, item)
            jump = frame.execute(node.body)
        if jump is ast.Break or jump is ast.Return:
            return jump if jump is ast.Return else None
        updates.append(_last_update(walk))
        # An update that only later iterations make, as under `if i % 4 == 3`, needs another round after it.
        if not exact and len(items) == 2 and index == 1 and updates[0] == updates[1] != updates[2]:
            items += [containers.another_like(items[0]), containers.another_like(item)]
    return frame.execute(node.orelse)


def while_loop(frame: Frame, node: ast.While) -> Jump:
    began = frame.walk.steps
    for index in range(2):
        if not conditions.holds(frame, node.test):
            break
        with _iteration(frame.walk, began, stands_for_many=index > 0):
            jump = frame.execute(node.body)
        if jump is ast.Break or jump is ast.Return:
            return jump if jump is ast.Return else None
    return frame.execute(node.orelse)


def comprehend(frame: Frame, node: ast.ListComp | ast.GeneratorExp | ast.DictComp) -> Value:
    inner = frame.walk.new_frame(frame.walk, frame.module, frame.source, {})
    vars(inner).update(vars(frame), variables={}, enclosing=frame, outer_names=frozenset())
    made = List([], born=frame.walk.steps)
    element = ast.Tuple([node.key, node.value]) if isinstance(node, ast.DictComp) else node.elt
    _generate(inner, node.generators, element, made)
    made = List(made.items, made.exact, made.born)
    made.lazy = isinstance(node, ast.GeneratorExp)
    return containers.to_dict(Call(frame, node, [], {}), made) if isinstance(node, ast.DictComp) else made


def _generate(frame: Frame, generators: list[ast.comprehension], element: ast.expr, made: List) -> None:
    walk, generator = frame.walk, generators[0]
    source = containers.elements(Call(frame, generator.iter, [], {}), frame.evaluate(generator.iter))
    made.exact = made.exact and source.exact
    for item in list(source.items):
        walk.spend()
        targets.assign(frame, generator.target, item)
        guesses = len(walk.guesses)
        if not all(conditions.holds(frame, test) for test in generator.ifs):
            continue
        if len(walk.guesses) > guesses:
            made.exact = False
        if len(generators) > 1:
            _generate(frame, generators[1:], element, made)
        else:
            made.items.append(frame.evaluate(element))


def _last_update(walk: Walk) -> int:
    """The time of the latest update."""
    return next((step.time for step in reversed(walk.tape.steps[-32:]) if step.kind is EventKind.UPDATE), 0)


@contextmanager
def _iteration(walk: Walk, began: int, *, stands_for_many: bool) -> Iterator[None]:
    walk.spend()
    outer = walk.summarising_since, walk.loop_began
    if stands_for_many:
        walk.summarising_since, walk.loop_began = walk.steps, began
    try:
        yield
    finally:
        walk.summarising_since, walk.loop_began = outer
