"""A forward pass that is moved or repeated does not come after a branch that leaves a module in `eval()` mode."""

import ast
from collections.abc import Iterator

from gradrepair.analysis.flow import flow_of
from gradrepair.analysis.training.frames import calls_in, text_key
from gradrepair.analysis.training.program import Program
from gradrepair.model import Reading
from gradrepair.verify.conditions import Patch, Refusal
from gradrepair.verify.conditions._versions import versions_of


def refusals(patch: Patch) -> Iterator[Refusal]:
    if Reading.RECOMPUTED not in patch.readings:
        return
    versions = versions_of(patch)
    before, after = versions.before, versions.after
    for body in versions.bodies if before.project.calls_of("eval") or before.project.calls_of("train") else ():
        stale = [each for each in body.old if before.calls.statement_key(each) in before.witnessed.stale]
        for original in stale:
            known = set(map(text_key, _switches_to_eval(before, original)))
            made = set(map(ast.unparse, calls_in(original)[-1:]))
            others = set(map(text_key, body.old)) - {text_key(original)}
            placed = (each for each in body.new if text_key(each) not in others)
            for copy in (each for each in placed if made & set(map(ast.unparse, calls_in(each)))):
                for switch in _switches_to_eval(after, copy):
                    if text_key(switch) not in known:
                        yield versions.refusal(copy, f"would run after {versions.quote(switch)}, in `eval()` mode")


def _switches_to_eval(program: Program, statement: ast.stmt) -> list[ast.stmt]:
    """The statements that no run took, and that may be the last to set the mode before this one."""
    flow = flow_of(program.project.unit(statement), statement)
    modes = {each: found[-1] for each in flow.statements if (found := program.effects.mode_switches(each))}
    last = (each for each in flow.leading_to(statement, modes) if modes.get(each) == "eval" and each is not statement)
    return [each for each in last if program.witnessed.is_unseen(each, program.calls)]
