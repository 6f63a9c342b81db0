"""The evidence of a fault of order: the events around it, and the names of the weights and state involved."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from gradrepair.model import Crossing, Event, EventKind, Evidence, Holder, Spelling
from gradrepair.static._interpreter.graph import Node, Step, Variable
from gradrepair.static._old_graph import OldGraph
from gradrepair.static._scopes import Named, Scopes
from gradrepair.static._sites import stack_of


class Timeline:
    """Turns a walk's tape into the events, crossings and names that transforms read."""

    def __init__(self, old: OldGraph, seen: Mapping[int, Scopes]) -> None:
        self._old, self._seen = old, seen
        self._tape, self._backward, self._freeing = old.tape, old.backward, old.freeing
        self._numbers: dict[Variable, int] = {}

    def add_to(self, evidence: Evidence) -> Evidence:
        events: list[Event] = []
        index: dict[Node | Step, int] = {}
        moments: list[Node | Step] = [*self._tape.nodes, *self._tape.steps]
        for moment in sorted(moments, key=lambda moment: moment.time):
            event = (
                Event(EventKind.FORWARD, stack_of(moment.place)) if isinstance(moment, Node) else self._event(moment)
            )
            if not events or event != events[-1] or isinstance(moment, Step):
                events.append(event)
            index[moment] = len(events) - 1
        crossings = (
            Crossing(
                stack_of(made.place), stack_of((user or self._backward).place), self._number(self._old.reach[made])
            )
            for made, user in self._old.crossings
        )
        return replace(
            evidence,
            events=tuple(events),
            backward_event=index.get(self._backward),
            update_events=tuple(index[step] for step in self._old.updates),
            freeing_event=index[self._freeing] if self._freeing else None,
            stale_events=tuple(dict.fromkeys(index[node] for node in self._old.region if node in index)),
            crossings=tuple(dict.fromkeys(crossings)),
            spellings=self._spellings(self._backward),
            freeing_spellings=self._spellings(self._freeing) if self._freeing else (),
            holders=self._holders(),
        )

    def _number(self, leaves: Iterable[Variable]) -> frozenset[int]:
        return frozenset(self._numbers.setdefault(leaf, len(self._numbers)) for leaf in leaves)

    def _event(self, step: Step) -> Event:
        consumed = frozenset().union(*self._tape.consumers(step).values())
        leaves = self._number(step.leaves)
        return Event(step.kind, stack_of(step.place), leaves, self._number(consumed), step.optimizer, step.retains)

    def _spellings(self, backward: Step) -> tuple[tuple[Spelling, ...], ...]:
        def spell(frame: list[Named]) -> Iterable[Spelling]:
            for named in sorted(frame, key=lambda named: len(named.expression)):
                leaves = [variable for variable in named.variables if variable in self._numbers]
                if leaves and not named.nodes and named.containers in ((), ("list",), ("tuple",)):
                    yield Spelling(named.expression, named.kind, self._number(leaves), named.frozen)

        return tuple(tuple(spell(frame)) for frame in self._seen.get(backward.time, []))

    def _holders(self) -> tuple[Holder, ...]:
        made = {node.place for node, _ in self._old.crossings}
        holders = []
        for number, frame in enumerate(self._seen.get(self._backward.time, [])):
            for named in frame:
                nodes = [node for node in named.nodes if node.place in made]
                if nodes and not named.is_item:
                    old = sum(node.time < self._old.since for node in nodes)
                    holders.append(
                        Holder(number, named.expression, named.owner, named.attribute, named.containers, old=old)
                    )
        return tuple(holders)
