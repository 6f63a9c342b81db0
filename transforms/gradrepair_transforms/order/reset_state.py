"""Start state afresh, where each batch, epoch or call was meant to begin anew.

A neuron's charge, a hidden state or a sum that is never reset keeps the graph of the iteration before. If the program
has a reset that misses, because it is misspelt, lacks its parentheses or drops its result, that is mended. If the
program or a library has one that is not called here, it is called. Otherwise the state gets its first value back.
"""

import ast
from collections.abc import Iterator, Sequence
from functools import partial

from gradrepair.analysis.access import Function, assigned, callee, dotted, local_names, reads, root
from gradrepair.analysis.blocks import Place, text_of, unused_name
from gradrepair.analysis.carried_state import CarriedState
from gradrepair.analysis.flow import nested
from gradrepair.analysis.fresh_starts import FreshStart, start_of
from gradrepair.analysis.mentions import mentions_in
from gradrepair.analysis.own_resets import ZEROS, OwnResets
from gradrepair.model import Candidate, Fault, Holder, Idiom, Reading
from gradrepair.source import Rewrite, Workspace
from gradrepair_transforms._helpers.order.objects import are_numbered, for_each_owner, is_known
from gradrepair_transforms._helpers.order.own_calls import calls_of_own_resets
from gradrepair_transforms._helpers.order.rewrites import Rewrites, listed

_BUILT_IN = frozenset({"dict", "float", "int", "len", "list", "range", "tuple"})


def propose(fault: Fault, workspace: Workspace) -> Iterator[Candidate]:
    state = CarriedState(fault, workspace)
    start = start_of(state)
    if start is None or not start.holders:
        return
    resets = OwnResets(state)
    if resets.misses and not start.variety:
        rewrites = Rewrites()
        for miss in resets.misses:
            rewrites[miss.place.unit].replace(miss.place.statement, miss.mended)
        yield rewrites.candidate(f"mend the reset of {_names(start)}", Reading.RESET)
    rank = Idiom.UNUSUAL if resets.misses else Idiom.PLAIN
    calls = list(calls_of_own_resets(resets, start))
    for name, code in calls:
        yield _candidate(Rewrite(start.place.unit), start, code, f"call {name}() {start.where}", rank)
    yield from _from_first_values(state, start, Idiom.UNUSUAL if calls else rank)
    yield from _from_kept_values(state, start)


def _from_first_values(state: CarriedState, start: FreshStart, idiom: Idiom) -> Iterator[Candidate]:
    """Repeat the code that made the first value; or, where that made zeros, make zeros of the present shape."""
    for by_shape in (False, True):
        rewrite = Rewrite(start.place.unit)
        variables = _first_assignments(state, start, rewrite, by_shape)
        attributes = [holder for holder in start.holders if holder.attribute]
        value = partial(_first_value, state, rewrite, by_shape)
        if variables is None or not all(value("owner", holder) for holder in attributes):
            continue

        def assignments(owner: str, holders: Sequence[Holder], value: partial[str | None] = value) -> list[str]:
            return [f"{owner}.{holder.attribute} = {value(owner, holder)}" for holder in holders]

        code = "\n".join([*variables, for_each_owner(start.place.unit, attributes, assignments)]).strip()
        summary = f"reset {_names(start)} {start.where}"
        yield _candidate(rewrite, start, code, summary, max(idiom, Idiom(by_shape)))


def _first_assignments(state: CarriedState, start: FreshStart, rewrite: Rewrite, by_shape: bool) -> list[str] | None:
    """The statements that set the variables before the loop. Those that nothing else needs there are moved."""
    variables = [holder for holder in start.holders if not holder.attribute]
    if by_shape or not variables:
        zeros = [_zeros(rewrite, holder.expression, holder) for holder in variables]
        return [f"{holder.expression} = {code}" for holder, code in zip(variables, zeros, strict=True)]
    loop = state.loop
    if loop is None:
        return None
    flow, within = loop.backward.flow, set(nested(loop.node))
    firsts = []
    for holder in variables:
        before = [each for each in flow.definitions(loop.node, holder.expression) if each not in within]
        setters = [each for each in before if isinstance(each, ast.Assign) and holder.expression in assigned(each)]
        if len(setters) != 1 or holder.expression in reads(setters[0]):
            return None
        firsts += setters
    for first in flow.in_order(firsts):
        users = (user for path in assigned(first) for user in flow.uses(first, path))
        if not start.after and start.place.statement is loop.node.body[0] and within.issuperset(users):
            rewrite.remove(first)
    return [text_of(flow.unit, first) for first in flow.in_order(firsts)]


def _first_value(state: CarriedState, rewrite: Rewrite, by_shape: bool, owner: str, holder: Holder) -> str | None:
    """The code for an attribute's first value, as it can be spelled from outside the constructor."""
    place, value = next(_initialisers(state, holder), (None, None))
    makes_zeros = value is None or any(callee(node) in ZEROS or callee(node) == "zero_" for node in ast.walk(value))
    is_buffer = place is not None and isinstance(place.statement, ast.Expr)  # it moves to another device with `.to()`
    if by_shape or (is_buffer and makes_zeros):
        return _zeros(rewrite, f"{owner}.{holder.attribute}", holder) if makes_zeros else None
    if place is None or value is None:
        return None
    scope = place.flow.scope
    own = local_names(scope) if isinstance(scope, Function) else frozenset()
    names = {root(path) for path in reads(value)} - {"self", *_BUILT_IN}
    if names & own or not all(is_known(rewrite.unit, name) or place.unit is rewrite.unit for name in names):
        return None
    selves = (node for node in ast.walk(value) if isinstance(node, ast.Name) and node.id == "self")
    return text_of(place.unit, value, dict.fromkeys(selves, owner))


def _initialisers(state: CarriedState, holder: Holder) -> Iterator[tuple[Place, ast.expr]]:
    """What a class body or a constructor gives the attribute: those of the owner's own class first."""
    found = []
    for unit, node in mentions_in(state.usage.units, holder.attribute or ""):
        match node:
            case ast.Assign(targets=targets, value=value):
                pairs = [pair for target in targets for pair in _paired(target, value)]
            case ast.AnnAssign(target=target, value=ast.expr() as value):
                pairs = [(dotted(target), value)]
            case ast.Expr(value=ast.Call(args=[ast.Constant(value=str(name)), value, *_]) as call):
                pairs = [(f"self.{name}", value)] if callee(call) == "register_buffer" else []
            case _:
                continue
        place, parent = Place(unit, node), unit.parent(node)
        in_class = isinstance(parent, ast.ClassDef)
        if in_class or getattr(place.flow.scope, "name", "") == "__init__":
            kind = getattr(parent if in_class else unit.parent(place.flow.scope), "name", "")
            wanted = holder.attribute if in_class else f"self.{holder.attribute}"
            found += [(kind != holder.owner, place, value) for path, value in pairs if path == wanted]
    return ((place, value) for _, place, value in sorted(found, key=lambda entry: entry[0]))


def _paired(target: ast.expr, value: ast.expr) -> list[tuple[str | None, ast.expr]]:
    if isinstance(target, ast.Tuple) and isinstance(value, ast.Tuple):
        return [(dotted(one), other) for one, other in zip(target.elts, value.elts, strict=False)]
    return [(dotted(target), value)]


def _zeros(rewrite: Rewrite, code: str, holder: Holder) -> str:
    zeros_like = f"{rewrite.torch_name()}.zeros_like"
    match holder.containers:
        case ("dict", *_):
            return f"{{key: {zeros_like}(each) for key, each in {code}.items()}}"
        case ("tuple", *_):
            return f"tuple({zeros_like}(each) for each in {code})"
        case (_, *_):
            return f"[{zeros_like}(each) for each in {code}]"
    return f"{zeros_like}({code})"


def _from_kept_values(state: CarriedState, start: FreshStart) -> Iterator[Candidate]:
    """Keep the first value under a name of its own. That serves whatever made it, random numbers too."""
    loop = state.loop
    if loop is None or not loop.holds(start.place) or are_numbered(start.holders):
        return
    if any(set(holder.containers) - {"tuple"} for holder in start.holders):
        return
    for copied in (False, True):  # the state may be written in place
        rewrite, lines = Rewrite(start.place.unit), []
        for holder in start.holders:
            name = unused_name(rewrite.unit, "first_" + holder.expression.removeprefix("self.").replace(".", "_"))
            suffix = ".clone()" if copied and not holder.containers else ""
            rewrite.insert_before(loop.node, f"{name} = {holder.expression}{suffix}")
            lines.append(f"{holder.expression} = {name}{suffix}")
        summary = f"give {_names(start)} its first value back {start.where}"
        yield _candidate(rewrite, start, "\n".join(lines), summary, Idiom.COPY)


def _candidate(rewrite: Rewrite, start: FreshStart, code: str, summary: str, idiom: Idiom) -> Candidate:
    place, scope = start.place, start.place.flow.scope
    if isinstance(scope, Function):  # assigning to a global that the function has only read would make it a local
        set_here = {path for each in place.flow.statements for path in place.flow.assigns(each)} | local_names(scope)
        stored = assigned(ast.parse(code)) & {holder.expression for holder in start.holders if not holder.attribute}
        if outer := sorted(stored - set_here):
            rewrite.insert_before(scope.body[bool(ast.get_docstring(scope))], f"global {', '.join(outer)}")
    code = "\n".join([code, *(f"{path}.clear()" for path in start.emptied)])
    (rewrite.insert_after if start.after else rewrite.insert_before)(place.statement, code)
    return Candidate(summary.replace("`", ""), (rewrite.edit(),), Reading.RESET, idiom)


def _names(start: FreshStart) -> str:
    return listed(holder.expression for holder in start.holders)
