"""Reads from the graph what part an old value plays in a loss. What that means is decided in `diagnose`."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

from .. import internals
from .graph import Crossing, Graph, Node, OldGraph

_COMPARING = ("MseLoss", "SmoothL1Loss", "HuberLoss", "BinaryCrossEntropy", "MulB", "Cdist", "EuclideanDist")
_SIZES = ("PowB", "AbsB")
_NORMS = ("LinalgVectorNorm", "NormB")
_BENDING = ("SqrtB", "LogB", "PowB", "ExpB", "ReciprocalB")
_GATHERING = ("StackB", "CatB", "CopySlices")
_REARRANGING = ("TB", "TransposeB", "PermuteB", "SelectB", "SliceB", "ViewB", "ExpandB", "UnsqueezeB", "ToCopyB")
_LINEAR = ("AddB", "SubB", "RsubB", "NegB", "SumB", "MeanB", "CloneB", "SqueezeB", *_GATHERING, *_REARRANGING)
_MIXING = ("MmB", "BmmB", "Cdist", "Pdist", "EuclideanDist", "VarB", "StdB")


def weighs_fresh_value(graph: Graph, old: OldGraph, crossings: Sequence[Crossing], elsewhere: int) -> bool:
    """Whether an old value is compared with a fresh one or weighs it, while a fresh forward trains its leaves too.

    TD targets, advantages and class centres look like that, and are meant as constants. `elsewhere` has the leaves
    that other backwards train by a fresh forward.
    """
    fresh = elsewhere | reached_afresh(graph, old)
    users = _users(graph, old)
    for node, slots, others in joins(graph, old, crossings):
        for child, output in (graph.edges[node][slot] for slot in slots):
            is_error = _is(node, "SubB") and (
                not _is_scalar(child, output) or any(_is(user, _SIZES) for user in users[node])
            )
            is_score = _is(node, ("MmB", "BmmB")) and not any(_is_weight(each, graph) for each in others)
            behind = old.reach[child]
            if _is_reparametrisation(child, output, behind, graph):
                continue
            if (is_score and not behind & ~fresh) or ((is_error or _is(node, _COMPARING)) and behind & fresh):
                return True
    return False


def only_penalised(graph: Graph, old: OldGraph, crossings: Sequence[Crossing]) -> int:
    """The leaves behind these old values whose only fresh gradient is that of a penalty on their own size."""
    users = _users(graph, old)

    def is_penalty(node: Node) -> bool:
        sums = users[node] if _is(node, _SIZES) else [node]
        return all(
            _is(each, ("SumB", "MeanB") if each is not node else _NORMS) and _is_scalar(each, 0) for each in sums
        )

    behind = found = 0
    for crossing in crossings:
        behind |= old.reach[crossing.node]
    for leaf, bit in graph.bits.items():
        if bit & behind and users[leaf] and all(map(is_penalty, users[leaf])):
            found |= bit
    return found


def is_summand(crossing: Crossing) -> bool:
    return crossing.size == 1 or _is(crossing.user, "AddB")


def is_nonlinear_running_sum(graph: Graph, old: OldGraph, crossings: Sequence[Crossing]) -> bool:
    """Whether a number is only ever added to, and the loss is a function of it whose slope changes as it grows."""
    users = _users(graph, old)
    sums = (each for each in crossings if each.size == 1 and _is(each.node, "AddB") and _is(each.user, "AddB"))
    waiting = [each.user for each in sums if len(users[each.node]) == 1]
    seen = set(waiting)
    while waiting:
        following = set(users[waiting.pop()]) - seen
        seen |= following
        waiting.extend(following)
    return any(_is(node, _BENDING) for node in seen)


def affect_fresh_gradient(graph: Graph, old: OldGraph, crossings: Sequence[Crossing]) -> bool:
    """Whether these old values bear on the gradient of anything fresh, and do not just stand beside it in the loss."""
    met = {node for node, _, _ in joins(graph, old, old.crossings)}
    touched = {crossing.node for crossing in crossings}
    beside_fresh = set()
    for node in old.reach:
        edges = [edge for edge in graph.edges[node] if edge[0] is not None]
        if node in old or not any(child in touched for child, _ in edges):
            continue
        touched.add(node)
        name = type(node).__name__
        gathered = any(child in beside_fresh for child, _ in edges)
        adds_terms = name.startswith(("AddB", "SubB")) and all(_is_scalar(*edge) for edge in edges)
        meets_fresh = node in met or (gathered and any(child not in touched for child, _ in edges))
        if (meets_fresh and not adds_terms and not name.startswith(_GATHERING)) or (
            gathered and name.startswith(_MIXING)
        ):
            return True
        if meets_fresh or gathered:
            beside_fresh.add(node)
    return False


def leaves_of_terms(graph: Graph, old: OldGraph) -> dict[Node, int]:
    """For each fresh node, the leaves that the loss's terms which build on it reach without passing an old value."""
    afresh = dict(graph.bits)
    for node in (node for node in old.reach if node not in old):
        afresh[node] = 0
        for child, _ in graph.edges[node]:
            afresh[node] |= afresh.get(child, 0)
    summed: set[Node] = set(graph.roots)
    found: dict[Node, int] = defaultdict(int)
    for node in (node for node in reversed(old.reach) if node not in old):
        children = [child for child, _ in graph.edges[node]]
        if node in summed and _is_linear(node, children):
            summed.update(children)
        elif node in summed:
            found[node] |= afresh[node]
        for child in children:
            found[child] |= found[node]
    return found


def _is_linear(node: Node, children: Sequence[Node]) -> bool:
    """Whether it only adds up, rearranges or scales by a constant, so that each input is a term of its own."""
    if _is(node, "MulB"):
        return sum(child is not None for child in children) == 1
    return _is(node, _LINEAR) or (_is(node, "DivB") and all(child is None for child in children[1:]))


def reached_afresh(graph: Graph, old: OldGraph) -> int:
    """The leaves that the loss reaches without passing an old value, within which some branches may be up to date."""
    reached, leaves = set(graph.roots), 0
    for node in reversed(old.reach):
        if node in reached and node not in old:
            for child, _ in graph.edges[node]:
                reached.add(child)
                leaves |= graph.bits.get(child, 0)
    return leaves


def _users(graph: Graph, old: OldGraph) -> dict[Node, list[Node]]:
    """For each node, the fresh ones that were built on it."""
    users: dict[Node, list[Node]] = defaultdict(list)
    for node in old.reach:
        for child, _ in () if node in old else graph.edges[node]:
            users[child].append(node)
    return users


def _is(node: Node, kinds: str | tuple[str, ...]) -> bool:
    return type(node).__name__.startswith(kinds)


def _is_reparametrisation(node: Node, output: int, behind: int, graph: Graph) -> bool:
    """The value is one leaf in another form, as a variance is its logarithm."""
    leaf = next((leaf for leaf, bit in graph.bits.items() if bit == behind), None)
    return leaf is not None and leaf.variable.numel() == internals.output_size(node, output)


def _is_weight(node: Node, graph: Graph) -> bool:
    while _is(node, _REARRANGING):
        node = graph.edges[node][0][0]
    return node in graph.bits


def _is_scalar(node: Node, output: int) -> bool:
    return internals.output_size(node, output) == 1


def joins(graph: Graph, old: OldGraph, crossings: Sequence[Crossing]) -> Iterator[tuple[Node, list[int], list[Node]]]:
    """Nodes where values derived from old ones alone meet fresh ones: the former's slots, the latter's nodes."""
    derived = {crossing.node for crossing in crossings}
    for node in old.reach:
        if node in old:
            continue
        children = [child for child, _ in graph.edges[node]]
        slots = [slot for slot, child in enumerate(children) if child in derived]
        others = [child for child in children if child is not None and child not in derived]
        if slots and others:
            yield node, slots, others
        elif slots:
            derived.add(node)
