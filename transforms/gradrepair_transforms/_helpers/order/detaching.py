"""The code that detaches a value, whatever lies around its tensors."""

import ast
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from gradrepair.analysis.access import dotted, reads
from gradrepair.analysis.blocks import text_of, unused_name
from gradrepair.model import Holder
from gradrepair.source import Rewrite
from gradrepair_transforms._helpers.order.maybe_not_tensor import choices, may_be_plain

_ELEMENTS = ("each", "part", "piece", "item")
_HELPER = """

def {name}(state):
    if isinstance(state, dict):
        return {{key: {name}(each) for key, each in state.items()}}
    if isinstance(state, (list, tuple)):
        return getattr(state, "_make", type(state))(map({name}, state))
    return state.detach() if {torch}.is_tensor(state) else state
"""


@dataclass(frozen=True)
class Shape:
    containers: tuple[str, ...] = ()  # outermost first; "record" is a named tuple
    mixed: bool = False  # the innermost holds other things too

    @classmethod
    def of(cls, holder: Holder) -> "Shape":
        return cls(holder.containers, holder.mixed and bool(holder.containers))

    def inner(self, levels: int = 1) -> "Shape":
        return replace(self, containers=self.containers[levels:])


def detached(rewrite: Rewrite, code: str, shape: Shape, depth: int = 0) -> str:
    """`code` is a name, an attribute, an element or a call."""
    if not shape.containers:
        plain = f"{code}.detach()"
        return f"{plain} if {rewrite.torch_name()}.is_tensor({code}) else {code}" if shape.mixed else plain
    name = _ELEMENTS[depth % len(_ELEMENTS)]
    element = detached(rewrite, name, shape.inner(), depth + 1)
    match shape.containers[0]:
        case "dict":
            return f"{{key: {element} for key, {name} in {code}.items()}}"
        case "list":
            return f"[{element} for {name} in {code}]"
        case "deque":
            return f"type({code})(({element} for {name} in {code}), {code}.maxlen)"
        case "record":
            return f"{code}._make({element} for {name} in {code})"
    return f"tuple({element} for {name} in {code})"


def define_helper(rewrite: Rewrite, user: ast.stmt) -> str:
    """Define a function that detaches containers of any shape, above the code that needs it. Returns its name."""
    unit = rewrite.unit
    name = unused_name(unit, "detached")
    top = next(each for each in (user, *unit.ancestors(user)) if each in unit.tree.body)
    assert isinstance(top, ast.stmt)
    rewrite.insert_before(top, _HELPER.format(name=name, torch=rewrite.torch_name()))
    for _ in range(2):
        rewrite.insert_before(top, "")
    return name


def detach(rewrite: Rewrite, node: ast.expr, shape: Shape, carries: Callable[[ast.expr], bool | None]) -> bool:
    """Detach an expression in place, going into displays. False if it has no graph to cut.

    `carries` tells whether an element has graph; None if it cannot say.
    """
    if not reads(node, graph=True):
        return False
    elements = _elements(node) if shape.containers else None
    if elements is not None:
        inner = shape.inner()
        done = []
        for element in elements:
            if isinstance(element, ast.Starred):
                spread = detached(
                    rewrite, text_of(rewrite.unit, element.value), Shape(("list", *inner.containers), inner.mixed)
                )
                rewrite.replace(element.value, spread)
                done.append(True)
                continue
            known = None if inner.containers else carries(element)
            if known is not False:
                done.append(detach(rewrite, element, Shape() if known else inner, carries))
        return any(done)
    if not shape.containers and may_be_plain(rewrite.unit, node):
        if operands := choices(node):  # a guard around the whole would compute it twice
            sure = {each: carries(each) if dotted(each) else True for each in operands}
            wanted = [each for each in operands if sure[each] is not False]
            done = [detach(rewrite, each, Shape(mixed=not sure[each]), carries) for each in wanted]
            return any(done)
        shape = Shape(mixed=True)
    if shape == Shape():
        rewrite.call_method(node, ".detach()")
    else:
        code = text_of(rewrite.unit, node)
        primary = isinstance(node, ast.Name | ast.Attribute | ast.Subscript | ast.Call)
        rewrite.replace(node, detached(rewrite, code if primary else f"({code})", shape))
    return True


def _elements(node: ast.expr) -> Sequence[ast.expr] | None:
    match node:
        case ast.Tuple(elts=elements) | ast.List(elts=elements):
            return elements
        case ast.Dict(keys=keys, values=values):
            return values if all(keys) else None
        case ast.ListComp(elt=element) | ast.DictComp(value=element):
            return [element]
        case ast.Call(func=ast.Name(id=name), args=arguments, keywords=keywords) if name[0].isupper() or name == "dict":
            return [*arguments, *(each.value for each in keywords)] if all(each.arg for each in keywords) else None
    return None
