"""`inputs=` raises for a leaf that needs no gradient, so it must pass over those that the program may freeze."""

import ast
from collections.abc import Iterator

from gradrepair.analysis.training.operations import Role
from gradrepair.analysis.training.outline import Point
from gradrepair.analysis.training.program import Program
from gradrepair.verify.conditions import Patch, Refusal
from gradrepair.verify.conditions._versions import quoted, versions_of


def refusals(patch: Patch) -> Iterator[Refusal]:
    versions = versions_of(patch)
    if not versions.bodies or not versions.changes_training:
        return
    old, program = {ast.unparse(each) for each, _ in _lists(versions.before)}, versions.after
    for inputs, point in _lists(program):
        if ast.unparse(inputs) in old or _passes_over_frozen(program, inputs):
            continue
        kept = program.witnessed.leaves(program.naming.of(inputs, point.frame))
        for subject, frame in program.optimizers.switches(to=False):
            frozen = program.witnessed.leaves(program.naming.of(subject, frame))
            if kept is None or frozen is None or kept & frozen:
                freezing = versions.quote(program.project.statement(subject))
                yield versions.refusal(
                    inputs, f"asks for the gradient of {quoted(inputs)}, which {freezing} may freeze"
                )


def _lists(program: Program) -> Iterator[tuple[ast.expr, Point]]:
    for point in program.outline.of(Role.BACKWARD, Role.GRAD):
        assert point.operation
        by_position = getattr(point.operation.node, "args", [])[1:2] if point.operation.role is Role.GRAD else []
        yield from ((inputs, point) for inputs in (point.operation.keyword("inputs"), *by_position) if inputs)


def _passes_over_frozen(program: Program, inputs: ast.expr) -> bool:
    """The list is filtered each time, in place or in the statement above."""
    statement = program.project.statement(inputs)
    bindings = program.project.scope(inputs).bindings.get(getattr(inputs, "id", ""), ())
    makers = [program.project.statement(each) for each in bindings]
    near = [each for each in makers if program.project.parent(each) is program.project.parent(statement)]
    return any(".requires_grad" in ast.unparse(code) for code in (inputs, *near))
