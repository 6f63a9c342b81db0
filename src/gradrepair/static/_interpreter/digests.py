"""Digests of how values were computed. Two programs whose digests agree compute the same numbers and gradients.

A copy has its original's digest, and an in-place operation that of its plain twin.
"""

from gradrepair.static._interpreter.graph import Tensor
from gradrepair.static._interpreter.state import Call, Walk
from gradrepair.static._interpreter.values import CONSTANTS, List, Unknown, Value, tensors_in


def content(tensor: Tensor) -> int:
    """A digest of the tensor's values."""
    digest = tensor.variable.storage.content
    for view in tensor.window:
        digest = hash((view, digest))
    return digest


def of(value: Value, depth: int = 3) -> int:
    kind = type(value)
    if kind is Unknown and value.tensor:
        return of(value.tensor)
    if kind is Tensor:
        return hash((content(value), value.requires_grad))
    if kind is slice:
        return of((value.start, value.stop, value.step), depth)
    if depth and (kind is tuple or kind is List):
        return hash(tuple(of(part, depth - 1) for part in (value if kind is tuple else value.items)[:32]))
    return hash(repr(value)) if kind in CONSTANTS else 0


def of_call(name: str, call: Call, flag: int | None = None, *, skip: int = 0) -> int:
    """A digest of the operation and its arguments, without `inplace` and the first `skip` of them."""
    keywords = sorted((keyword, of(value)) for keyword, value in call.kwargs.items() if keyword != "inplace")
    return hash((name.replace("_", ""), *map(of, call.args[skip:flag]), *keywords))


def observe(walk: Walk, value: Value) -> None:
    """Note that the value's tensors leave the program, so that an edit must keep them."""
    if walk.route.digests:
        walk.observed += map(of, tensors_in(value))
