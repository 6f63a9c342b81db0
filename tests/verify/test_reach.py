"""A gradient of zero is a gradient: a term that has no weight yet must reach what it reached."""

import pytest

PROGRAM = """\
import torch
from torch import nn
net, other = nn.Sequential(nn.Linear(3, 3), nn.Sigmoid()), nn.Linear(3, 3)
opt = torch.optim.SGD(net.parameters(), lr=0.1)
weight = 0.0
for step in range(3):
    x = torch.randn(4, 3)
    h = net(x)
    extra = h.square() + other(x)
    h += x
    opt.zero_grad()
    ((h - 1).square().mean() + weight * extra.mean()).backward()
    opt.step()
"""
LOSS = "((h - 1).square().mean() + weight * extra.mean()).backward()"


def mended(program):
    return program.replace("h += x", "h = h + x")


@pytest.mark.parametrize(
    "loss",
    [
        LOSS,
        "((h - 1).square() + 1e-9 * extra).mean().backward()",
        "((h - 1).square().mean() + (extra - 50).relu().mean()).backward()",
    ],
    ids=["no weight", "a faint weight for each sample", "a hinge"],
)
def test_a_muted_term_may_not_be_cut_off(project, loss):
    program = PROGRAM.replace(LOSS, loss)
    verdict = project.verify(program, mended(program).replace("h.square()", "h.detach().square()"))
    assert verdict.outcome == "wrong"
    assert "no longer reaches net.0." in verdict.reason


def test_a_muted_term_may_not_change(project):
    assert project.verify(PROGRAM, mended(PROGRAM).replace("h.square()", "(h + x).square()")).outcome == "wrong"


def test_backwards_may_be_split(project):
    split = "(weight * extra.mean()).backward(retain_graph=True); (h - 1).square().mean().backward()"
    assert project.verify(PROGRAM, mended(PROGRAM).replace(LOSS, split)).proven


def test_reach_that_no_update_uses_does_not_count(project):
    verdict = project.verify(PROGRAM, mended(PROGRAM).replace("other(x)", "other(x).detach()"))

    # The runs agree, which is when a condition is asked. A write's evidence names no leaves, so this one cannot tell.
    assert (verdict.outcome, verdict.condition, verdict.error) == ("undecided", "cut-gradient", 0)
