"""A fault that the source shows is reached, or mended unseen, or named. It is never passed over."""

import json

import pytest

from gradrepair.report.result_json import result_json
from gradrepair.report.terminal import apply_report
from gradrepair.source import display_diff
from gradrepair.verify.runs import Runs

WRITES = """\
import sys
import torch
layer = torch.nn.Linear(3, 3)
optimizer = torch.optim.SGD(layer.parameters(), lr=0.01)
for step in range({steps}):
    h = layer(torch.randn(4, 3)).sigmoid()
    {first}
    p = h.softmax(1)
    if {late}:
        p *= 0.9
    optimizer.zero_grad()
    p[:, 0].log().mean().backward()
    optimizer.step()
"""

TWINS = """\
import sys
import torch
from torch import nn
trunk, head = nn.Linear(3, 3), nn.Linear(3, 1)
optimizer = torch.optim.SGD([*trunk.parameters(), *head.parameters()], lr=0.01)
def again(out):
    for _ in range(2):
        out.mean().backward(retain_graph=True)
        optimizer.step()
for step in range(3):
    h = trunk(torch.randn(4, 3)).sigmoid()
    h += 1
    out = head(h)
    if "again" in sys.argv:
        again(out)
    optimizer.zero_grad()
    out.square().mean().backward()
    optimizer.step()
"""


@pytest.mark.slow
def test_the_run_goes_on_until_a_later_fault_is_reached(project):
    result = project.repair(WRITES.format(steps=10**6, first="h += 1", late="step >= 150"))
    assert result.proven and not result.unreached and not result.verdict.untaken
    assert [repair.fault.iteration for repair in result.repairs] == [1, 151]


def test_a_fault_beyond_the_steps_is_reached_too(project):
    result = project.repair(WRITES.format(steps=9, first="pass", late="step >= 7"), steps=3)
    assert result.proven and [repair.fault.iteration for repair in result.repairs] == [8]


def test_a_write_under_another_option_is_mended_unseen(project):
    result = project.repair(WRITES.format(steps=3, first="h += 1", late="'smooth' in sys.argv"))
    assert result.proven and result.finished and not result.leaves_a_fault
    assert "+        p = p * 0.9" in display_diff(result.workspace)
    assert [site.line for site in result.verdict.untaken] == [10]
    assert "no run reached this fault; the source shows that the edit is safe" in apply_report(result).plain


def test_a_fault_with_no_safe_edit_is_named_and_left(project):
    result = project.repair(TWINS)
    assert result.proven and result.leaves_a_fault
    (left,) = json.loads(result_json("apply", result))["unreached"]
    assert (left["write"]["line"], left["repair"]) == (9, None)
    assert left["advice"].startswith("This is in `again`.")


def test_a_patch_that_leaves_such_a_fault_is_undecided(project):
    program = WRITES.format(steps=3, first="h += 1", late="'smooth' in sys.argv")
    verdict = project.verify(program, program.replace("h += 1", "h = h + 1"))
    assert verdict.outcome == "undecided"
    assert "leaves a fault that no run reached, at train.py:10" in verdict.reason


def test_a_patch_that_brings_in_a_fault_is_undecided(project):
    program = WRITES.format(steps=3, first="h += 1", late="'smooth' in sys.argv").replace("p *= 0.9", "p = p * 0.9")
    verdict = project.verify(program, program.replace("h += 1", "h = h + 1").replace("p = p * 0.9", "p *= 0.9"))
    assert verdict.outcome == "undecided"
    assert "brings in a fault at train.py:10" in verdict.reason


def test_no_run_is_spent_on_a_fault_behind_an_option(project, monkeypatch):
    monkeypatch.setattr(Runs, "anew", lambda *_, **__: pytest.fail("the program was run on"))
    result = project.repair(WRITES.format(steps=10**6, first="h += 1", late="'smooth' in sys.argv"), steps=5)
    assert result.proven and [repair.candidate.transform for repair in result.unreached] == ["out-of-place-operator"]
