"""Lets the program write to a leaf that nothing trains, by turning it into a copy of a leaf."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from typing import Any

import torch

from .. import internals
from .context import Context


def make_differentiable(tensor: torch.Tensor, context: Context, *, keep_memory: bool) -> torch.Tensor:
    """Returns the leaf that takes the tensor's place. The tensor's own `.grad` goes on being filled."""
    with context.working():
        stand_in = tensor.clone()
        gradients = _Gradients(tensor, context)
        # A swap leaves graphs that already use the leaf intact, but views would stay with the old memory.
        if keep_memory or not internals.swap_tensors(tensor, stand_in):
            stand_in = tensor.detach().clone().requires_grad_()
            # Graph that was built before the write still ends at the tensor.
            accumulator: Any = tensor.expand_as(tensor).grad_fn.next_functions[0][0]  # type: ignore[union-attr]
            accumulator.register_prehook(lambda incoming: gradients.divert(incoming, stand_in))
            tensor.requires_grad_(False).copy_(stand_in)
        stand_in.register_hook(gradients.add)  # type: ignore[no-untyped-call]
    return stand_in


class _Gradients:
    """Gives a former leaf the gradient of the latest backward."""

    def __init__(self, tensor: torch.Tensor, context: Context) -> None:
        self._tensor = weakref.ref(tensor)  # PyTorch keeps the object for as long as a graph ends at it
        self._history = context.history
        self._backward = -1
        self._total: torch.Tensor | None = None

    def add(self, gradient: torch.Tensor | None) -> None:
        tensor = self._tensor()
        if tensor is None or gradient is None or tensor.shape != gradient.shape:
            return
        earlier = self._total if self._backward == self._history.backwards else None
        self._backward = self._history.backwards
        tensor.grad = self._total = gradient.detach().clone() if earlier is None else earlier + gradient.detach()

    def divert(self, incoming: Sequence[torch.Tensor | None], stand_in: torch.Tensor) -> tuple[torch.Tensor]:
        """Pass a gradient that arrives at the former leaf on to its stand-in, and make it a leaf again.

        PyTorch refuses to end a backward anywhere else. The graph is built by now, so this cuts nothing.
        """
        tensor = self._tensor()
        gradient = torch.zeros_like(stand_in) if incoming[0] is None else incoming[0]
        self.add(gradient)
        stand_in.grad = gradient.clone() if stand_in.grad is None else stand_in.grad + gradient
        if tensor is not None:
            tensor.detach_().requires_grad_()
        return (torch.zeros_like(gradient),)
