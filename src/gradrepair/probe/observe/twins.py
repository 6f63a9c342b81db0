"""Tells whether an old value is set against a fresh twin of itself, as PPO's old log-probabilities are.

With frozen weights the twins are the same function, so their gradients cancel where they meet.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from .graph import Crossing, Graph, Node, OldGraph
from .patching import Function
from .roles import joins

_MOST_MEETINGS = 4


def uncancelled_fraction(
    grad: Function, roots: Sequence[torch.Tensor], graph: Graph, old: OldGraph, crossings: Sequence[Crossing]
) -> float | None:
    """What is left of the old value's gradient once the other's is added: 0 if they cancel, near 1 if unrelated."""
    fractions = []
    for node, slots in _meetings(graph, old, crossings)[:_MOST_MEETINGS]:
        tensors = [leaf.variable for leaf, bit in graph.bits.items() if bit & old.reach[node]]
        try:
            both = _through(grad, roots, tensors, node, range(len(graph.edges[node])))
            alone = _through(grad, roots, tensors, node, slots)
            neither = _through(grad, roots, tensors, node, ())
        except RuntimeError:
            continue
        size, left = _distance(alone, neither), _distance(both, neither)
        fractions.append(left / size if size else float(left > 0))
    return min(fractions, default=None)


def _meetings(graph: Graph, old: OldGraph, crossings: Sequence[Crossing]) -> list[tuple[Node, list[int]]]:
    """The joins where both sides depend on the same leaves."""
    return [
        (node, slots)
        for node, slots, others in joins(graph, old, crossings)
        if any(old.reach.get(other, 0) & old.reach[graph.edges[node][slot][0]] for other in others for slot in slots)
    ]


def _through(
    grad: Function, roots: Sequence[torch.Tensor], tensors: Sequence[torch.Tensor], node: Node, slots: Sequence[int]
) -> Sequence[torch.Tensor | None]:
    """The gradients when a fixed signal enters at a node, and leaves it through these slots only."""

    def inject(incoming: Sequence[Any]) -> tuple[Any, ...]:
        return tuple(each if each is None else _signal(each) for each in incoming)

    def select(outgoing: Sequence[Any], _: Any) -> tuple[Any, ...]:
        return tuple(each if slot in slots else None for slot, each in enumerate(outgoing))

    handles = [node.register_prehook(inject), node.register_hook(select)]
    try:
        seeds = [torch.ones_like(root) for root in roots]
        gradients: Sequence[torch.Tensor | None] = grad(roots, tensors, seeds, retain_graph=True, allow_unused=True)
        return gradients
    finally:
        for handle in handles:
            handle.remove()


def _signal(like: torch.Tensor) -> torch.Tensor:
    return torch.arange(1, like.numel() + 1, device=like.device).sin().to(like.dtype).view(like.shape)


def _distance(first: Sequence[torch.Tensor | None], second: Sequence[torch.Tensor | None]) -> float:
    differences = [(0 if a is None else a) - (0 if b is None else b) for a, b in zip(first, second)]
    return float(sum(float(each.to_dense().norm()) ** 2 for each in differences if not isinstance(each, int)) ** 0.5)
