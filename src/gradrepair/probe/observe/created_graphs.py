"""Takes gradients with `create_graph=True`, as the reference of that meaning, and sees what the loss makes of them."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from .. import internals
from .context import Context
from .graph import Graph, Node
from .trails import Trail

_SUMS = re.compile(r"(Add|Cat|Mean|Neg|Rsub|Stack|Sub|Sum)Backward\d*")
_PRODUCTS = re.compile(r"(Div|Mul)Backward\d*")
_MOST_SPANS = 256


class CreatedGraphs:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._spans: list[range] = []  # the numbers of the nodes that the latest of these backwards built
        self._terms: set[int] = set()  # for each term with such a gradient in it, the leaves that it reaches anyway

    def is_wanted(self, trail: Trail) -> bool:
        trails, wanted = self._context.trails, self._context.plan.create_graph
        return bool(wanted) and trails.key(trails.innermost(trail)) in wanted

    @contextmanager
    def watching(self, trail: Trail, graph: Graph) -> Iterator[None]:
        """Around any backward."""
        is_wanted, first = self.is_wanted(trail), internals.next_number()
        if self._spans and not is_wanted:
            self._examine(graph)
        yield
        if is_wanted:
            self._spans = [*self._spans[-_MOST_SPANS:], range(first, internals.next_number())]

    def some_term_needs_them(self) -> bool:
        """Whether a term of a loss reaches no trained leaf except through one of these gradients."""
        leaves = self._context.leaves
        trained = sum(leaf.bit for leaf in leaves.all if leaf.updates)
        return bool(trained) and any(not mask & trained for mask in self._terms)

    def _examine(self, graph: Graph) -> None:
        for term in self._terms_of(graph):
            mask, has_gradient, seen, waiting = 0, False, {term}, [term]
            while waiting:
                node = waiting.pop()
                mask |= graph.bits.get(node, 0)
                if node in graph.edges and self._is_created(node):
                    has_gradient = True
                else:
                    children = _children(graph, node) - seen
                    seen |= children
                    waiting.extend(children)
            if has_gradient:
                self._terms.add(mask)

    def _terms_of(self, graph: Graph) -> Iterator[Node]:
        """The nodes of which the loss is a weighted sum."""
        seen, waiting = set(graph.roots), list(graph.roots)
        while waiting:
            node = waiting.pop()
            name, edges = type(node).__name__, graph.edges.get(node, ())
            scales = _PRODUCTS.fullmatch(name) and sum(child is not None for child, _ in edges) == 1
            if (scales or _SUMS.fullmatch(name)) and not self._is_created(node):
                children = _children(graph, node) - seen
                seen |= children
                waiting.extend(children)
            else:
                yield node

    def _is_created(self, node: Node) -> bool:
        number = internals.number_of(node)
        return number >= self._spans[0].start and any(number in span for span in self._spans)


def _children(graph: Graph, node: Node) -> set[Any]:
    return {child for child, _ in graph.edges.get(node, ()) if child is not None}
