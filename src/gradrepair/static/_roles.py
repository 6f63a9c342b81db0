"""Reads from a walk's graph what part an old value plays in a loss, as the probe does from a real one."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property

from gradrepair.static._interpreter.graph import Node, Variable
from gradrepair.static._old_graph import Leaves, OldGraph


def _names(words: str) -> frozenset[str]:
    return frozenset(words.split())


# As `_name` spells operations.
_SUMS = _names("add sub subtract")
_DIFFERENCES = _names("sub subtract")
# A gated recurrent layer multiplies its state.
_COMPARING = _names(
    """
    mul multiply cdist pairwisedistance cosinesimilarity mseloss l1loss smoothl1loss huberloss kldiv kldivloss
    binarycrossentropy binarycrossentropywithlogits bceloss bcewithlogitsloss gru grucell lstm lstmcell
    """
)
_PRODUCTS = _names("matmul mm bmm einsum")
_SIZES = _names("pow square abs")
_BENDING = _names("sqrt log pow square exp reciprocal")
_GATHERING = _names("stack cat concat concatenate hstack vstack indexput")
_MIXING = _PRODUCTS | _names("cdist var std")
_ELEMENTWISE = _SUMS | _BENDING | _names("mul multiply div divide neg abs clone clamp softplus sigmoid tanh float to")
_PICKING = _GATHERING | _names("index gather clone to float sum")
_LINEAR = _SUMS | _GATHERING | _names("neg sum mean clone to float view reshape squeeze unsqueeze")
_SCALING = _names("mul multiply div divide")
_LIKELIHOODS = _names("logprob logsoftmax softmax log")
_LOSS = re.compile("loss$|crossentropy|kldiv")

_Edge = Node | Variable


class Roles:
    def __init__(self, old: OldGraph) -> None:
        self._old = old
        # Also what an update has outdated without harm to this backward, which `old.region` leaves out.
        updated = {leaf for step in old.updates for leaf in step.leaves}
        earlier = (node for node in old.nodes if node.time < old.since)
        self._is_old = {*old.region, *(node for node in earlier if not updated.isdisjoint(old.reach[node]))}
        self._fresh = [node for node in old.nodes if node not in self._is_old]
        self._users: dict[_Edge, list[Node]] = defaultdict(list)
        self._scalars: set[_Edge] = set()
        for node in old.nodes:
            keeps_scalars = _name(node) in _ELEMENTWISE and node.inputs and self._scalars.issuperset(node.inputs)
            if node.reduces_all or keeps_scalars or _LOSS.search(_name(node)):
                self._scalars.add(node)
        for node in self._fresh:
            for edge in node.inputs:
                self._users[edge].append(node)

    @cached_property
    def trained_afresh(self) -> Leaves:
        """The leaves that the loss reaches without passing an old value."""
        used = {edge for node in self._old.nodes for edge in node.inputs}
        reached: set[_Edge] = {node for node in self._fresh if node not in used}
        for node in reversed(self._fresh):
            if node in reached:
                reached.update(node.inputs)
        return frozenset(edge for edge in reached if isinstance(edge, Variable))

    def weighs_fresh_value(self, elsewhere: Leaves = frozenset()) -> bool:
        """Whether an old value is compared with a fresh one or weighs it, while a fresh forward trains its leaves too.

        `elsewhere` has the leaves that other backwards train by a fresh forward.
        """
        fresh = elsewhere | self.trained_afresh
        for node, derived, others in self._joins(self._old.values):
            name = _name(node)
            is_score = name in _PRODUCTS and not any(isinstance(edge, Variable) for edge in others)
            is_sized = any(_name(user) in _SIZES for user in self._users[node])
            for value in derived:
                behind = self._old.reach[value]
                compares = name in _COMPARING or (name in _DIFFERENCES and (value not in self._scalars or is_sized))
                if not self._is_one_leaf(value) and ((is_score and behind <= fresh) or (compares and behind & fresh)):
                    return True
        return False

    def affect_fresh_gradient(self, values: Iterable[Node]) -> bool | None:
        """Whether these old values bear on the gradient of anything fresh, and do not just stand beside it in the loss.

        None if they go into code that is not at hand, which may have weights of its own.
        """
        met = {node for node, _, _ in self._joins(self._old.values)}
        touched: set[_Edge] = set(values)
        beside_fresh: set[_Edge] = set()
        is_known = True
        for node in self._fresh:
            if touched.isdisjoint(node.inputs):
                continue
            touched.add(node)
            name, gathered = _name(node), not beside_fresh.isdisjoint(node.inputs)
            is_known = is_known and bool(name)
            adds_terms = name in _SUMS and self._scalars.issuperset(node.inputs)
            meets_fresh = node in met or (gathered and not touched.issuperset(node.inputs))
            if (meets_fresh and not adds_terms and name not in _GATHERING) or (gathered and name in _MIXING):
                return True
            if meets_fresh or gathered:
                beside_fresh.add(node)
        return False if is_known else None

    def leaves_of_terms(self) -> dict[_Edge, set[Variable | None]]:
        """For each fresh node, the leaves that the loss's terms which build on it reach without passing an old value.

        None stands for those of code that is not at hand.
        """
        afresh: dict[_Edge, frozenset[Variable | None]] = {}
        for node in self._fresh:
            parts = (afresh.get(edge, ()) if isinstance(edge, Node) else [edge] for edge in node.inputs)
            afresh[node] = frozenset(() if _name(node) else [None]).union(*parts)
        summed: set[_Edge] = {node for node in self._fresh if not self._users[node]}
        found: dict[_Edge, set[Variable | None]] = defaultdict(set)
        for node in reversed(self._fresh):
            if node in summed and (_name(node) in _LINEAR or (_name(node) in _SCALING and len(node.inputs) == 1)):
                summed.update(node.inputs)
            elif node in summed:
                found[node] |= afresh[node]
            for edge in node.inputs:
                found[edge] |= found[node]
        return found

    def is_running_sum(self) -> bool:
        """Whether each old value is added to by the statement that made it."""
        fresh = {node.place for node in self._fresh}
        return all(
            value.place in fresh and (value in self._scalars or _name(user) == "add")
            for value, user in self._old.crossings
        )

    def is_nonlinear_running_sum(self) -> bool:
        """Whether a number is only ever added to, and the loss is a function of it whose slope changes as it grows."""
        following: set[_Edge] = {
            user
            for value, user in self._old.crossings
            if user and value in self._scalars and _name(value) == _name(user) == "add" and len(self._users[value]) == 1
        }
        for node in self._fresh:
            if not following.isdisjoint(node.inputs):
                if _name(node) in _BENDING:
                    return True
                following.add(node)
        return False

    def is_likelihood_ratio(self) -> bool:
        """Whether an old probability is set against a fresh one of the same network, as in PPO, so that they cancel."""
        for node, derived, others in self._joins(self._old.values):
            is_ratio = _name(node) in ("div", "divide") or (
                _name(node) in _DIFFERENCES and any(_name(user) == "exp" for user in self._users[node])
            )
            sides = [*derived, *others]
            if is_ratio and all(map(_is_likelihood, sides)) and len({self._old.leaves_of([s]) for s in sides}) == 1:
                return True
        return False

    def _joins(self, values: Sequence[Node]) -> Iterator[tuple[Node, list[Node], list[_Edge]]]:
        """Nodes where what is derived from old values alone meets something fresh, each with those two sides."""
        derived: set[_Edge] = set(values)
        for node in self._fresh:
            old = [edge for edge in node.inputs if isinstance(edge, Node) and edge in derived]
            others = [edge for edge in node.inputs if edge not in derived]
            if old and others:
                yield node, old, others
            elif old:
                derived.add(node)

    def _is_one_leaf(self, value: Node) -> bool:
        """Whether the value is one leaf in another form, as a variance is its logarithm."""
        edge: _Edge = value
        while isinstance(edge, Node) and _name(edge) in _ELEMENTWISE and len(edge.inputs) == 1:
            edge = edge.inputs[0]
        return isinstance(edge, Variable)


def _is_likelihood(edge: _Edge) -> bool:
    while isinstance(edge, Node) and _name(edge) in _PICKING and edge.inputs:
        edge = edge.inputs[0]
    return isinstance(edge, Node) and _name(edge) in _LIKELIHOODS


def _name(node: Node | None) -> str:
    """One spelling for a function, its in-place twin and its layer: `mse_loss` and `nn.MSELoss` give `mseloss`."""
    return node.name.removeprefix("nn.").partition(".")[0].replace("_", "").lower() if node else ""
