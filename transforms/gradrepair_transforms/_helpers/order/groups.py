"""Sorts a block's statements by the update that they belong to, and checks a new order against the evidence."""

import ast
from collections.abc import Collection, Sequence

from gradrepair.analysis.access import inside
from gradrepair.analysis.blocks import may_leave
from gradrepair.analysis.flow import Flow, nested
from gradrepair.analysis.timeline import Moment, Timeline, leaves_of
from gradrepair.model import EventKind
from gradrepair_transforms._helpers.order.calls import callees
from gradrepair_transforms._helpers.order.inputs import Restriction, restrictions

_PREPARING = frozenset(
    {"clip_grad_norm", "clip_grad_norm_", "clip_grad_value_", "clip_gradients", "unscale_", "unscale_gradients"}
)
_SWITCHES = ("requires_grad", ".train(", ".eval(", "toggle_optimizer")


class Groups:
    def __init__(self, timeline: Timeline, flow: Flow) -> None:
        self.timeline, self.flow = timeline, flow
        self._spellings = timeline.spellings.get(flow, ())

    def mentions(self, statement: ast.stmt, leaves: frozenset[int]) -> bool:
        """The statement reads a name that stands for some of these leaves and no others."""
        names = [each.expression for each in self._spellings if each.leaves and each.leaves <= leaves]
        paths = {path for each in nested(statement) for path in self.flow.reads(each)}
        return any(inside(path, name) for path in paths for name in names)

    def prepares(self, statement: ast.stmt) -> bool:
        """Unscales or clips gradients."""
        return not self.timeline.under(statement) and bool(callees(statement) & _PREPARING)

    def follows_step(self, statement: ast.stmt, leaves: frozenset[int], step: Sequence[ast.stmt]) -> bool:
        """The statement has to stay after these, which update the leaves."""
        if any(self.flow.depends(statement, each) for each in step):
            return True
        if managed := leaves_of(self.timeline.under(statement, EventKind.UPDATE, EventKind.ZERO)):
            return bool(managed & leaves)
        if any(switch in self.flow.unit.source(statement) for switch in _SWITCHES):
            return False
        return self.mentions(statement, leaves) or self._schedules(statement)

    def with_followers(self, steps: Sequence[ast.stmt], span: Sequence[ast.stmt]) -> list[ast.stmt]:
        """The statements of the span that make the steps, and those after them that have to stay so."""
        timeline = self.timeline
        group: list[ast.stmt] = []
        updated: frozenset[int] = frozenset()
        for statement in span:
            # A zeroing for the failing backward belongs to that, even if it is of the same weights.
            for_backward = leaves_of(timeline.under(statement, EventKind.ZERO)) & timeline.backward.event.consumed
            if statement in steps or (group and not for_backward and self.follows_step(statement, updated, group)):
                group.append(statement)
                updated |= leaves_of(timeline.under(statement, EventKind.UPDATE))
        return group

    def start_of_update(self, block: Sequence[ast.stmt], update: int) -> int:
        """Where the group of the fault's update begins in the block: at its backward, or the zeroing just before."""
        timeline = self.timeline
        feeding = (
            index
            for index in range(update + 1)
            if any(each.event.consumed & timeline.updated for each in timeline.under(block[index], EventKind.BACKWARD))
        )
        start = next(feeding, update)
        while start and (before := timeline.under(block[start - 1])):
            if any(each.kind is not EventKind.ZERO or not each.event.leaves <= timeline.updated for each in before):
                break
            start -= 1
        stale = [index for index in range(update) if set(timeline.stale) & set(timeline.under(block[index]))]
        return max([start, *(index + 1 for index in stale)])

    def with_prerequisites(self, span: list[ast.stmt], backward: ast.stmt, trained: frozenset[int]) -> list[ast.stmt]:
        """The backward, the statements of the span that it needs, and all after it."""
        group = span[span.index(backward) :] if backward in span else []
        for statement in reversed(span[: len(span) - len(group)]):
            zeroes = leaves_of(self.timeline.under(statement, EventKind.ZERO)) & trained
            by_hand = not self.timeline.under(statement) and self.mentions(statement, trained)
            if zeroes or by_hand or any(self.flow.depends(each, statement) for each in group):
                group.insert(0, statement)
        return group

    def can_pass(self, late: Collection[ast.stmt], span: Sequence[ast.stmt]) -> bool:
        """As far as names tell, the late statements of the span can run after its others."""
        others = [each for each in span if each not in late]
        return not any(map(may_leave, span)) and not any(
            self.flow.depends(other, each)
            for each in late
            for other in others
            if self.flow.position[other] > self.flow.position[each]
        )

    def restrictions_for(
        self, block: Sequence[ast.stmt], order: Sequence[ast.stmt], passed: Sequence[ast.stmt], leaves: frozenset[int]
    ) -> list[Restriction] | None:
        """What it takes for the new order to keep every gradient; None if `inputs=` cannot do it.

        The backwards in `passed` change sides with an update of `leaves`.
        """
        moments = self.timeline.reordered(block, order)
        if self.timeline.same_gradients(moments):
            return []
        return self.restricted(passed, leaves, moments)

    def restricted(
        self, passed: Sequence[ast.stmt], leaves: frozenset[int], moments: Sequence[Moment] | None = None
    ) -> list[Restriction] | None:
        """Keep the backwards of these statements away from the leaves.

        Given the events in their new order, which can then be checked, a backward may keep those that it is for.
        """
        backwards = [each for statement in passed for each in self.timeline.under(statement, EventKind.BACKWARD)]
        failing = self.timeline.backward.index
        backwards.sort(key=lambda each: (bool(each.event.consumed), -abs(each.index - failing)))  # the last one stays
        nearest = {each.trail[-1]: each for each in backwards if each.event.leaves & leaves}.values()
        unwanted = {each: leaves if moments is None else leaves - each.event.consumed for each in nearest}
        reaching = [each for each in nearest if each.event.leaves & unwanted[each]]
        if moments is not None and not self.timeline.same_gradients(moments, [each.trail[-1] for each in reaching]):
            return None
        found = [restrictions(self.timeline, each, unwanted[each]) for each in reaching]
        return [ways[0] for ways in found] if all(found) else None

    def _schedules(self, statement: ast.stmt) -> bool:
        """A scheduler's `step` or a scaler's `update`, which leave no event."""
        return not self.timeline.under(statement) and bool(callees(statement) & {"step", "update"})
