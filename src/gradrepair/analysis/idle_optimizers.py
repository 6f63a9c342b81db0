"""Which gradients an optimizer can never use, however late its turn comes. Whatever is not plain to see, it may use."""

import ast
from collections.abc import Iterator, Sequence
from functools import cached_property

from gradrepair.analysis.access import callee, dotted, overlap
from gradrepair.analysis.after_the_cut import gains_optimizer
from gradrepair.analysis.blocks import Place, loops_around, trail_of
from gradrepair.analysis.flow import nested, scope_of
from gradrepair.analysis.mentions import mentions_in, project_units
from gradrepair.model import Fault, Spelling
from gradrepair.source import Unit, Workspace

_HARMLESS = frozenset({"load_state_dict", "param_groups", "state", "state_dict", "zero_grad"})
_SCHEDULERS = ("LR", "LROnPlateau", "WarmRestarts")  # how the names of PyTorch's end


class IdleOptimizers:
    """Knows the function that holds the failing backward, as only there the optimizers have names."""

    def __init__(self, fault: Fault, workspace: Workspace) -> None:
        self._fault, self._workspace = fault, workspace
        self._trail = trail_of(workspace, fault.evidence.backward_stack)
        self._steps: dict[frozenset[int], list[ast.stmt | None]] = {}

    def discarded(self, backward: Place, leaves: frozenset[int]) -> frozenset[int]:
        """Those of the leaves that are zeroed on every way from this backward to a step of theirs."""
        evidence = self._fault.evidence
        if not (leaves and self._fault.observed and evidence.spellings and self._trail):
            return frozenset()
        if backward.statement not in self._trail[-1].flow.position or self._may_gain_optimizer:
            return frozenset()
        holders = [held for held in evidence.optimized if held & leaves]
        kept = [held for held in holders if not self._zeroed_first(backward, held, held & leaves)]
        return (leaves & frozenset().union(*holders)).difference(*kept)

    @cached_property
    def _may_gain_optimizer(self) -> bool:
        return gains_optimizer(self._fault, self._workspace)

    @cached_property
    def _units(self) -> list[Unit]:
        return list(project_units(self._fault, self._workspace))

    def _zeroed_first(self, backward: Place, held: frozenset[int], leaves: frozenset[int]) -> bool:
        if held not in self._steps:
            self._steps[held] = list(self._find_steps(held))
        flow, steps = backward.flow, self._steps[held]
        zeroings = _zeroings(backward, self._fault.evidence.spellings[-1], leaves)
        # From the function's start, the gradient may be that of an earlier call.
        sources = {backward.statement, flow.statements[0]} - zeroings
        return bool(steps) and all(
            step and sources.isdisjoint([step, *flow.leading_to(step, zeroings)]) for step in steps
        )

    def _find_steps(self, held: frozenset[int]) -> Iterator[ast.stmt | None]:
        """The statements that step the optimizer. None for each use of it that cannot be followed."""
        *callers, home = self._trail
        spellings = (each for frame in self._fault.evidence.spellings for each in frame)
        names = {each.expression for each in spellings if each.kind == "optimizer" and each.leaves & held}
        for word in {name.rpartition(".")[2] for name in names}:
            if not word.isidentifier():
                yield None  # an element, which any loop over its container may step
            for unit, node in mentions_in(self._units, word):
                if not isinstance(node, ast.Name | ast.Attribute) or not isinstance(node.ctx, ast.Load):
                    continue
                if (node.id if isinstance(node, ast.Name) else node.attr) != word or _is_harmless(unit, node):
                    continue
                statement = next(each for each in unit.ancestors(node) if isinstance(each, ast.stmt))
                if Place(unit, statement) not in callers:
                    at_home = scope_of(unit, node) is home.flow.scope
                    yield statement if at_home and _is_stepped(unit, node, statement) else None


def _is_harmless(unit: Unit, optimizer: ast.expr) -> bool:
    outer = unit.parent(optimizer)
    if isinstance(outer, ast.keyword):
        outer = unit.parent(outer)
    return getattr(outer, "attr", "") in _HARMLESS or (outer is not None and callee(outer).endswith(_SCHEDULERS))


def _is_stepped(unit: Unit, optimizer: ast.expr, statement: ast.stmt) -> bool:
    """The statement is `optimizer.step()` or `scaler.step(optimizer)`, with no closure."""
    call = statement.value if isinstance(statement, ast.Expr) else None
    if not isinstance(call, ast.Call) or callee(call) != "step" or call.keywords:
        return False
    return call.args == [optimizer] or (not call.args and unit.parent(optimizer) is call.func)


def _zeroings(backward: Place, spellings: Sequence[Spelling], leaves: frozenset[int]) -> set[ast.stmt]:
    """The statements that set all these gradients to None, through a name that means the same in every pass."""
    flow = backward.flow
    looped = (each for loop in loops_around(backward.unit, backward.statement) for each in nested(loop))
    changing = {path for each in looped for path in flow.assigns(each)}
    names = {each.expression for each in spellings if leaves <= each.leaves}
    steady = {name for name in names if not overlap([name], changing)}
    found: set[ast.stmt] = set()
    for statement in flow.statements:
        match statement:
            case ast.Expr(value=ast.Call(func=ast.Attribute(value=owner, attr="zero_grad")) as call):
                flags = [*call.args, *(keyword.value for keyword in call.keywords)]
                if dotted(owner) in steady and all(getattr(flag, "value", None) is True for flag in flags):
                    found.add(statement)
    return found
