import json
import subprocess
import sys

import pytest

from gradrepair.model import GradrepairError
from gradrepair.source import Workspace
from gradrepair.static import check_file

GATE = """
import torch
from torch import nn

class Gate(nn.Module):
    def __init__(self, inplace=True):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(4, 4), nn.Sigmoid(), nn.ReLU(inplace))

    def forward(self, x):
        return self.layers(x)
"""
TRAINER = """
class Trainer:
    def update(self, first, second):
        first.backward(retain_graph=True)
        self.optimizer.step()
        second.backward()
        self.optimizer.zero_grad()
"""
TRAINS = """
import torch
from lib.trainer import Trainer

net = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Linear(4, 1))
trainer = Trainer()
trainer.optimizer = torch.optim.SGD(net.parameters())
for batch in load():
    trainer.update(net(batch).sum(), net(batch).mean())
"""
WRITE = "import torch\nw = torch.ones(2, requires_grad=True)\n{}\n"


def lines(path, workspace):
    return [finding.site.line for finding in check_file(path, workspace)]


def notebook(*cells):
    made = [{"cell_type": kind, "metadata": {}, "source": source} for kind, source in cells]
    return json.dumps({"cells": made, "metadata": {}, "nbformat": 4, "nbformat_minor": 4})


def test_a_module_that_nothing_calls_is_tried_with_its_defaults(workspace_of):
    (finding,) = check_file("train.py", workspace_of(GATE))
    assert finding.message == "`nn.ReLU(inplace)` works in place on a tensor that `nn.Sigmoid` saved for the backward"
    assert [(site.line, label) for site, label in finding.related] == [
        (7, "saved by this module"),
        (10, "overwritten in this call"),
    ]
    assert not finding.fault.observed


def test_how_a_script_uses_a_module_outweighs_its_defaults(workspace_of):
    script = "from gate import Gate\nGate(inplace=False)(data).sum().backward()\nprint('done')"
    assert lines("gate.py", workspace_of({"gate.py": GATE, "train.py": script})) == []


def test_a_fault_is_found_from_the_script_that_uses_the_file(workspace_of):
    workspace = workspace_of({"lib/trainer.py": TRAINER, "train.py": TRAINS})
    (finding,) = check_file("lib/trainer.py", workspace)
    assert (finding.site.line, finding.fault.kind) == (4, "step-before-backward")
    assert (finding.fault.save.path, finding.fault.backward.line) == (str(workspace.root / "train.py"), 5)
    assert lines("train.py", workspace) == []


def test_a_buffer_stands_in_for_another_file(workspace_of, root):
    workspace_of({"lib/trainer.py": TRAINER, "train.py": TRAINS})
    healthy = TRAINS.replace("net(batch).mean()", "batch.mean()")
    assert lines("lib/trainer.py", Workspace(root, {"train.py": healthy.encode()})) == []


def test_imports_are_followed_through_packages_and_cycles(workspace_of):
    files = {
        "pkg/__init__.py": "from .ops import *\nfrom . import net",
        "pkg/ops.py": "from . import *\ndef gate(x):\n    return x.sigmoid()",
        "pkg/net.py": """
            from torch import nn
            import pkg
            class Net(nn.Module):
                def forward(self, x):
                    y = pkg.gate(x)
                    y *= 2
                    return y
        """,
    }
    assert lines("pkg/net.py", workspace_of(files)) == [6]


def test_networks_whose_source_is_not_at_hand(workspace_of):
    source = """
        import torch

        def train(generator, critic, criterion, loader, device):
            critic_opt = torch.optim.Adam(critic.parameters())
            for real, _ in loader:
                score = critic(generator(real.to(device)))
                criterion(score, 0).backward(retain_graph=True)
                critic_opt.step()
                criterion(score, 1).backward()
    """
    assert lines("train.py", workspace_of(source)) == [8]


def test_code_for_inference_is_left_alone(workspace_of):
    source = """
        from torch import nn

        def postprocess(logits):
            scores = logits.sigmoid()
            scores[scores < 0.5] = 0
            return scores

        class Head(nn.Module):
            def forward(self, x, cache=None):
                y = x.sigmoid()
                if not self.training or cache is not None:
                    y *= 2
                return y
    """
    assert lines("train.py", workspace_of(source)) == []


def test_a_notebook_is_one_program(workspace_of):
    cells = [
        ("code", "%matplotlib inline\nimport torch\nw = torch.ones(2, requires_grad=True)"),
        ("markdown", "y += 1"),
        ("code", "!ls\ny = w.exp()"),
        ("code", "y += 1\ny.sum().backward()"),
    ]
    (finding,) = check_file("fit.ipynb", workspace_of({"fit.ipynb": notebook(*cells)}))
    assert (finding.site.cell, finding.site.line, finding.fault.save.cell, finding.fault.save.line) == (4, 1, 3, 2)


@pytest.mark.parametrize(
    ("line", "reported"),
    [
        ("w += 1  # gradrepair: ignore", False),
        ("w += 1  # noqa # gradrepair: ignore[view-write, leaf-write] on purpose", False),
        ("w.add_(\n    1,\n)  # gradrepair:ignore[leaf-write]", False),
        ("w += 1  # gradrepair: ignore[view-write]", True),
        ("w += 1  # gradrepair: ignored", True),
        ("w += len('# gradrepair: ignore')", True),
        ("w += 1\n# gradrepair: ignore", True),
    ],
)
def test_ignore_comments(line, reported, workspace_of):
    assert bool(lines("train.py", workspace_of(WRITE.format(line)))) == reported


def test_a_file_that_does_not_parse_raises(workspace_of):
    with pytest.raises(GradrepairError, match=r"train\.py:3 is not valid Python"):
        check_file("train.py", workspace_of(WRITE.format("w +=")))


def test_an_import_that_does_not_parse_is_passed_over(workspace_of):
    files = {"broken.py": "def f(:", "train.py": "from broken import f\nf()\n" + WRITE.format("w += 1")}
    assert lines("train.py", workspace_of(files)) == [5]


def test_nothing_is_run_and_neither_torch_nor_libcst_is_imported(workspace_of, root):
    mark = "open('ran', 'w')\n"
    workspace_of({"helper.py": mark, "train.py": "import helper\n" + mark + WRITE.format("w += helper.one()")})
    program = (
        "import sys, pathlib; from gradrepair import source, static\n"
        "findings = static.check_file('train.py', source.Workspace(pathlib.Path()))\n"
        "print(len(findings), {'torch', 'libcst'} & {*sys.modules})"
    )
    assert subprocess.check_output([sys.executable, "-c", program], cwd=root, text=True) == "1 set()\n"
    assert not (root / "ran").exists()
