"""Finds the statements that carry a stale graph to a backward, and where their fresh twins belong."""

import ast
from collections.abc import Sequence
from dataclasses import dataclass

from gradrepair.analysis.access import Loop, overlap
from gradrepair.analysis.blocks import block_of, contains, enclosing, loops_around, statement_in
from gradrepair.analysis.flow import Flow, nested
from gradrepair.analysis.sampled_actions import sampling_for
from gradrepair.analysis.timeline import Timeline, may_use
from gradrepair.model import EventKind


@dataclass(frozen=True)
class Refresh:
    statements: tuple[ast.stmt, ...]  # simple ones, in source order
    before: ast.stmt
    needed: frozenset[str]  # what the way to the backward reads


def refresh_for(
    timeline: Timeline, flow: Flow, stale: Sequence[ast.stmt], update: ast.stmt, backward: ast.stmt, *, failing: bool
) -> Refresh | None:
    """Of the failing backward the run has said what it needs; for a later one only def-use can."""
    fresh = _after_update(flow, stale, update, backward)
    feeding = flow.feeding(backward)
    used = [statement_in(timeline.trail(each.used), flow) for each in timeline.evidence.crossings] if failing else []
    old = [each for each in feeding if each not in fresh and fresh and flow.position[each] < flow.position[fresh[0]]]
    if not timeline.fault.observed:  # the source shows one stale statement at a time
        names = timeline.spellings.get(flow, ())
        built = [each for each in old if isinstance(each, ast.Assign) and timeline.under(each, EventKind.FORWARD)]
        stale = [*stale, *(each for each in built if may_use(flow, each, names, timeline.updated))]
    carrying = _carrying(timeline, flow, [each for each in stale if failing or each in old], old)
    if not fresh or not carrying or any(timeline.trains(each) or each in fresh for each in carrying):
        return None
    readers = [each for each in fresh if each in used or (each in feeding and set(flow.sources(each)) & set(carrying))]
    bound = {path for each in carrying for path in flow.binds(each)}
    # Coming round a loop, the new value would reach an earlier reader one pass late.
    looping = fresh[0] in _loop_bodies(flow, carrying[0], backward)
    earlier = fresh if looping else sampling_for(flow, backward, fresh)
    readers += [each for each in earlier if overlap(flow.reads(each), bound)]
    first = min(readers or [backward], key=flow.position.__getitem__)
    # Out of any block that the backward is not in, so that every branch gets the fresh value.
    around = [each for each in enclosing(flow.unit, first) if each in fresh]
    before = next((each for each in around if _block_holds(flow, each, backward)), around[-1] if around else first)
    if any(
        isinstance(each, ast.For) and overlap(flow.reads(each, graph=True), bound)
        for each in _entered(flow, before, carrying[0])
    ):
        return None  # the loop has taken hold of the old values, and would not see new ones
    needed = {path for each in [*feeding, *carrying, *readers] for path in flow.reads(each, graph=True)}
    return Refresh(tuple(carrying), before, frozenset(needed))


def outermost_repeated(timeline: Timeline, flow: Flow, statement: ast.stmt, before: ast.stmt) -> ast.stmt:
    """The widest statement around this one whose header has to be repeated with it."""
    widest = statement
    for outer in list(enclosing(flow.unit, statement))[1:]:
        if contains(flow.unit, outer, before) or (timeline.trains(outer) and not isinstance(outer, ast.With)):
            break
        if isinstance(outer, ast.If) and overlap(flow.reads(outer), flow.binds(statement)):
            break  # a cache: `if features is None:`
        widest = outer
    return widest


def _after_update(flow: Flow, stale: Sequence[ast.stmt], update: ast.stmt, backward: ast.stmt) -> list[ast.stmt]:
    """The statements that run after the update, on the way to the backward, with no stale one before them."""

    def free(loop: ast.stmt) -> bool:
        return not any(contains(flow.unit, loop, each) for each in stale)

    loops = loops_around(flow.unit, update)
    shared = [loop for loop in loops if contains(flow.unit, loop, backward) and free(loop)]
    if shared and flow.position[update] >= flow.position[backward]:
        return list(nested(shared[0]))[1:]
    passed = [update, *(loop for loop in loops if not contains(flow.unit, loop, backward))][-1]
    return flow.statements[flow.position[list(nested(passed))[-1]] + 1 : flow.position[backward] + 1]


def _carrying(timeline: Timeline, flow: Flow, stale: Sequence[ast.stmt], old: Sequence[ast.stmt]) -> list[ast.stmt]:
    """The stale statements, those that hand their graph on, and their stand-ins in branches that the run skipped."""
    found = set(stale)
    branches = {each for one in stale for each in enclosing(flow.unit, one) if isinstance(each, ast.If)}
    for statement in [*old, *old]:  # twice, for what a loop hands backwards
        if isinstance(statement, Loop | ast.If | ast.With):
            continue
        skipped = not timeline.under(statement, EventKind.FORWARD) and any(
            contains(flow.unit, branch, statement) and not contains(flow.unit, branch, old[-1]) for branch in branches
        )
        twin = skipped and any(
            overlap(flow.assigns(statement), flow.assigns(each)) and statement not in block_of(flow.unit, each)
            for each in stale
        )
        if twin or found.intersection(flow.sources(statement)):
            found.add(statement)
    return flow.in_order(found)


def _loop_bodies(flow: Flow, since: ast.stmt, statement: ast.stmt) -> list[ast.stmt]:
    return [each for loop in _entered(flow, statement, since) for each in loop.body]


def _entered(flow: Flow, statement: ast.stmt, since: ast.stmt) -> list[Loop]:
    return [loop for loop in loops_around(flow.unit, statement) if not contains(flow.unit, loop, since)]


def _block_holds(flow: Flow, member: ast.stmt, statement: ast.stmt) -> bool:
    return any(each in block_of(flow.unit, member) for each in enclosing(flow.unit, statement))
