"""What the expressions of each frame name, at one moment of a walk."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Literal

from gradrepair.static._interpreter.graph import Node, Storage, Tensor, Variable
from gradrepair.static._interpreter.pytorch import modules
from gradrepair.static._interpreter.state import Frame, Walk
from gradrepair.static._interpreter.values import Dict, Instance, List, Optimizer, Unknown, Value, tensors_in

_MOST_NAMES = 600


@dataclass(frozen=True)
class Named:
    """An expression, and the tensors that it stands for."""

    expression: str
    kind: Literal["module", "optimizer", "sequence", "tensor"]
    variables: tuple[Variable, ...]
    storages: tuple[Storage, ...]
    nodes: tuple[Node, ...]
    frozen: bool  # one of its tensors needs no gradient
    owner: str | None
    attribute: str | None
    containers: tuple[str, ...]
    is_item: bool
    only_grows: bool  # it is a list that a loop keeps adding to, and reads as a whole


Scopes = list[list[Named]]


def scopes(walk: Walk) -> Scopes:
    """What each frame of the user's stack can name: outermost frame first, and shortest expression first."""
    frames: list[Frame] = []
    frame = walk.frame
    while frame is not None:
        if frame.depth or frame.module.is_script:
            frames.append(frame)
        frame = frame.back
    steps = walk.steps
    found = [list(islice(_names(walk, frame), _MOST_NAMES)) for frame in reversed(frames)]
    walk.steps = steps  # looking must not change where the walk ends
    return found


def _names(walk: Walk, frame: Frame) -> Iterator[Named]:
    visible = dict(frame.variables)
    for scope in (frame.enclosing, frame.module):
        visible |= {name: value for name, value in (scope.variables if scope else {}).items() if name not in visible}
    level: list[tuple[str, Value, Instance | None]] = [(name, value, None) for name, value in visible.items()]
    for _ in range(3):
        deeper: list[tuple[str, Value, Instance | None]] = []
        for expression, value, owner in level[:_MOST_NAMES]:
            if named := _named(walk, expression, value, owner):
                yield named
            if type(value) is Instance:
                attributes = ((name, part) for name, part in value.attributes.items() if not name.startswith("__"))
                deeper += [(f"{expression}.{name}", part, value) for name, part in attributes if name.isidentifier()]
            elif type(value) is Dict:
                deeper += [(f"{expression}[{key!r}]", part, None) for key, part in value.items.items()]
            elif type(value) is tuple or (type(value) is List and value.exact):
                parts = value if isinstance(value, tuple) else value.items
                deeper += [(f"{expression}[{index}]", part, None) for index, part in enumerate(parts[:8])]
        level = deeper


def _named(walk: Walk, expression: str, value: Value, owner: Instance | None) -> Named | None:
    kind: Literal["module", "optimizer", "sequence", "tensor"]
    if type(value) is Optimizer:
        kind, tensors = "optimizer", [Tensor(leaf) for leaf in value.leaves]
    elif type(value) is Instance and value.kind:
        kind, tensors = "module", modules.parameters(walk, value)
    elif type(value) is Unknown and value.weight:
        kind, tensors = "module", [value.weight]
    elif type(value) in (Tensor, Unknown, List, Dict, tuple):
        kind, tensors = "tensor" if type(value) in (Tensor, Unknown) else "sequence", tensors_in(value)
    else:
        return None
    if not tensors:
        return None
    variables = tuple(tensor.variable for tensor in tensors)
    return Named(
        expression,
        kind,
        variables,
        tuple(variable.storage for variable in variables),
        tuple(variable.node for variable in variables if variable.node),
        frozen=not all(variable.leaf for variable in variables),
        owner=owner.cls.node.name if owner and owner.cls else None,
        attribute=expression.rpartition(".")[2] if owner else None,
        containers=_containers(value),
        only_grows=type(value) is List and value.read_while_growing,
        is_item=expression.endswith("]"),
    )


def _containers(value: Value) -> tuple[str, ...]:
    found: list[str] = []
    while type(value) in (List, Dict, tuple) and len(found) < 3:
        found.append(type(value).__name__.lower())
        parts = value if type(value) is tuple else value.items if type(value) is List else value.items.values()
        value = next((part for part in parts if tensors_in(part)), None)
    return tuple(found)
