"""Finds the places where a term of the loss is muted, and on request lets its gradient through.

A term is muted where a gradient goes into a node and next to none comes out: its weight is still 0, its mask is empty,
or its hinge is not active yet. It reaches the same leaves as ever, but no comparison of values could show that.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

from .graph import Graph, Node
from .trails import Trail

_FAINT = 2.0**-15  # no round number, so that no usual weight lies on the edge
_STAND_IN_WEIGHT = 0.125
_GATES = re.compile(r"Abs|Add|Clamp\w*|Hardtanh|Lerp|MaskedFill|Maximum|Minimum|Mul|Pow|Relu|Sub|Where|\w+Loss")
_PASSAGES = re.compile(
    r"Cat|Clone|Div|Exp|Expand|Index|Log|MaskedSelect|Mean|Neg|Rsub|Select|Slice|Sqrt|Squeeze|Stack|Sum|ToCopy|View"
)

Gradients = Sequence[Any]


class MutedTerms:
    """`unmute` names the operations at which a muted gradient is let through, at a small weight."""

    def __init__(self, unmute: Collection[str]) -> None:
        self._unmute = frozenset(unmute)
        # For each backward and size of graph: the gates, by their place in it, that have been shut every time.
        self._shut: dict[tuple[Trail, int], set[tuple[int, str]]] = {}

    def operations(self) -> list[str]:
        """The operations that muted some term whenever it was there."""
        return sorted({operation for gates in self._shut.values() for _, operation in gates})

    @contextmanager
    def watching(self, graph: Graph, trail: Trail) -> Iterator[None]:
        """Around one backward. A graph whose gates have all been seen open is not looked at again."""
        shape = (trail, len(graph.edges))
        earlier = self._shut.get(shape)
        shut: set[tuple[int, str]] = set()
        with ExitStack() as undo:
            for place, node in enumerate(_gates(graph) if self._unmute or earlier != set() else ()):
                gate = (place, _operation(node))
                if gate[1] in self._unmute:
                    undo.callback(node.register_hook(_let_through).remove)
                elif not self._unmute and (earlier is None or gate in earlier):
                    undo.callback(node.register_hook(_on_muted(functools.partial(shut.add, gate))).remove)
            yield
        self._shut[shape] = shut


def _gates(graph: Graph) -> list[Node]:
    """The nodes that may mute a term: those of the loss's own arithmetic, and any product with a constant."""
    in_loss: set[Node] = set()
    waiting = list(graph.roots)
    while waiting:
        node = waiting.pop()
        operation = _operation(node)
        if node in graph.edges and node not in in_loss and (_is_gate(operation) or _PASSAGES.fullmatch(operation)):
            in_loss.add(node)
            waiting.extend(child for child, _ in graph.edges[node])
    return [
        node
        for node, edges in graph.edges.items()
        if (_is_gate(_operation(node)) if node in in_loss else _scales_by_constant(node, edges))
    ]


def _operation(node: Node) -> str:
    """`Mul` for `MulBackward0`."""
    return type(node).__name__.partition("Backward")[0]


def _is_gate(operation: str) -> bool:
    return _GATES.fullmatch(operation) is not None


def _scales_by_constant(node: Node, edges: Sequence[tuple[Node, int]]) -> bool:
    operation = _operation(node)
    return operation == "Lerp" or (operation == "Mul" and sum(child is not None for child, _ in edges) == 1)


def _on_muted(report: Callable[[], None]) -> Callable[[Gradients, Gradients], None]:
    def hook(outgoing: Gradients, incoming: Gradients) -> None:
        if any(_is_muted(gradient, incoming[0]) for gradient in outgoing):
            report()

    return hook


def _let_through(outgoing: Gradients, incoming: Gradients) -> tuple[Any, ...]:
    return tuple(
        _stand_in(gradient, incoming[0]) if _is_muted(gradient, incoming[0]) else gradient for gradient in outgoing
    )


def _is_muted(outgoing: Any, incoming: Any) -> bool:
    if not (_is_plain(outgoing) and _is_plain(incoming)):
        return False
    return float(outgoing.detach().abs().sum(dtype=torch.float32)) < _FAINT * float(incoming.detach().abs().max())


def _is_plain(gradient: Any) -> bool:
    dense = type(gradient) is torch.Tensor and gradient.layout == torch.strided and not gradient.is_nested
    return dense and gradient.is_floating_point() and gradient.numel() > 0


def _stand_in(outgoing: torch.Tensor, incoming: torch.Tensor) -> torch.Tensor:
    """What would come out at a small weight. It is linear, so merging or splitting backwards does not change it."""
    try:
        passed = incoming.sum_to_size(outgoing.shape)
    except RuntimeError:  # the node is a reduction
        passed = incoming.sum() / outgoing.numel()
    return outgoing + (_STAND_IN_WEIGHT * passed).to(outgoing)
