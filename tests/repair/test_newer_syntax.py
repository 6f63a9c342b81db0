"""A program whose syntax is newer than the Python that gradrepair runs on."""

import subprocess
import sys

import pytest

from gradrepair.model import GradrepairError, InvalidSyntax, NewerSyntax, Site
from gradrepair.source import Workspace, newer_syntax

PROGRAM = """
    import torch
    type Weights = torch.Tensor
    w = torch.ones(2, requires_grad=True)
    y = w.exp()
    y += 1
    y.sum().backward()
"""


def test_the_programs_own_python_has_the_last_word():
    errors = [InvalidSyntax("a.py", "", "def f(:"), InvalidSyntax("b.py", "", "valid = True", line=1)]
    (found,) = newer_syntax(errors, sys.executable)
    assert (found.path, found.line) == ("b.py", 1)
    assert f"`{sys.executable} -m venv " in found.hint


def test_a_workspace_knows_the_files_that_were_passed_over(tmp_path):
    workspace = Workspace(tmp_path, {"met.py": b"(", "unread.py": b"(", "sound.py": b"a"})
    with pytest.raises(GradrepairError):
        _ = workspace.unit(Site("met.py", 1)).tree
    with pytest.raises(GradrepairError):
        _ = workspace.with_contents({"sound.py": b"("}).unit(Site("sound.py", 1)).tree
    assert [error.path for error in workspace.syntax_errors()] == [str(workspace.root / "met.py")]


def test_apply_names_the_command_that_mends_it(project, pytestconfig):
    python = pytestconfig.option.python
    if sys.version_info >= (3, 12) or subprocess.run([python, "-c", "type X = int"], capture_output=True).returncode:
        pytest.skip("needs gradrepair on Python 3.11, and a later --python")
    with pytest.raises(NewerSyntax, match=r"train\.py:\d has newer syntax") as raised:
        project.repair(PROGRAM)
    assert f"`{python} -m venv " in raised.value.hint
