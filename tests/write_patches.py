"""Patches written by hand, to see what the conditions of writes refuse without running anything."""

import ast
import re
import textwrap
from pathlib import Path

from gradrepair.model import Evidence, Fault, FaultKind
from gradrepair.source import Workspace
from gradrepair.verify.conditions import Coverage, Patch, first_refusal

HEADER = "import torch; from torch import nn; import torch.nn.functional as F\n"


def refusal(source, *, others=None, stack=(), untaken=False, kind=FaultKind.OVERWRITTEN, finished=False, **evidence):
    """The first refusal of a patch, or "".

    In `source`, a line that begins with `-` is only in the old program, and one that begins with `+` only in the new.
    `stack` gives the write's stack as the text of its expressions, outermost first.
    """
    lines = textwrap.dedent(re.sub(r"(?m)^( *)([-+]) ", r"\1\2", source)).splitlines(keepends=True)
    old, new = (
        HEADER + "".join(re.sub(rf"^( *)\{keep}", r"\1", line) for line in lines if not line.lstrip().startswith(drop))
        for keep, drop in ("-+", "+-")
    )
    files = {"train.py": old, **{name: HEADER + textwrap.dedent(text) for name, text in (others or {}).items()}}
    before = Workspace(Path("/project"), {name: text.encode() for name, text in files.items()})
    after = before.with_contents({"train.py": new.encode()})
    (unit,) = before.units("train.py")
    nodes = [node for node in ast.walk(unit.tree) if isinstance(node, ast.expr | ast.AugAssign | ast.Assign)]
    sites = tuple(unit.site(next(node for node in nodes if unit.source(node) == text)) for text in stack)
    fault = Fault(
        kind, sites[-1] if sites else None, evidence=Evidence(write_stack=sites, finished=finished, **evidence)
    )
    coverage = Coverage(finished, after.changed_statements(before) if untaken else ())
    return first_refusal(Patch(before, after, (fault,), coverage=coverage)) or ""


def network(*body, init=(), signature="x", use=("model(torch.randn(4, 4)).sum().backward()",)):
    """A module with this `forward`, and the code that uses it."""
    return "\n".join(
        [
            "class Net(nn.Module):",
            "    def __init__(self):",
            "        super().__init__()",
            "        self.fc, self.out = nn.Linear(4, 4), nn.Linear(4, 4)",
            *(f"        {line}" for line in init),
            f"    def forward(self, {signature}):",
            *(f"        {line}" for line in body),
            "model = Net()",
            *use,
            "",
        ]
    )
