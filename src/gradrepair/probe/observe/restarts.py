"""Starts carried state afresh at given statements, as the reference of the meaning `reset`."""

from __future__ import annotations

import copy
from collections import deque
from collections.abc import Iterable, Sequence
from types import FrameType
from typing import Any

import torch

from ..records import Restart
from . import scope, variables

_UNSET = object()


class Restarts:
    def __init__(self, restarts: Iterable[Sequence[Any]]) -> None:
        self._by_path: dict[str, list[_Restarter]] = {}
        for fields in restarts:
            restart = Restart(*fields)
            restarter = _Restarter(restart)
            self._by_path.setdefault(restart.path, []).append(restarter)
            if restart.attributes:  # an evaluation before the loop would already have changed a layer's state
                torch.nn.modules.module.register_module_forward_pre_hook(restarter.note_attributes)

    def on_line(self, path: str, frame: FrameType, finished_line: int, returns: bool) -> None:
        """The frame goes on from one line to another, or returns."""
        for restarter in self._by_path.get(path, ()):
            restarter.on_line(frame, finished_line, returns)


class _Restarter:
    """Notes each holder's value the first time that it meets it, and puts a copy of that back at the statement."""

    def __init__(self, restart: Restart) -> None:
        self._restart = restart
        self._variables: dict[str, Any] = {}
        self._attributes: dict[tuple[int, str], tuple[Any, Any]] = {}  # with the owner, so that its id stays its own
        self._has_begun = False

    def on_line(self, frame: FrameType, finished_line: int, returns: bool) -> None:
        restart = self._restart
        if frame.f_lineno == restart.since_line and not self._has_begun:
            self._has_begun = True
            self._note(frame, self._objects(frame))
        was_inside = restart.first_line <= finished_line <= restart.last_line
        is_inside = restart.first_line <= frame.f_lineno <= restart.last_line and not returns
        # A comprehension or a lambda within the statement has a frame of its own, which also returns from there.
        is_nested = frame.f_code.co_firstlineno >= restart.first_line and frame.f_code.co_name != "<module>"
        if was_inside != is_inside and was_inside == restart.after and not is_nested:
            self._start_afresh(frame)

    def note_attributes(self, owner: Any, *_: Any) -> None:
        for name in self._names_in(owner):
            if (id(owner), name) not in self._attributes:
                self._attributes[id(owner), name] = owner, _copied(getattr(owner, name, _UNSET))

    def _note(self, frame: FrameType, objects: Iterable[Any]) -> None:
        for name in self._restart.variables:
            if name not in self._variables:
                self._variables[name] = _copied(_value(frame, name))
        for owner in objects:
            self.note_attributes(owner)

    def _start_afresh(self, frame: FrameType) -> None:
        restart, objects = self._restart, self._objects(frame)
        self._note(frame, objects)
        for expression in restart.emptied:
            eval(expression, frame.f_globals, dict(frame.f_locals)).clear()
        if restart.cloned:
            _assign(frame, restart.cloned, _value(frame, restart.cloned).clone())
        for name, first in self._variables.items():
            if first is not _UNSET:
                _assign(frame, name, _copied(first))
        for owner, name in [(each, name) for each in objects for name in self._names_in(each)]:
            if (first := self._attributes[id(owner), name][1]) is not _UNSET:
                setattr(owner, name, _copied(first))
            elif hasattr(owner, name):
                delattr(owner, name)

    def _objects(self, frame: FrameType) -> list[Any]:
        """Those whose attributes may start afresh here: `self`, or all that the frame can reach."""
        if not self._restart.attributes:
            return []
        if self._restart.of_self:
            return [frame.f_locals.get(name) for name in frame.f_code.co_varnames[:1]]
        reached = [each.value for each in scope.walk(frame)]
        layers = (layer for each in reached if scope.is_module(each) for layer in each.modules())
        return list({id(each): each for each in (*reached, *layers)}.values())

    def _names_in(self, owner: Any) -> list[str]:
        classes = {base.__name__ for base in type(owner).__mro__}
        pairs = (key.split(".") for key in self._restart.attributes)
        return [name for kind, name in pairs if kind in classes]


def _is_local(frame: FrameType, name: str) -> bool:
    code = frame.f_code
    return name in (*code.co_varnames, *code.co_cellvars, *code.co_freevars)


def _value(frame: FrameType, name: str) -> Any:
    return (frame.f_locals if _is_local(frame, name) else frame.f_globals).get(name, _UNSET)


def _assign(frame: FrameType, name: str, value: Any) -> None:
    if _is_local(frame, name):
        variables.rebind(frame, name, value)
    else:
        frame.f_globals[name] = value


def _copied(value: Any) -> Any:
    """A value that no later write reaches. A tensor that is trained stays itself, to get its gradient."""
    if isinstance(value, torch.Tensor):
        if value.requires_grad:
            return value
        return copy.deepcopy(value) if isinstance(value, torch.nn.Parameter) else value.clone()
    if isinstance(value, tuple):
        return getattr(value, "_make", type(value))(map(_copied, value))
    if isinstance(value, (list, deque, dict)):
        duplicate = copy.copy(value)
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            duplicate[key] = _copied(value[key])
        return duplicate
    return value
