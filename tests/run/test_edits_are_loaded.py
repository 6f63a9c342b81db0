"""No verdict rests on a run that loaded an edited file without its edits."""

import sys

import pytest

from gradrepair.model import Options, Target
from gradrepair.repair import verify
from gradrepair.source import Workspace

TRAIN = """\
import torch
from {package} import squash
net = torch.nn.Linear(4, 1)
opt = torch.optim.SGD(net.parameters(), 0.1)
for step in range(3):
    g = squash(net(torch.randn(8, 4)))
    g += 1
    opt.zero_grad()
    g.mean().backward()
    opt.step()
"""
SQUASH = "def squash(x):\n    return x.sigmoid()\n"
STARVING = "def squash(x):\n    return x.detach().sigmoid() + 0 * x\n"


@pytest.mark.slow
def test_a_checkout_of_a_package_that_the_server_preloads_gets_its_edits(programs):
    train = TRAIN.format(package="peft")
    programs.write({"train.py": train, "src/peft/__init__.py": SQUASH})
    edits = {"train.py": train.replace("g += 1", "g = g + 1"), "src/peft/__init__.py": STARVING}
    patched = Workspace(programs.root).with_contents({str(programs.root / n): t.encode() for n, t in edits.items()})

    target = Target(("PYTHONPATH=src", "train.py"), programs.root, programs.root, sys.executable)
    verdict = verify(target, patched, Options()).verdict

    assert (verdict.outcome, verdict.parameter) == ("wrong", "net.weight")


def test_a_loader_with_a_cache_of_its_own_leaves_the_verdict_open(project):
    # As a cache of bytecode would, this hands out the code of the unedited file.
    loader = f"""
        import os
        exec(compile({SQUASH!r}, os.path.abspath("gates.py"), "exec"))
    """
    train = TRAIN.format(package="loader")

    verdict = project.verify(
        {"train.py": train, "gates.py": SQUASH, "loader.py": loader},
        {"train.py": train.replace("g += 1", "g = g + 1"), "gates.py": STARVING},
    )

    assert verdict.outcome == "undecided"
    assert "gates.py without its edits" in verdict.reason


def test_code_that_reads_a_file_itself_finds_the_edits(programs, sandbox):
    files = {"train.py": "exec(open('settings.py').read()); print(rate)", "settings.py": "rate = 1"}

    assert programs.output(files, sources={"settings.py": "rate = 2"}) == "2\n"


def test_a_shell_reads_its_edited_script_or_that_is_reported(programs, sandbox):
    files = {"go.sh": "python train.py", "train.py": ""}

    outcome = programs.run(files, ("go.sh",), sources={"go.sh": "python train.py && echo edited"})

    assert ("edited" in outcome.output, bool(outcome.unedited)) == (sandbox != "python", sandbox == "python")


@pytest.mark.parametrize("name", ["train.py", "other.py"])
def test_a_file_that_is_not_run_or_runs_as_edited_is_not_reported(programs, name):
    train = TRAIN.format(package="gates")

    outcome = programs.run({"train.py": train, "gates.py": SQUASH}, sources={name: train + "print('edited')\n"})

    assert (outcome.unedited, len(outcome.traces)) == ((), 1)
