"""Watches what is saved under the program's own hooks, without holding the memory that they are there to free."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Iterator
from typing import Any

import torch

from .. import internals
from . import memory
from .deterministic_mode import mode
from .patching import Function
from .saves import Keeper, Saved, Saves


class _Packed:
    __slots__ = ("__weakref__", "recomputed", "saved", "theirs")

    def __init__(self, saved: Saved) -> None:
        self.saved = saved
        self.theirs: Any = None
        self.recomputed: Saved | None = None  # the same save, as the backward's run of a checkpointed block made it


class ForeignHooks:
    """A checkpointed block repeats its writes when it runs again, so the values that they destroy are taken then."""

    def __init__(self, saves: Saves) -> None:
        self._saves = saves
        self._thread = threading.local()  # `unpacking`: the saves of the block that a backward is asking for

    def around(self, pack: Function, unpack: Function) -> tuple[Function, Function]:
        """The hooks that take the place of these."""
        first_node = internals.next_number() if internals.is_checkpoint_hook(pack) else None
        block: list[weakref.ref[_Packed]] = []
        first_run: Iterator[weakref.ref[_Packed]] = iter(())
        if internals.is_recomputation_hook(pack):
            first_run = iter(getattr(self._thread, "unpacking", ()))

        def pack_both(tensor: torch.Tensor) -> _Packed:
            dropped = first_node is not None and _is_computed_since(tensor, first_node)
            packed = _Packed(self._saves.pack(tensor, Keeper.NOBODY if dropped else Keeper.HOOKS))
            if first_node is not None:
                block.append(weakref.ref(packed))
            if (reference := next(first_run, None)) is not None and (earlier := reference()) is not None:
                earlier.recomputed = packed.saved
            packed.theirs = pack(tensor)
            return packed

        def unpack_both(packed: _Packed) -> Any:
            outer, self._thread.unpacking = getattr(self._thread, "unpacking", ()), block
            try:
                with mode.as_in_forward():
                    theirs = unpack(packed.theirs)
            finally:
                self._thread.unpacking = outer
            recomputed, packed.recomputed = packed.recomputed, None
            return self._checked(theirs, packed.saved, recomputed)

        if first_node is not None or internals.is_recomputation_hook(pack):
            pack_both.__dict__ = vars(pack)  # PyTorch reads its own marks off the innermost hook
        return pack_both, unpack_both

    def _checked(self, theirs: torch.Tensor, saved: Saved, recomputed: Saved | None) -> Any:
        """What the backward gets in place of the tensor that their hook has unpacked."""
        change = self._saves.change(saved) or (None if recomputed is None else self._saves.change(recomputed))
        if change is None or saved.copy is None or saved.copy.equals(memory.compact(theirs)):
            return theirs
        as_saved = saved.as_saved()
        if as_saved is None and recomputed is not None:
            again = recomputed.as_saved(shared=True)
            as_saved = again if again is not None and saved.copy.equals(memory.compact(again)) else None
        # Hooks turn PyTorch's own check off, but a write that it would have caught is still no trick.
        change.saved, change.unchecked, change.silent = saved, not change.silent, True
        return self._saves.bridge(change, as_saved, theirs)


def _is_computed_since(tensor: torch.Tensor, first_node: int) -> bool:
    node = internals.base_of(tensor).grad_fn
    return node is not None and internals.number_of(node) >= first_node
