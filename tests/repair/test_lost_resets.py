"""The reference of the meaning `reset`, on real runs: what it proves, and what it refuses."""

from records import FIXTURES, changed_lines, sources

SPIKING = {name: content.decode() for name, content in sources(FIXTURES / "reset-state" / "spiking").items()}
NEURON = """\
import torch

class Neuron(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self._memories = {"potential": 0.0}

    def reset(self):
        self._memories["potential"] = 0.0

    def forward(self, x):
        self._memories["potential"] = 0.9 * self._memories["potential"] + x
        return self._memories["potential"].sigmoid()
"""
WITH_A_LIBRARY = """\
import sys
sys.path.insert(0, "site-packages")
import torch
from neurons import Neuron
net = torch.nn.Sequential(torch.nn.Linear(3, 4), Neuron(), torch.nn.Linear(4, 2), Neuron())
opt = torch.optim.SGD(net.parameters(), lr=0.1)
with torch.no_grad():
    net(torch.ones(2, 3))  # leaves a charge behind before the loop
for step in range(4):
    opt.zero_grad()
    sum(net(x) for x in torch.randn(2, 2, 3)).mean().backward()
    opt.step()
"""
ATTENTION = """\
from types import SimpleNamespace
import torch

class Decoder(torch.nn.ModuleList):
    def forward(self, x, past):
        past = past or SimpleNamespace(layers=[SimpleNamespace(keys=torch.zeros(1, 3)) for _ in self])
        for project, layer in zip(self, past.layers):
            layer.keys = torch.cat([layer.keys, project(x).tanh()])
            x = (x @ layer.keys.T).softmax(1) @ layer.keys
        return SimpleNamespace(loss=x.square().mean(), past=past)
"""
WITH_A_CACHE = """\
import sys
sys.path.insert(0, "site-packages")
import torch
from attention import Decoder
model = Decoder([torch.nn.Linear(3, 3), torch.nn.Linear(3, 3)])
opt = torch.optim.SGD(model.parameters(), lr=0.1)
past = None
for piece in torch.randn(4, 2, 3):
    out = model(piece, past)
    past = out.past
    opt.zero_grad()
    out.loss.backward()
    opt.step()
"""
IN_A_FUNCTION = """\
import torch

def train(cell, opt):
    h = torch.randn(2, 4)
    for sequence in torch.randn(4, 3, 2, 3):
        for x in sequence:
            h = cell(x, h)
        opt.zero_grad()
        h.square().mean().backward()
        opt.step()

cell = torch.nn.GRUCell(3, 4)
train(cell, torch.optim.SGD(cell.parameters(), lr=0.1))
"""


def spiking_with(old, new):
    return {"train.py": SPIKING["train.py"].replace(old, new)}


def test_a_written_reset_is_right_on_the_users_word_and_undecided_without(project):
    patched = spiking_with("optimizer.step()\n", "optimizer.step()\n    model[1].charge = model[3].charge = 0\n")
    unasked = project.verify(SPIKING, patched)

    assert (unasked.outcome, unasked.choice) == ("undecided", "reset")
    assert project.verify(SPIKING, patched, choose="reset").proven


def test_a_reset_at_each_time_step_is_wrong_under_every_meaning(project):
    patched = spiking_with("        rate = rate", "        spikes.rest(model)\n        rate = rate")

    assert project.verify(SPIKING, patched).outcome == "wrong"


def test_state_within_an_installed_package_is_reset_by_its_own_method_or_carried(project):
    result = project.repair({"train.py": WITH_A_LIBRARY, "site-packages/neurons.py": NEURON})

    assert [choice.name for choice in result.choices] == ["reset", "truncated"]
    assert changed_lines(result.choices[0].result.workspace)[-1].endswith(" module.reset()")


def test_a_random_first_value_is_kept_for_the_next_start(project):
    result = project.repair(IN_A_FUNCTION, choose="reset")

    assert result.proven
    assert changed_lines(result.workspace) == ["+    first_h = h", "+        h = first_h"]


def test_a_reset_that_draws_anew_is_not_called_wrong(project):
    patched = IN_A_FUNCTION.replace("        for x in", "        h = torch.randn(2, 4)\n        for x in")
    verdict = project.verify(IN_A_FUNCTION, patched, choose="reset")

    assert verdict.outcome == "undecided"
    assert "random numbers" in verdict.reason


def test_a_cache_object_of_a_package_is_detached_entry_by_entry(project):
    result = project.repair({"train.py": WITH_A_CACHE, "site-packages/attention.py": ATTENTION})

    assert result.proven
    assert result.unreached == ()
    assert changed_lines(result.workspace) == [
        "+    for layer in past.layers:",
        "+        layer.keys = layer.keys.detach()",
    ]
