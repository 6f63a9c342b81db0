"""No `scaler.update()` comes between a backward and its step. The scale changes only once in 2,000 steps."""

import ast
from collections.abc import Hashable, Iterator

from gradrepair.analysis.training.frames import last_word
from gradrepair.analysis.training.operations import Role
from gradrepair.analysis.training.program import Program
from gradrepair.verify.conditions import Patch, Refusal
from gradrepair.verify.conditions._versions import versions_of


def refusals(patch: Patch) -> Iterator[Refusal]:
    versions = versions_of(patch)
    if versions.bodies and versions.changes_training:
        old = _rescaled_steps(versions.before)
        for key, (step, update) in _rescaled_steps(versions.after).items():
            if key not in old:
                yield versions.refusal(
                    step, f"would unscale its gradient after {versions.quote(update)} changed the scale"
                )


def _rescaled_steps(program: Program) -> dict[Hashable, tuple[ast.expr, ast.stmt]]:
    """The steps of a scaler that has been updated since one of their backwards, each with that update."""
    found: dict[Hashable, tuple[ast.expr, ast.stmt]] = {}
    for step in program.outline.of(Role.STEP):
        match step.operation and step.operation.node:
            case ast.Call(func=ast.Attribute(value=scaler, attr="step"), args=[_, *_]) as call:
                since = program.readers.since_zeroing(step, step)
                for update in (point for point in since if point.statement and _updates(point.statement, scaler)):
                    assert update.statement
                    for giver in program.readers.givers[step] & program.readers.since_zeroing(update, step):
                        if program.may_reach(giver, step):
                            found[giver.key, step.key] = (call, update.statement)
    return found


def _updates(statement: ast.stmt, scaler: ast.expr) -> bool:
    match statement:
        case ast.Expr(value=ast.Call(func=ast.Attribute(value=owner, attr="update"))):
            return last_word(owner) == last_word(scaler)
    return False
