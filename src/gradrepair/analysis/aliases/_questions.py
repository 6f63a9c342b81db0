"""What a walk is asked, what it finds out, and what it needs to know of the rest of the project."""

import ast
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Protocol

from gradrepair.analysis.aliases._sharing import NEW, Holder, Kind, Value
from gradrepair.analysis.callables import (
    Callables,
    Thing,
)
from gradrepair.analysis.project import Scope

ORIGINAL, COPY = Holder(Kind.SIDE, "original"), Holder(Kind.SIDE, "copy")


@dataclass(frozen=True)
class Effect:
    """What a call of a function may do, in terms of its arguments, its result, attributes and outer variables."""

    partners: Mapping[Holder, Value] = field(default_factory=dict)
    reads: Value = NEW
    writes: Value = NEW
    places: int = 0  # the length of the tuple that it always returns, or 0
    any_length: bool = False  # the two places are the first element of a tuple, and all the others
    shared: Value = NEW  # all that had a second holder at some time


@dataclass(frozen=True)
class Copy:
    """A value that is a copy in one version of the program, and the original itself in the other."""

    original: ast.expr
    made_by: ast.AST  # the call of `clone`; the original itself, where it is the other version that copies
    besides: str | None = None  # a copy of this variable's own tensor is no matter


@dataclass(frozen=True)
class Question:
    """What the patch changes. A walk with no question only finds the function's effect."""

    lost_writes: frozenset[ast.AST] = frozenset()  # writes, and calls that write, which no longer do
    lost_layers: frozenset[ast.Call] = frozenset()  # made layers that no longer work in place
    lost_parameters: frozenset[tuple[Scope, str]] = frozenset()  # arguments that no longer see a write
    rebound: Mapping[ast.AST, frozenset[str]] = field(default_factory=dict)  # by statement: what is given the result
    reshapes: bool = False  # the lost write changes a shape, which only the very same tensor sees
    copy: Copy | None = None
    never_saw_it: Callable[[ast.Call], bool] = lambda call: False  # PyTorch refuses the write for this caller
    spared_calls: frozenset[ast.AST] = frozenset()  # of the lost layers, where other names are meant to miss the write


class Noticed(Exception):
    """A holder whose value the patch changes may be read: at `node`, or at any later time if `is_read` is False."""

    def __init__(self, holder: Holder, node: ast.AST, *, is_read: bool) -> None:
        self.holder, self.node, self.is_read = holder, node, is_read


class World(Protocol):
    callables: Callables

    def effect(self, scope: Scope) -> Effect: ...
    def hook_on(self, module: Thing, *, output: bool) -> Holder | None: ...
    def is_sole_holder(self, holder: Holder) -> bool: ...
    def is_only_described(self, node: ast.expr) -> bool: ...
    def was_seen_to_compute(self, call: ast.Call) -> bool: ...
