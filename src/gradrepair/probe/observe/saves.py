"""Keeps a copy of everything that autograd saves, notices when the original changes, and hands out the copy then."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch

from .. import internals
from ..records import Plan
from . import memory
from .history import Event
from .trails import Trail, Trails


@dataclass
class Write:
    trail: Trail
    operation: str = ""
    update: Event | None = None  # set if the write updated a leaf
    leaf_mask: int = 0
    module: str = ""
    flag: Trail = ()
    aliases: list[list[str]] | None = None
    by_backward: bool = False  # a custom backward keeps a table of its own up to date
    behind: tuple[int, ...] = ()  # if it went through a detached alias: the numbers of the nodes whose value it changed
    number: int = 0  # nodes with lower numbers were built before it


class Copy:
    """What some memory held when it was saved. Saves of the same view at the same version share one."""

    __slots__ = ("__weakref__", "bytes", "tensor", "version", "write")

    def __init__(self, tensor: torch.Tensor, version: int) -> None:
        self.tensor = memory.compact(tensor)
        self.version = version
        self.bytes = memory.snapshot(self.tensor)
        self.write: Write | None = None

    def is_outdated(self) -> bool:
        return internals.version(self.tensor) != self.version or not memory.same_bytes(self.tensor, self.bytes)


class Saved:
    __slots__ = ("copy", "leaf", "requires_grad", "slot", "tensor", "trail", "version")

    def __init__(self, original: torch.Tensor, trail: Trail, slot: int) -> None:
        self.slot = slot  # which of its node's saves this is
        self.tensor = original.detach()  # the original would keep its own graph alive
        self.requires_grad = original.requires_grad
        self.leaf = original if self.requires_grad and original.is_leaf else None  # `.data = ...` shows only here
        self.version = internals.version(original)
        self.trail = trail
        self.copy: Copy | None = None

    def as_saved(self) -> torch.Tensor:
        if self.copy is None:
            return self.tensor
        return self.copy.bytes.to(self.tensor.device).expand(self.tensor.shape)


@dataclass
class Change:
    """A backward needed a saved tensor, and it had changed."""

    saved: Saved
    node: Any
    silent: bool
    unchecked: bool = False  # silent only because the tensor was saved where PyTorch does not check

    @property
    def write(self) -> Write | None:
        return self.saved.copy.write if self.saved.copy else None

    @property
    def deliberate(self) -> bool:
        stepped = self.write is not None and self.write.operation == "step"
        return self.silent and self.saved.requires_grad and not stepped and not self.unchecked


class Saves:
    def __init__(self, plan: Plan, trails: Trails) -> None:
        self._plan = plan
        self._trails = trails
        self._unblamed: dict[int, dict[tuple[Any, ...], weakref.ref[Copy]]] = {}
        self._prune_at = 4096
        self._number = self._slot = -1
        self._bytes = 0
        self.count = 0
        self.changes: list[Change] = []
        self.on_first: Callable[[], None] = lambda: None
        self.on_save: Callable[[Saved], None] | None = None

    @property
    def effort(self) -> float:
        """The work so far, where 1 is about half a second's. Unlike a clock, it is the same in every run."""
        return self.count / 10_000 + self._bytes / 2**27

    def pack(self, tensor: torch.Tensor) -> Saved:
        self.count += 1
        if self.count == 1:
            self.on_first()
        number = internals.next_number()
        self._slot, self._number = self._slot + 1 if number == self._number else 0, number
        saved = Saved(tensor, self._trails.here(), self._slot)
        address = memory.address(saved.tensor)
        if address and tensor.layout == torch.strided and not tensor.is_nested:
            saved.copy = self._copy(saved, address)
        if self.on_save is not None:
            self.on_save(saved)
        return saved

    def unpack(self, saved: Saved) -> torch.Tensor:
        live = saved.tensor
        if saved.leaf is not None and saved.copy is not None and saved.leaf.data_ptr() != live.data_ptr():
            live = saved.leaf.detach()
        change = self.change(saved, live)
        if change is None:
            return live
        return saved.as_saved() if self.report(change) else live

    def change(self, saved: Saved, live: torch.Tensor) -> Change | None:
        if internals.version(saved.tensor) != saved.version:
            return Change(saved, internals.running_node(), silent=False)
        copy = saved.copy
        if copy is None or memory.same_bytes(copy.tensor if live is saved.tensor else live, copy.bytes):
            return None
        node = internals.running_node()
        on_purpose = _is_work_space(saved, node) or (copy.write is not None and copy.write.by_backward)
        return None if on_purpose else Change(saved, node, silent=True)

    def report(self, change: Change) -> bool:
        """Record a change, and say whether the backward should get the value as it was saved."""
        self.changes.append(change)
        if change.deliberate:
            return self._plan.bridge_deliberate
        return self._plan.bridge_silent or not change.silent

    def watches(self, address: int) -> bool:
        return address in self._unblamed

    def take(self, address: int, *, only_outdated: bool) -> list[Copy]:
        """Copies of this memory that no write has been blamed for yet. The caller names the write."""
        copies = self._unblamed.get(address, {})
        taken = []
        for view, reference in list(copies.items()):
            copy = reference()
            if copy is None or not only_outdated or copy.is_outdated():
                del copies[view]
                if copy is not None:
                    taken.append(copy)
        if not copies:
            self._unblamed.pop(address, None)
        return taken

    def _copy(self, saved: Saved, address: int) -> Copy:
        tensor = saved.tensor
        view = (tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype, tensor.is_conj(), saved.version)
        copies = self._unblamed.get(address)
        if copies is None:
            if len(self._unblamed) > self._prune_at:
                self._prune()
            copies = self._unblamed[address] = {}
        reference = copies.get(view)
        copy = reference() if reference is not None else None
        if copy is None or copy.is_outdated():
            if len(copies) % 64 == 63:
                self._unblamed[address] = copies = dict(_alive(copies))
            copy = Copy(tensor, saved.version)
            copies[view] = weakref.ref(copy)
            self._bytes += copy.bytes.nbytes
        return copy

    def _prune(self) -> None:
        for address, copies in list(self._unblamed.items()):
            if not any(_alive(copies)):
                self._unblamed.pop(address, None)
        self._prune_at = max(4096, 2 * len(self._unblamed))


def _is_work_space(saved: Saved, node: Any) -> bool:
    """Whether a silent change is PyTorch's own, to something that it saves and then fills or updates."""
    name = type(node).__name__
    if saved.requires_grad or not internals.was_training(node):
        return False
    if "BatchNorm" in name:
        return saved.tensor.dim() == 1  # running statistics, which a training backward does not read
    if "Rnn" in name:
        return saved.tensor.dtype == torch.uint8
    return "Rrelu" in name or "FusedMovingAvg" in name


def _alive(copies: dict[Any, weakref.ref[Copy]]) -> Iterator[tuple[Any, weakref.ref[Copy]]]:
    return ((view, reference) for view, reference in list(copies.items()) if reference() is not None)
