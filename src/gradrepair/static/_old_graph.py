"""The part of a backward's graph that is old: freed by an earlier backward, or built before an update of its leaves."""

from collections.abc import Iterable, Iterator

from gradrepair.model import EventKind
from gradrepair.static._interpreter.graph import Hazard, Node, Step, Variable
from gradrepair.static._interpreter.tape import Tape

_MOST_CROSSINGS = 32

Leaves = frozenset[Variable]


class OldGraph:
    """An *old value* is a node at which the backward passes from new graph into old."""

    def __init__(self, tape: Tape, hazard: Hazard) -> None:
        assert hazard.node and hazard.backward
        self.tape, self.backward = tape, hazard.backward
        self.nodes = hazard.graph[::-1]  # all that the backward crosses, oldest first
        freed_by = hazard.node.freed_by
        self.freeing = freed_by if freed_by and freed_by.time < self.backward.time else None
        self.since = min(event.time for event in (hazard.write, self.freeing) if event)  # graph before this is old

        self.reach: dict[Node, Leaves] = {}
        leading = {hazard.node}
        for node in self.nodes:
            self.reach[node] = self.leaves_of(node.inputs)
            if self._is_spoilt(node) or not leading.isdisjoint(node.inputs):
                leading.add(node)
        self.region = [node for node in self.nodes if node in leading and node.time < self.since]  # leads to the fault
        old = set(self.region)
        crossings: list[tuple[Node, Node | None]] = [
            (edge, user)
            for user in hazard.graph
            if user.time > self.since
            for edge in user.inputs
            if isinstance(edge, Node) and edge in old
        ]
        # Each old value with a new node that builds on it; with None if the loss itself is old.
        self.crossings = crossings[:_MOST_CROSSINGS] or [(self.region[-1], None)]
        self.values = list(dict.fromkeys(value for value, _ in self.crossings))
        self.leaves = self.leaves_of([*self.values, *filter(None, [hazard.variable])])
        self.updates = [step for step in self.updates_after(hazard.node.time) if step.time < self.backward.time]

    def leaves_of(self, edges: Iterable[Node | Variable]) -> Leaves:
        """The leaves that these edges lead to. A chain of nodes shares one set."""
        parts = [self.reach.get(edge, frozenset()) if isinstance(edge, Node) else frozenset([edge]) for edge in edges]
        return parts[0] if len(parts) == 1 else frozenset().union(*parts)

    def updates_after(self, time: int) -> Iterator[Step]:
        """The updates of the leaves behind the old values."""
        steps = (step for step in self.tape.steps if step.kind is EventKind.UPDATE and step.time > time)
        return (step for step in steps if not self.leaves.isdisjoint(step.leaves))

    def is_of_this_pass(self) -> bool:
        """Whether it is old only for a gradient that was taken on the way to this loss."""
        if self.updates or not (self.freeing and self.freeing.returns_gradient):
            return False
        between = (step for step in self.tape.steps if self.freeing.time <= step.time < self.backward.time)
        return all(step.place != self.backward.place for step in between)

    def _is_spoilt(self, node: Node) -> bool:
        """Whether what the node saved is gone or updated by the time of the backward."""
        if node.holds and node.freed_by and node.freed_by.time < self.backward.time:
            return True
        writes = (write for _, storage, seen in node.saved for write in storage.writes[seen : seen + 1])
        return any(write.update and write.time < self.backward.time for write in writes)
