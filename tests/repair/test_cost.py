"""What keeps a repair quick, counted in runs and traced lines rather than seconds."""

import pytest

from gradrepair.run import Launcher

LOAD = """\
import sys, torch
def load():
    for _ in range(150_000):
        pass
"""
MODEL = """\
net = torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.Tanh(), torch.nn.Linear(4, 3))
opt = torch.optim.SGD(net.parameters(), lr=0.1)
"""
WRITE = """\
for step in range(4):
    y = net(torch.randn(4, 3)).sigmoid()
    y *= 2
    opt.zero_grad()
    y.square().mean().backward()
    opt.step()
"""
STALE = """\
y = net(torch.randn(4, 3))
for step in range(4):
    opt.zero_grad()
    (y.square()
     .mean()
     .backward(retain_graph=True))
    opt.step()
"""


@pytest.fixture
def plans(monkeypatch):
    """The plan of each run that is started."""
    started, run = [], Launcher._attempt

    def counted(launcher, request, *rest):
        if request["plan"]:  # the self-check has none, and runs once for each server
            started.append(request["plan"])
        return run(launcher, request, *rest)

    monkeypatch.setattr(Launcher, "_attempt", counted)
    return started


@pytest.mark.parametrize("before, after", [("", MODEL), (MODEL, "")], ids=["data first", "model first"])
def test_loading_data_is_not_traced(project, plans, before, after):
    result = project.repair(LOAD + before + "load()\nassert sys.gettrace() is None\n" + after + WRITE)

    assert result.proven
    assert not result.verdict.untaken
    assert len(plans) == 2


def test_an_edit_that_runs_among_the_loading_is_not_called_untaken(project):
    program = LOAD + "load()\nunused = 1\n" + MODEL + WRITE

    verdict = project.verify(program, program.replace("y *= 2", "y = y * 2").replace("unused = 1", "unused = 2"))

    assert verdict.proven
    assert not verdict.untaken


def test_graph_that_is_built_among_the_loading_is_still_placed(project):
    program = LOAD + MODEL + "load()\nshift = net[0].bias + 1\nshift = shift + 1\nscale = shift.exp()\n"
    loop = """\
state = torch.zeros(4, 3)
for step in range(4):
    state = net(state) + shift.sum()
    opt.zero_grad()
    state.square().mean().backward()
    opt.step()
"""

    assert project.repair(program + loop).proven


def test_a_recomputed_forward_takes_four_runs_and_loses_its_retain_graph(project, plans):
    result = project.repair(LOAD + MODEL + STALE)

    assert result.proven
    assert b"retain_graph" not in b"".join(result.workspace.changed().values())
    assert len(plans) == 4
