"""Update the weights after the backward that still needs them.

The update may be an optimizer's step, a hand-written one, weight clipping, `load_state_dict` or a moving average. What
belongs to it moves too: unscaling and clipping, the scheduler's step, the zeroing that follows, and the `if` around it.
An update inside a loop over networks goes into a second loop.

Moving the step alone, the usual advice, lets the later backward add to the gradients that the step is about to use: the
program runs, and a critic is trained to be fooled. Wherever that would happen, the backward also gets `inputs=`.

A call that overwrites some other tensor, such as a queue, is moved in the same way if nothing in between reads it.
"""

import ast
from collections.abc import Iterator, Sequence

from gradrepair.analysis.access import overlap, reads
from gradrepair.analysis.blocks import common_function, contains, loops_around, siblings, statement_in, statements_in
from gradrepair.analysis.flow import nested
from gradrepair.analysis.timeline import Timeline, leaves_of
from gradrepair.model import Candidate, EventKind, Fault, FaultKind, Idiom
from gradrepair.source import Workspace
from gradrepair_transforms._helpers.order.calls import callees, label, updates_scaler
from gradrepair_transforms._helpers.order.groups import Groups
from gradrepair_transforms._helpers.order.inputs import Restriction
from gradrepair_transforms._helpers.order.rewrites import Rewrites, listed
from gradrepair_transforms._helpers.order.splitting import loop_of_their_own, split_off


def propose(fault: Fault, workspace: Workspace) -> Iterator[Candidate]:
    if fault.kind not in (FaultKind.STEP_BEFORE_BACKWARD, FaultKind.OVERWRITTEN):
        return
    timeline = Timeline(fault, workspace)
    flow = common_function(timeline.backward.trail, *(each.trail for each in timeline.updates))
    backward = flow and statement_in(timeline.backward.trail, flow)
    if not flow or not backward or not timeline.updates:
        return
    updates = flow.in_order(statements_in((each.trail for each in timeline.updates), flow))
    found = siblings(flow.unit, backward, *updates)
    if not found:
        return
    block, (last, *places) = found
    groups = Groups(timeline, flow)
    if fault.kind is FaultKind.OVERWRITTEN:
        yield from _defer_write(groups, block[places[0] : last + 1])
    elif max(places) < last:
        yield from _defer(groups, block, updates, min(places), last)
    elif min(places) > last:
        yield from _second_loop(groups, block, [block[place] for place in places])


def _defer(
    groups: Groups, block: list[ast.stmt], updates: Sequence[ast.stmt], first: int, last: int
) -> Iterator[Candidate]:
    timeline, unit = groups.timeline, groups.flow.unit
    steps = [each for each in block[first:last] if any(contains(unit, each, update) for update in updates)]
    while first and groups.prepares(block[first - 1]):
        first -= 1
        steps.append(block[first])
    span, backward = block[first : last + 1], block[last]
    leaves = leaves_of(each for step in steps for each in timeline.under(step, EventKind.UPDATE))
    late = groups.with_followers(steps, span[:-1])
    rewrites = Rewrites()
    if any(timeline.under(each, EventKind.BACKWARD) for each in steps):
        if not split_off(groups, late, backward, rewrites):
            return
        needed = groups.restricted([each for each in span if each not in late], leaves)
    else:
        others = [each for each in span if each not in late]
        if not groups.can_pass(late, span) or _reads_new_weights(groups, backward, leaves):
            return
        needed = groups.restrictions_for(block, [*block[:first], *others, *late, *block[last + 1 :]], others, leaves)
        for each in list(late):
            # The scale must not change between the two steps; the later `update` serves both.
            if updates_scaler(each, backward) and ast.dump(each) in map(ast.dump, block[last + 1 :]):
                late.remove(each)
                rewrites[unit].remove(each)
        rewrites[unit].move(late, after=backward)
    if needed is not None:
        moved = listed(label(unit, each) for each in updates)
        summary = f"move {moved} after {label(unit, _innermost_backward(groups))}"
        yield _candidate(summary, rewrites, needed)


def _second_loop(groups: Groups, block: list[ast.stmt], steps: Sequence[ast.stmt]) -> Iterator[Candidate]:
    """Each pass updates its own network, which the later passes' backwards still need."""
    timeline, flow, unit = groups.timeline, groups.flow, groups.flow.unit
    loop = next(iter(loops_around(unit, steps[0])), None)
    if not isinstance(loop, ast.For) or loop.body is not block or set(timeline.stale) & set(timeline.under(loop)):
        return
    leaves = leaves_of(each for step in steps for each in timeline.under(step, EventKind.UPDATE))
    late = groups.with_followers(steps, block)
    per_pass = {path for each in block if each not in late for inner in nested(each) for path in flow.assigns(inner)}
    naming = [each for each in block[: block.index(late[0])] if isinstance(each, ast.Assign) and not callees(each)]
    naming = [each for each in naming if any(flow.depends(one, each) for one in late)]
    per_pass -= {path for each in naming for path in flow.assigns(each)}
    if any(overlap(reads(each), per_pass) or timeline.under(each, EventKind.BACKWARD) for each in [*naming, *late]):
        return
    consumed = frozenset(leaf for each in timeline.of_kind(EventKind.BACKWARD) for leaf in each.event.consumed)
    needed = groups.restricted(block, (leaves & consumed) - timeline.backward.event.consumed)
    if needed is None or timeline.header_builds(loop):
        return
    rewrites = Rewrites()
    for each in late:
        rewrites[unit].remove(each)
    rewrites[unit].insert_after(loop, loop_of_their_own(flow, loop, naming + late))
    yield _candidate(f"move {label(unit, steps[0])} into a loop of its own, after every backward", rewrites, needed)


def _defer_write(groups: Groups, span: Sequence[ast.stmt]) -> Iterator[Candidate]:
    flow, timeline = groups.flow, groups.timeline
    if len(span) < 2 or not groups.can_pass(span[:1], span):
        return
    write, *passed = span
    only_calls = all(isinstance(each, ast.Expr) or hasattr(each, "body") for each in nested(write))
    touched = {path.rpartition(".")[0] or path for path in reads(write)} - {"self", "torch"}
    feeds_loss = any(overlap(touched, reads(each, graph=True)) for each in passed)
    if only_calls and not feeds_loss and not timeline.under(write, EventKind.FORWARD):
        rewrites = Rewrites()
        rewrites[flow.unit].move([write], after=passed[-1])
        summary = f"move {label(flow.unit, write)} after {label(flow.unit, _innermost_backward(groups))}"
        yield rewrites.candidate(summary, idiom=Idiom.UNUSUAL)


def _reads_new_weights(groups: Groups, statement: ast.stmt, leaves: frozenset[int]) -> bool:
    """The statement with the backward also makes a forward pass on the updated weights."""
    timeline = groups.timeline
    forwards = statements_in((each.trail for each in timeline.under(statement, EventKind.FORWARD)), groups.flow)
    return any(groups.mentions(each, leaves) and not timeline.trains(each) for each in forwards)


def _innermost_backward(groups: Groups) -> ast.stmt:
    statement = statement_in(groups.timeline.backward.trail, groups.flow)
    assert statement
    return statement


def _candidate(summary: str, rewrites: Rewrites, needed: Sequence[Restriction]) -> Candidate:
    for restriction in needed:
        restriction.apply(rewrites)
    if len(needed) == 1:
        summary += f", and restrict that backward to {needed[0].names}"
    elif needed:
        summary += ", and restrict the backwards that it passes"
    return rewrites.candidate(summary)
