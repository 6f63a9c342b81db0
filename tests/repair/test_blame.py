"""An error is the program's only if the program has it without the observer, and the probe is checked by behaviour."""

import sys
from dataclasses import replace

import pytest

from gradrepair.model import GradrepairError, Options, Target
from gradrepair.repair import explain
from gradrepair.run import _self_check

HEALTHY = """\
import sys, torch
net = torch.nn.Linear(3, 3)
opt = torch.optim.SGD(net.parameters(), lr=0.1)
watched = hasattr(torch.Tensor.add_, "__wrapped__")
for step in range(3):
    y = net(torch.randn(4, 3)).sigmoid()
    y = y * 2
    opt.zero_grad()
    y.square().mean().backward()
    opt.step()
"""
FAULTY = HEALTHY.replace("y = y * 2", "y *= 2")


@pytest.mark.parametrize(
    "program",
    [HEALTHY.replace("for step", "assert not watched\nfor step"), FAULTY + "    assert not watched\n"],
    ids=["before a fault", "after a fault"],
)
@pytest.mark.slow
def test_an_error_that_only_the_probe_causes_is_ours(project, program):
    with pytest.raises(GradrepairError, match=r"^gradrepair itself failed.*AssertionError"):
        project.repair(program)


def test_a_late_error_of_ours_is_not_laid_to_the_program(project):
    (note,) = project.repair(FAULTY + "assert not watched\n").notes

    assert "only gradrepair's probe causes" in note


def test_a_patch_is_not_wrong_for_an_error_of_ours(project):
    verdict = project.verify(FAULTY, HEALTHY + "assert not watched\n")

    assert verdict.outcome == "undecided"
    assert "our bug" in verdict.reason


def test_a_fault_that_the_probe_hides_is_not_called_health(project):
    hidden = HEALTHY.replace("y = y * 2", "y = y * 2 if watched else y.mul_(2)")

    with pytest.raises(GradrepairError, match=r"^gradrepair itself failed: it sees no fault.*inplace operation"):
        project.repair(hidden)


def test_a_failure_of_the_probes_own_code_is_ours(project):
    breaking = "sys.modules['_gradrepair.probe.observe.observer'].facts_of = None\n"

    with pytest.raises(GradrepairError, match=r"^gradrepair itself failed: TypeError") as caught:
        project.repair(FAULTY + breaking)

    assert "observer.py" in caught.value.output


def test_graph_from_before_a_write_into_a_view_of_a_leaf_invents_no_error(project):
    program = """
        import torch
        vision, head = torch.nn.Linear(3, 4), torch.nn.Linear(4, 1)
        opt = torch.optim.SGD([*vision.parameters(), *head.parameters()], 0.1)
        for step in range(4):
            tokens = torch.randn(2, 3, 4, requires_grad=True).reshape(6, 4)
            tokens[:2] = tokens[:2] * 0.5 + vision(torch.randn(2, 3))
            opt.zero_grad()
            head(tokens).pow(2).mean().backward()
            opt.step()
    """

    result = project.repair(program)

    assert (result.proven, result.finished, result.notes) == (True, True, ())


@pytest.mark.slow
def test_a_release_that_behaves_otherwise_is_not_supported_yet(tmp_path):
    # This PyTorch numbers all its nodes alike, and raises nothing for it.
    (tmp_path / "changes").mkdir()
    (tmp_path / "changes" / "sitecustomize.py").write_text(
        "import sys, torch\nsys.modules['_gradrepair.probe.internals'].number_of = lambda node: 0\n"
    )
    (tmp_path / "train.py").write_text(FAULTY)

    with pytest.raises(GradrepairError, match=r"^gradrepair does not support this yet: PyTorch \S+ on Python"):
        explain(Target(("PYTHONPATH=changes", "train.py"), tmp_path, tmp_path, sys.executable), Options())


def test_each_fault_of_the_sample_is_needed(project):
    project.write(_self_check.SAMPLE.read_text())
    target = Target(("train.py",), project.root, project.root, sys.executable)
    with project._server.launcher(target, Options()) as launcher:
        outcome = launcher.run({}, {})
    (trace,) = outcome.traces

    _self_check.judge(outcome, "this")
    for lost in trace.faults:
        without = replace(trace, faults=tuple(facts for facts in trace.faults if facts is not lost))
        with pytest.raises(_self_check.Unsupported, match="misreads"):
            _self_check.judge(replace(outcome, traces=(without,)), "this")
