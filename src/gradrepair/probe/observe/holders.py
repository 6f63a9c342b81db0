"""Finds the variables and containers that keep a graph from one iteration to the next."""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from types import FrameType
from typing import Any

import torch

from ...model.evidence import Holder
from .. import internals
from . import scope

_MOST_ENTRIES = 5000
_NESTING = 3
_OTHER_RESETS = ("reset_parameters", "reset_running_stats")


def find(frames: Iterable[FrameType], matters: Callable[[int], bool], old_below: int) -> tuple[Holder, ...]:
    """Holders of tensors whose node's number `matters`. Numbers under `old_below` count as old."""
    found = []
    for index, frame in enumerate(reversed(list(frames))):
        named = [reached for reached in scope.walk(frame) if not reached.is_item]
        for reached in named:
            held = [each for each in _tensors(reached.value, ()) if matters(each[0])]
            if held:
                _, containers, mixed = held[0]
                owner = None if reached.attribute is None else type(reached.owner).__name__
                found.append(
                    Holder(
                        frame=index,
                        expression=reached.expression,
                        owner=owner,
                        attribute=reached.attribute,
                        containers=containers,
                        mixed=mixed,
                        old=sum(number < old_below for number, _, _ in held),
                        reset_method=_reset_method(reached.owner) if owner else None,
                        module=_outermost_module(reached, named),
                        beside=_lists_beside(reached, named),
                    )
                )
    return tuple(found)


def _outermost_module(holder: scope.Reached, named: Sequence[scope.Reached]) -> str | None:
    if not scope.is_module(holder.owner):
        return None
    around = (each for each in named if holder.expression.startswith((f"{each.expression}.", f"{each.expression}[")))
    modules = (each for each in around if scope.is_module(each.value))
    return next(
        (each.expression for each in modules if any(holder.owner is part for part in each.value.modules())), None
    )


def _lists_beside(holder: scope.Reached, named: Sequence[scope.Reached]) -> tuple[str, ...]:
    """The other lists that are as long as the holder, and so may be filled in step with it."""
    if type(holder.value) not in (list, deque):
        return ()
    lists = (each for each in named if type(each.value) in (list, deque) and each.value is not holder.value)
    return tuple(each.expression for each in lists if len(each.value) == len(holder.value))


def _reset_method(owner: Any) -> str | None:
    """The name of the method that starts the object's state afresh, if it has one."""
    names = (name for each in type(owner).__mro__ for name in vars(each) if name.startswith("reset"))
    return min((name for name in names if name not in _OTHER_RESETS), key=len, default=None)


def _tensors(value: Any, around: tuple[str, ...], mixed: bool = False) -> Iterator[tuple[int, tuple[str, ...], bool]]:
    """The node number of each tensor in a value, the containers around it, and whether it has other company."""
    kind = type(value)
    if issubclass(kind, torch.Tensor):
        try:
            node = value.grad_fn
        except RuntimeError:  # a view that autograd has given up on
            return
        if node is not None:
            yield internals.number_of(node), around, mixed
        return
    name = next((each.__name__ for each in (*scope.SEQUENCES, dict) if issubclass(kind, each)), None)
    if name is None or len(around) == _NESTING:
        return
    entries = list(itertools.islice(dict.values(value) if name == "dict" else value, _MOST_ENTRIES))
    mixed = not all(issubclass(type(entry), torch.Tensor) for entry in entries)
    for entry in entries:
        if not isinstance(entry, (int, float, str)):
            yield from _tensors(entry, (*around, name), mixed)
