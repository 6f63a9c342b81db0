"""When a program's questions are asked, and what `--choose` does with its parts: real runs."""

import pytest

from gradrepair.model import GradrepairError
from records import changed_lines

NET = """\
import torch
from torch import nn


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(3, 3)
        self.total = torch.zeros(4, 3)

    def forward(self, x):
        self.total = self.total + torch.tanh(self.fc(x))
        return self.total


net = Net()
opt = torch.optim.SGD(net.parameters(), lr=0.01)
"""
CARRIES_STATE = """\
for step in range(4):
    x = torch.randn(4, 3)
    opt.zero_grad()
    loss = (net(x) - x).pow(2).mean()
    loss.backward()
    opt.step()
"""
WARM_UP = """\
for step in range(1100):
    x = torch.randn(4, 3)
    opt.zero_grad()
    loss = (net.fc(x) - x).pow(2).mean()
    loss.backward()
    opt.step()
"""
STEPS_BETWEEN_BACKWARDS = """\
gen, critic = nn.Linear(3, 3), nn.Linear(3, 1)
gen_opt = torch.optim.SGD(gen.parameters(), lr=0.1)
critic_opt = torch.optim.SGD(critic.parameters(), lr=0.1)
for step in range(4):
    fake = gen(torch.randn(4, 3))
    critic_loss = critic(fake.detach()).pow(2).mean()
    gen_loss = (critic(fake) - 1).pow(2).mean()
    critic_opt.zero_grad()
    critic_loss.backward()
    critic_opt.step()
    gen_opt.zero_grad()
    gen_loss.backward()
    gen_opt.step()
"""
BOTH = NET + STEPS_BETWEEN_BACKWARDS + CARRIES_STATE


@pytest.mark.slow
def test_meanings_are_compared_on_runs_that_reach_their_fault(project):
    result = project.repair(NET + WARM_UP + CARRIES_STATE)

    assert not result.proven
    assert {choice.name for choice in result.choices} == {"reset", "truncated"}


@pytest.mark.slow
def test_an_alternative_is_named_with_the_answers_that_led_to_it(project):
    (other,) = project.repair(BOTH, choose="reset", alternatives=True).alternatives

    result = project.repair(BOTH, choose=other.name)

    assert other.name == "reset+recomputed"
    assert result.proven
    assert result.workspace.changed() == other.contents
    assert "train alike" not in "".join(repair.fault.settled_by for repair in result.repairs)
    assert any("zeros" in line for line in changed_lines(result.workspace))


def test_a_part_that_names_nothing_is_refused(project):
    with pytest.raises(GradrepairError, match="no choice named sideways"):
        project.repair(NET + CARRIES_STATE, choose="reset+sideways")
