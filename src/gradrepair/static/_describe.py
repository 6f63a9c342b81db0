"""Turns what a walk met into a fault, its sites and its message."""

import ast

from gradrepair.model import Evidence, Fault, FaultKind, Reading, Site, Stack
from gradrepair.static._finding import Finding, Origin
from gradrepair.static._interpreter.graph import Hazard, Place
from gradrepair.static._interpreter.state import Walk
from gradrepair.static._ordering import Ordering, classify

_WIDEST_CODE = 44
_FREED = "{write} frees the graph of a forward pass that is used again after an update"


def describe(walk: Walk, hazard: Hazard, origin: Origin) -> Finding:
    ordering, place = ordering_of(walk, hazard), shown_place(hazard)
    fault, site, node = _fault(walk, hazard, ordering), site_of(place), hazard.node
    is_freed = hazard.write is None and fault.kind in (FaultKind.STEP_BEFORE_BACKWARD, FaultKind.STALE_FORWARD)
    sentence = _FREED if is_freed else fault.kind.text.found
    message = sentence.format(write=_subject(hazard, place), saver=_saver(node.name if node else ""))
    if ordering and fault.kind is not FaultKind.STEP_BEFORE_BACKWARD:
        first = (fault.save, "the old value is made here")
    elif node and node.layer_place and not ordering:
        first = (site_of(node.layer_place), "saved by this module")
    else:
        first = (fault.save, "saved here" if node else "the view is made here")
    labels = [
        first,
        (fault.write if fault.write != site else None, "overwritten in this call"),
        (fault.backward, "needed here, the next time" if fault.backward == site else "needed here"),
    ]
    related = tuple((other, label) for other, label in labels if other)
    return Finding(fault, site, message, related, origin)


def _fault(walk: Walk, hazard: Hazard, ordering: Ordering | None) -> Fault:
    write, node, backward = hazard.write, hazard.node, hazard.backward
    kind = ordering.kind if ordering else _kind_of_write(hazard)
    evidence = Evidence(
        save_stack=stack_of(node.place if node else hazard.view),
        write_stack=stack_of(_write_place(hazard)) or (site_of(shown_place(hazard)),),
        backward_stack=stack_of(backward.place) if backward and not backward.assumed else (),
        operation=write.operation if write else "",
        saved_by=_node_name(node.name) if node else "",
        module=write.layer if write else "",
        flag_stack=stack_of(write.flag_place) if write else (),
        updates_leaf=kind is FaultKind.LEAF_WRITE and _updates_leaf(walk, hazard),
    )
    is_old = ordering and kind is not FaultKind.STEP_BEFORE_BACKWARD
    saved = stack_of(ordering.crossings[0][0].place) if ordering and is_old else evidence.save_stack
    was_freed = node and node.freed_by not in (None, backward)
    return Fault(
        kind,
        write=evidence.write_stack[-1],
        save=next(reversed(saved), None),
        backward=next(reversed(evidence.backward_stack), None),
        evidence=evidence,
        readings=ordering.readings if ordering else (Reading.AS_WRITTEN,),
        observed=False,
        silent=bool(write and write.silent and not was_freed),
        advice=ordering.advice if ordering else "",
    )


def ordering_of(walk: Walk, hazard: Hazard) -> Ordering | None:
    write, node, backward = hazard.write, hazard.node, hazard.backward
    if node and backward and (write is None or write.update):
        return classify(walk.tape, hazard, node, backward)
    return None


def shown_place(hazard: Hazard) -> Place:
    write = hazard.write
    return write.flag_place if write and write.contained and write.flag_place else _write_place(hazard)


def site_of(place: Place) -> Site:
    _, source, node, function = place
    end = node.end_lineno or node.lineno, node.end_col_offset or 0
    return Site(source.path, node.lineno, node.col_offset, *end, source.cell, function)


def stack_of(place: Place | None) -> Stack:
    """Without the call that the walk itself made of a definition."""
    sites = []
    while place is not None:
        if not isinstance(place[2], ast.ClassDef | ast.FunctionDef):
            sites.append(site_of(place))
        place = place[0]
    return tuple(reversed(sites))


def _write_place(hazard: Hazard) -> Place:
    event = hazard.write or (hazard.node and hazard.node.freed_by)
    assert event
    return event.place


def _kind_of_write(hazard: Hazard) -> FaultKind:
    if hazard.backward is None:
        return FaultKind.VIEW_WRITE if hazard.view else FaultKind.LEAF_WRITE
    return FaultKind.INPLACE_MODULE if hazard.write and hazard.write.flagged else FaultKind.OVERWRITTEN


def _updates_leaf(walk: Walk, hazard: Hazard) -> bool:
    """In a forward pass, `h = self.start; h += y` means a new value and not a new weight."""
    assert hazard.variable and hazard.write
    node = hazard.write.place[2]
    if isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name) and _is_within(hazard, "forward"):
        return False
    return hazard.variable.parameter or hazard.had_grad or hazard.variable in walk.optimized


def has_one_meaning(hazard: Hazard) -> bool:
    """A refused write to a leaf clearly belongs under `no_grad` only in a constructor, or after a backward."""
    if hazard.backward or hazard.view:
        return hazard.write is not None and not hazard.write.update
    initialises = _is_within(hazard, "__init__") and hazard.variable is not None and hazard.variable.parameter
    return (initialises or hazard.had_grad) and not _is_within(hazard, "forward")


def _is_within(hazard: Hazard, function: str) -> bool:
    return any(site.function == function for site in stack_of(_write_place(hazard)))


def _node_name(operation: str) -> str:
    """As autograd would roughly call it: `log_softmax` and `nn.LogSoftmax` give `LogSoftmaxBackward0`."""
    words = operation.removeprefix("nn.").partition(".")[0].split("_")
    return "".join(word[:1].upper() + word[1:] for word in words) + "Backward0" if operation else ""


def _saver(operation: str) -> str:
    name = operation.removesuffix(".dim").removesuffix(".number").rstrip("_")
    return "indexing" if name == "index" else f"`{name}`" if name else "an operation"


def _subject(hazard: Hazard, place: Place) -> str:
    _, source, node, _ = place
    if isinstance(node, ast.stmt | ast.Call | ast.Subscript) and node.lineno == node.end_lineno:
        code = source.lines[node.lineno - 1].encode()[node.col_offset : node.end_col_offset].decode(errors="replace")
        code += " = ..." if isinstance(node, ast.Subscript) else ""
        if len(code) <= _WIDEST_CODE:
            return f"`{code}`"
    write = hazard.write
    if write is None or write.update:
        return "this update" if write else "this backward"
    if write.layer:
        return f"`nn.{write.layer}`"
    name = write.operation.rstrip("_") if write.flagged else write.operation
    return "this assignment" if name.startswith("__") else f"`{name}`"
