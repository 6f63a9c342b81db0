"""Faults built by hand, to see what a write transform proposes without running anything."""

import ast
import textwrap
from dataclasses import replace
from pathlib import Path

from gradrepair.model import Evidence, Fault, FaultKind
from gradrepair.source import Workspace
from gradrepair.source._lines import changes
from gradrepair.verify.conditions import Patch, first_refusal

ROOT = Path("/project")


def proposals(
    transform, source, write, *, save=(), flag=(), kind=FaultKind.OVERWRITTEN, line_only=False, judged=False, **evidence
):
    """Each candidate as "IDIOM: its new lines", with `|` between the lines.

    `write`, `save` and `flag` give a stack as the text of its expressions, outermost first.
    With `judged`, one that the verifier's conditions refuse has REFUSED in place of its idiom.
    """
    workspace = Workspace(ROOT, {"train.py": ("import torch\n" + textwrap.dedent(source)).encode()})
    (unit,) = workspace.units("train.py")

    def site(text):
        nodes = [n for n in ast.walk(unit.tree) if isinstance(n, ast.expr | ast.stmt) and unit.source(n) == text]
        found = unit.site(next((node for node in nodes if not isinstance(node, ast.Expr)), None))
        return replace(found, column=0, end_column=0) if line_only else found

    writes, saves, flags = (tuple(map(site, [s] if isinstance(s, str) else s)) for s in (write, save, flag))
    known = Evidence(write_stack=writes, save_stack=saves, flag_stack=flags, **evidence)
    fault = Fault(kind, writes[-1], saves[-1] if saves else None, evidence=known)
    shown = []
    for candidate in transform.propose(fault, workspace):
        (edited,) = workspace.apply(candidate.edits).units("train.py")
        lines = [line for c in changes(unit.lines, edited.lines) for line in edited.lines[c.new_start : c.new_end]]
        refused = judged and first_refusal(Patch(workspace, workspace.apply(candidate.edits), (fault,)))
        shown.append(f"{'REFUSED' if refused else candidate.idiom.name}: {' | '.join(line.strip() for line in lines)}")
    return list(dict.fromkeys(shown))


def forward(*lines):
    return "def forward(self, x):\n" + "".join(f"    {line}\n" for line in lines)
