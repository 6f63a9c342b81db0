"""What some memory held when autograd saved it, kept at the least cost that still tells a change and can undo it."""

from __future__ import annotations

from typing import TYPE_CHECKING

import torch

from .. import internals
from . import memory
from .checksum import Checksum

if TYPE_CHECKING:
    from .saves import Write


class Copy:
    """Begins as a checksum, and takes the bytes when told that a write is coming. An unannounced write loses them.

    Saves of the same view at the same version share one.
    """

    __slots__ = (
        "__weakref__",
        "_bytes",
        "_checksum",
        "_held",
        "_weak",
        "nbytes",
        "overwritten",
        "version",
        "wanted",
        "write",
    )

    def __init__(self, tensor: torch.Tensor, version: int, *, lazy: bool) -> None:
        compact = memory.compact(tensor)
        self._held: torch.Tensor | None = compact
        self._weak: memory.WeakTensor | None = None
        self._bytes = None if lazy else memory.snapshot(compact)
        self._checksum = Checksum(compact) if lazy else None
        self.nbytes = compact.nbytes
        self.version = version
        self.wanted = False  # some save has no other way to get these values back
        self.overwritten = False  # seen to have changed, which still counts once the memory is gone
        self.write: Write | None = None

    def original(self) -> torch.Tensor | None:
        """The memory as it is now. None if it is gone: dropped by the program, or emptied, as FSDP empties it."""
        if self._held is not None:
            return self._held if memory.address(self._held) else None
        assert self._weak is not None
        return self._weak()

    def lies_at(self, address: int) -> bool:
        original = self._held if self._held is not None else self.original()
        return original is not None and memory.address(original) == address

    def let_go(self) -> None:
        """Stop keeping the memory alive."""
        if self._held is not None:
            self._weak, self._held = self._weak or memory.WeakTensor(self._held), None

    def hold(self) -> None:
        """Keep the memory alive again, if it still is."""
        if self._held is None:
            self._held = self.original()

    def equals(self, tensor: torch.Tensor) -> bool:
        if self._bytes is not None:
            return memory.same_bytes(tensor, self._bytes)
        assert self._checksum is not None
        return self._checksum.matches(tensor)

    def has_new_version(self) -> bool:
        counter = self._held if self._weak is None else self._weak.counter
        assert counter is not None
        return internals.version(counter) != self.version

    def has_new_bytes(self) -> bool:
        original = self.original()
        return self.overwritten if original is None else not self.equals(original)

    def is_outdated(self) -> bool:
        return self.has_new_version() or self.has_new_bytes()

    def is_unchanged_whole(self) -> bool:
        """Whether nothing in the storage has changed. Of a view, that is unknown."""
        original = self.original()
        return original is not None and memory.fills_its_storage(original) and self.equals(original)

    def preserve(self) -> bool:
        """Take the bytes, to host memory. False if they are lost."""
        if self._bytes is None and (original := self.original()) is not None and self.equals(original):
            with internals.without_dispatch_modes():
                self._bytes, self._checksum = memory.snapshot(original), None
        return self._bytes is not None

    def values(self, device: torch.device, *, shared: bool) -> torch.Tensor | None:
        """The values as they were saved, or None if they are lost. With `shared`, a write to them may lose them."""
        if self._bytes is not None:
            return self._bytes.to(device, copy=not shared)
        original = self.original()
        return original if original is not None and self.equals(original) else None
