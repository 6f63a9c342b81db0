"""Carries a refused write out on a copy of its leaf, and notes what becomes of the copy."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from ...model.facts import CopiedWrite
from .. import internals
from . import variables
from .context import Context
from .graph import Graph
from .patching import Function
from .saves import Write
from .trails import Trail

_MARK = "gradrepair.copy"
_MOST_FACTORS = 8


class Copies:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._last_part: torch.Tensor | None = None
        # By write and by leaf's bit, with the number of the first copy's node since the last backward.
        self._unexamined: dict[tuple[str, int], tuple[CopiedWrite, int]] = {}

    def has_carried_out(self, write: Write, args: Sequence[Any]) -> bool:
        """Whether this is the second half of `w[0] += 1`, which stores what the first has already written."""
        return write.operation == "__setitem__" and self._last_part is not None and args[-1] is self._last_part

    def write(
        self, write: Write, base: torch.Tensor, carry_out: Function, args: Sequence[Any], facts: CopiedWrite
    ) -> Any:
        """Write into a copy of `base`, and hand the copy to the variable that the write goes through."""
        context, target = self._context, args[0]
        whole = base.new_empty_strided(base.shape, base.stride()).copy_(base)
        number = internals.number_of(whole.grad_fn)
        whole.grad_fn.metadata[_MARK] = True  # type: ignore[union-attr,index]

        def copied(part: torch.Tensor) -> torch.Tensor:
            offset = part.storage_offset() - base.storage_offset()
            return whole if part is base else whole.as_strided(part.shape, part.stride(), offset)

        result = carry_out(copied(target))
        frame = next(context.trails.user_frames(), None)
        name = None if frame is None else variables.written_through(frame, write.operation)
        self._last_part = None
        if frame is not None and name and is_part_of(frame.f_locals[name], base):
            self._last_part = None if frame.f_locals[name] is target else result
            variables.rebind(frame, name, copied(frame.f_locals[name]))
        if write.operation in ("__imul__", "mul_") and isinstance(args[-1], float):
            facts.constant_factors.update(args[-1:] if len(facts.constant_factors) < _MOST_FACTORS else ())
        facts.acts_as_clamp = facts.acts_as_clamp and _masks_one_end(args)
        self._watch(facts, whole)
        self._unexamined.setdefault((facts.site_key, context.leaves.of(base).bit), (facts, number))
        return result

    def examine(self, graph: Graph) -> None:
        """Note where the loss goes on to read the leaf too, so that a copy and an update differ at once."""
        for (_, bit), (facts, number) in self._unexamined.items():
            later = (node for node in graph.edges if internals.number_of(node) > number and _MARK not in node.metadata)
            reads = (graph.bits.get(child) == bit for node in later for child, _ in graph.edges[node])
            facts.loss_also_reads_leaf = facts.loss_also_reads_leaf or any(reads)
        self._unexamined.clear()

    def _watch(self, facts: CopiedWrite, copy: torch.Tensor) -> None:
        """Note which backwards reach the copy."""
        history = self._context.history
        reached: set[Trail] = set()

        def on_gradient(_: Any) -> None:
            backward = history.events[-1].trail
            facts.reached_a_loss = True
            facts.used_by_later_passes |= backward in reached
            reached.add(backward)

        copy.register_hook(on_gradient)  # type: ignore[no-untyped-call]


def is_part_of(value: Any, base: torch.Tensor) -> bool:
    return isinstance(value, torch.Tensor) and internals.base_of(value) is base


def _masks_one_end(args: Sequence[Any]) -> bool:
    """Whether the write's mask takes the smallest values or the largest, as `w[w < 0] = 0` does."""
    target, mask = args[0].detach(), args[1] if len(args) > 1 else None
    if not isinstance(mask, torch.Tensor) or mask.dtype != torch.bool or mask.shape != target.shape:
        return False
    inside, outside = target[~mask], target[mask]
    return not (len(inside) and len(outside)) or bool(outside.max() < inside.min() or outside.min() > inside.max())
