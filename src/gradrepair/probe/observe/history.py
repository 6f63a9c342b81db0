"""The order of a run's backwards, zeroings and updates, and where its iterations begin."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Hashable

from ...model.evidence import EventKind
from .. import internals
from .trails import Trail

_LONGEST_ITERATION = 128  # backwards; a program that never updates must still come to an end


class Event:
    def __init__(self, index: int, kind: EventKind, trail: Trail, mask: int, optimizer: int | None, clock: int) -> None:
        self.index = index
        self.clock = clock  # how many backwards came before it
        self.kind = kind
        self.trail = trail
        self.mask = mask
        self.optimizer = optimizer
        self.number = internals.next_number()  # nodes with lower numbers were built before this event
        self.retains = False
        self.creates_graph = False
        self.returns_gradient = False  # it is `autograd.grad`
        self.consumers: dict[Hashable, int] = {}  # of a backward: who used which leaves' gradient

    @property
    def updater(self) -> Hashable:
        return self.trail if self.optimizer is None else self.optimizer

    @property
    def consumed(self) -> int:
        mask = 0
        for part in self.consumers.values():
            mask |= part
        return mask


class History:
    def __init__(self) -> None:
        self.events: list[Event] = []
        self.updates: list[Event] = []
        self.iteration = 1
        self.backwards = 0
        self.newest_number = 0  # of the last backward or update; no node above it can be old
        self._update_numbers: list[int] = []
        self._this_iteration: list[Event] = []

    def begins_iteration(self, trail: Trail, mask: int) -> bool:
        """Whether a backward repeats one of this iteration whose gradient has been used."""
        if len(self._this_iteration) >= _LONGEST_ITERATION:
            return True
        return any(earlier.trail == trail and earlier.consumed & mask for earlier in self._this_iteration)

    def next_iteration(self) -> None:
        self.iteration += 1
        if self.updates:
            self._this_iteration.clear()

    def backward(self, trail: Trail, mask: int) -> Event:
        event = self._add(EventKind.BACKWARD, trail, mask, None)
        self.backwards += 1
        if len(self._this_iteration) < _LONGEST_ITERATION:
            self._this_iteration.append(event)
        return event

    def zero(self, trail: Trail, mask: int, optimizer: int | None) -> None:
        self._add(EventKind.ZERO, trail, mask, optimizer)

    def update(self, trail: Trail, mask: int, optimizer: int | None) -> Event:
        last = self.events[-1] if self.events else None
        same_statement = last is not None and last.kind == EventKind.UPDATE and last.trail == trail
        if last and same_statement and optimizer is last.optimizer is None and last.number == internals.next_number():
            last.mask |= mask  # a loop over parameters is one update
            return last
        event = self._add(EventKind.UPDATE, trail, mask, optimizer)
        self.updates.append(event)
        self._update_numbers.append(event.number)
        return event

    def first_update_after(self, number: int) -> int:
        """The index in `updates` of the first that came after the node with this number was built."""
        return bisect_right(self._update_numbers, number)

    def _add(self, kind: EventKind, trail: Trail, mask: int, optimizer: int | None) -> Event:
        event = Event(len(self.events), kind, trail, mask, optimizer, self.backwards)
        self.events.append(event)
        if kind != EventKind.ZERO:
            self.newest_number = max(self.newest_number, event.number)
        return event
