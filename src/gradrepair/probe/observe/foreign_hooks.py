"""Watches what is saved under the program's own hooks, without holding the memory that they are there to free."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any

import torch

from .. import internals
from . import memory
from .deterministic_mode import mode
from .patching import Function
from .saves import Change, Keeper, Saved, Saves


class _Packed:
    __slots__ = ("__weakref__", "recomputed", "saved", "theirs")

    def __init__(self, saved: Saved) -> None:
        self.saved = saved
        self.theirs: Any = None
        self.recomputed: Saved | None = None  # the same save, as the backward's run of a checkpointed block made it


class _Block:
    """One call of `checkpoint(use_reentrant=False)`. The graph holds it, so it must hold no node."""

    def __init__(self, saves: Saves) -> None:
        self._saves = saves
        self._first_node = internals.next_number()
        self._walked: set[int] = set()
        self._weights: dict[int, tuple[weakref.ref[torch.Tensor], Saved]] = {}
        self.packed: list[weakref.ref[_Packed]] = []

    def pack(self, tensor: torch.Tensor) -> _Packed:
        node = internals.base_of(tensor).grad_fn
        computed_here = node is not None and internals.number_of(node) >= self._first_node
        packed = _Packed(self._saves.pack(tensor, Keeper.NOBODY if computed_here else Keeper.HOOKS))
        self.packed.append(weakref.ref(packed))
        for weight in self._weights_behind(tensor):
            if id(weight) not in self._weights:
                self._weights[id(weight)] = weakref.ref(weight), self._saves.watch(weight, packed.saved)
        return packed

    def rewind(self, undo: ExitStack) -> None:
        """Give the parameters that were updated since the forward their old values, for the block's second run."""
        for reference, saved in self._weights.values():
            self._saves.note_use(saved)
            weight, copy = reference(), saved.copy
            if weight is None or copy is None or not (copy.write and copy.write.update and copy.has_new_bytes()):
                continue
            change = Change(saved, internals.running_node(), silent=True, unchecked=saved.has_new_version())
            if (old := self._saves.bridge(change, saved.as_saved(), None)) is not None:
                undo.callback(memory.set_data, weight, weight.detach())
                memory.set_data(weight, old)

    def _weights_behind(self, tensor: torch.Tensor) -> Iterator[torch.Tensor]:
        """The parameters from which this block computed the tensor. Some are never saved, as a bias is not."""
        waiting: list[Any] = [tensor.grad_fn]
        while waiting:
            node = waiting.pop()
            number = -1 if node is None else internals.number_of(node)
            if number == internals.LEAF_NUMBER:
                if type(getattr(node, "variable", None)) is torch.nn.Parameter:
                    yield node.variable
            elif number >= self._first_node and number not in self._walked:
                self._walked.add(number)
                waiting.extend(child for child, _ in node.next_functions)


class ForeignHooks:
    """A checkpointed block repeats its writes when it runs again, so the values that they destroy are taken then."""

    def __init__(self, saves: Saves) -> None:
        self._saves = saves
        self._thread = threading.local()  # `unpacking`: the block that a backward is asking, and what to undo after

    def around(self, pack: Function, unpack: Function) -> tuple[Function, Function]:
        """The hooks that take the place of these."""
        block = _Block(self._saves) if internals.is_checkpoint_hook(pack) else None
        recomputes = internals.is_recomputation_hook(pack)
        first_run = self._begin_second_run() if recomputes else iter(())

        def pack_both(tensor: torch.Tensor) -> _Packed:
            packed = _Packed(self._saves.pack(tensor, Keeper.HOOKS)) if block is None else block.pack(tensor)
            if (reference := next(first_run, None)) is not None and (earlier := reference()) is not None:
                earlier.recomputed = packed.saved
            packed.theirs = pack(tensor)
            return packed

        def unpack_both(packed: _Packed) -> Any:
            self._saves.note_use(packed.saved)
            with mode.as_in_forward(), ExitStack() as undo:
                undo.callback(setattr, self._thread, "unpacking", getattr(self._thread, "unpacking", None))
                self._thread.unpacking = None if block is None else (block, undo)
                theirs = unpack(packed.theirs)
            recomputed, packed.recomputed = packed.recomputed, None
            return self._checked(theirs, packed.saved, recomputed)

        if block is not None or recomputes:
            pack_both.__dict__ = vars(pack)  # PyTorch reads its own marks off the innermost hook
        return pack_both, unpack_both

    def _begin_second_run(self) -> Iterator[weakref.ref[_Packed]]:
        """Returns the saves of the block's first run, in order."""
        unpacking: tuple[_Block, ExitStack] | None = getattr(self._thread, "unpacking", None)
        if unpacking is None:
            return iter(())
        block, undo = unpacking
        block.rewind(undo)
        return iter(block.packed)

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
