"""Which variables and attributes may share memory at one point of a function."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple


class Kind(Enum):
    VARIABLE = auto()
    REST = auto()  # of a variable that is read as `x[0]` or `x[1:]`: all but its first element
    ATTRIBUTE = auto()  # of any object: attributes are told apart by their name alone
    EARLIER = auto()  # whoever else held an attribute's or outer variable's value when the function began
    ARGUMENT = auto()  # the caller's hold on what it passed
    RESULT = auto()  # the caller's hold on what is returned, or on one place of a returned tuple
    OUTSIDE = auto()  # a hook, a generator's consumer or unknown code, by description
    SIDE = auto()  # marks the original or the copy of the one copy that is in question
    TEMPORARY = auto()


class Holder(NamedTuple):
    kind: Kind
    name: str
    of: object = None  # the scope of a variable; the holder that an earlier one stands behind


Value = frozenset[Holder]
"""The holders that an expression's value is, views or contains. Empty for a new tensor."""

NEW: Value = frozenset()


class FirstAndRest(list[Value]):
    """The two parts of a tuple whose length is not known: its first element, and all the others."""


def first_and_rest(parts: list[Value]) -> FirstAndRest:
    return FirstAndRest([parts[0], union(parts[1:])])


def union(values: Iterable[Value]) -> Value:
    return NEW.union(*values)


@dataclass
class Sharing:
    """The relation is symmetric but not transitive: two pieces of a split each share memory only with the whole."""

    partners: dict[Holder, Value] = field(default_factory=dict)
    stale: Value = NEW  # they would have seen a write that the patch keeps from them
    replaced: Value = NEW  # attributes and outer variables that have a new value on every way here

    def copy(self) -> "Sharing":
        return Sharing(dict(self.partners), self.stale, self.replaced)

    def around(self, value: Value) -> Value:
        """All that may share memory with the value."""
        return value.union(*(self.partners.get(holder, NEW) for holder in value))

    def link(self, holder: Holder, others: Value) -> None:
        others -= {holder}
        if others:
            self.partners[holder] = self.partners.get(holder, NEW) | others
        for other in others:
            self.partners[other] = self.partners.get(other, NEW) | {holder}

    def forget(self, holder: Holder) -> None:
        for other in self.partners.pop(holder, NEW):
            self.partners[other] -= {holder}
            if not self.partners[other]:
                del self.partners[other]
        self.stale -= {holder}


def joined(states: Iterable[Sharing | None]) -> Sharing | None:
    """What may hold after any of several ways. None stands for a way that does not come here."""
    first, *others = [state for state in states if state] or [None]  # type: ignore[list-item]
    if first is None:
        return None
    result = first.copy()
    for state in others:
        for holder, partners in state.partners.items():
            result.partners[holder] = result.partners.get(holder, NEW) | partners
        result.stale |= state.stale
        result.replaced &= state.replaced
    return result
