"""Replaces functions wherever code that is already loaded keeps them, as a warm server's modules do with `open`."""

from __future__ import annotations

import contextlib
import functools
import gc
import sys
from collections.abc import Iterator
from types import CellType, FunctionType
from typing import Any


def holders(functions: tuple[Any, ...]) -> list[Any]:
    """All that refers to one of them, except the built-in modules that they come from."""
    sources = [vars(sys.modules[name]) for name in ("posix", "_io")]
    with _thawed():
        found = [holder for holder in gc.get_referrers(*functions) if not any(holder is source for source in sources)]
        # A function's defaults and a class's namespace can be changed only through their owner.
        owned = [part for part in found if type(part) is tuple or (type(part) is dict and "__module__" in part)]
        owners = [owner for owner in gc.get_referrers(*owned) if issubclass(type(owner), (type, FunctionType))]
    return owners + found


def rebind(found: list[Any], replacements: dict[int, Any]) -> None:
    """`replacements` are by the `id` of the original."""

    def new(value: Any) -> Any:
        return replacements.get(id(value), value)

    def changes(namespace: Any) -> dict[Any, Any]:
        return {name: new(value) for name, value in list(namespace.items()) if id(value) in replacements}

    for holder in found:
        kind = type(holder)
        if issubclass(kind, type):
            for name, value in changes(vars(holder)).items():
                type.__setattr__(holder, name, value)
        elif kind is FunctionType:
            holder.__defaults__ = holder.__defaults__ and tuple(map(new, holder.__defaults__))
        elif issubclass(kind, dict):
            holder.update(changes(holder))
        elif kind is list:
            holder[:] = map(new, holder)
        elif kind is CellType:
            holder.cell_contents = new(holder.cell_contents)
        elif kind is staticmethod:
            holder.__init__(new(holder.__func__))
        elif kind is functools.partial:
            holder.__setstate__((new(holder.func), holder.args, holder.keywords, vars(holder)))
        else:
            with contextlib.suppress(TypeError):  # it has no attributes of its own
                vars(holder).update(changes(vars(holder)))


@contextlib.contextmanager
def _thawed() -> Iterator[None]:
    """The collector does not search what the server froze."""
    frozen = gc.get_freeze_count() > 0
    collecting = gc.isenabled()
    gc.disable()
    gc.unfreeze()
    try:
        yield
    finally:
        if frozen:
            gc.freeze()
        if collecting:
            gc.enable()
