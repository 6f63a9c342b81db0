"""`inputs=` keeps the parameters of an optimizer that has not stepped yet, unless the source shows it needless."""

import pytest

from gradrepair_transforms.order import restrict_backward
from order_faults import leaves, proposals, spelling

NAMES = [
    spelling("a", "A"),
    spelling("b", "B"),
    spelling("model", "ABD"),
    spelling("b_opt", "B", "optimizer"),
]
LATE = "if late: b_opt.zero_grad(); own.backward(); b_opt.step()"


def inputs(folder, before="pass", after="pass", header="for x in data:", elsewhere="", names=NAMES):
    body = [before, "d_opt.step()  # update D !", "loss.backward()  # backward ABD A !", after]
    source = "\n".join(
        ["b_opt = torch.optim.SGD(b.parameters())", header, *(f"    {line}" for line in body), elsewhere]
    )
    known = {"optimized": (leaves("A"), leaves("B")), "never_updated": leaves("B"), "finished": False}
    found = proposals(restrict_backward, folder, source, names=names, **known)
    return found[0].partition("inputs=")[2].splitlines()[0][:-1]


@pytest.mark.parametrize(
    "program",
    [
        {"before": "if late: b_opt.step()"},
        {"before": "b_opt.zero_grad()", "after": "if late: b_opt.step()"},
        {"before": "if sometimes: b_opt.zero_grad()\n    if late: b_opt.step()"},
        {"before": "if late: b_opt.step(); b_opt.zero_grad()"},
        {"before": LATE.replace("zero_grad()", "zero_grad(set_to_none=False)")},
        {"before": LATE.replace("b_opt.zero", "a.zero")},
        {"before": LATE, "elsewhere": "b_opt.step()"},
        {"before": LATE, "elsewhere": "def finish(): b_opt.step()"},
        {"before": LATE, "after": "if later: advance(b_opt)"},
        {"before": LATE, "elsewhere": "for each in [a_opt, b_opt]: each.step()"},
        {"before": LATE, "names": NAMES[:-1]},
        {"before": "if late: b_opt.step()", "after": "if late: b_opt.zero_grad()", "header": "def train():"},
        {},
    ],
    ids=str,
)
def test_a_gradient_that_a_step_may_use_is_kept(tmp_path, program):
    assert inputs(tmp_path, **program) == "[*a.parameters(), *b.parameters()]"


@pytest.mark.parametrize(
    "program",
    [
        {"before": LATE},
        {"after": LATE},
        {"before": LATE, "header": "def train():"},
        {"before": LATE.replace("b_opt.step()", "scaler.step(b_opt)")},
        {"before": "model.zero_grad()\n    if late: own.backward(); b_opt.step()"},
        {"before": LATE, "elsewhere": "schedule = StepLR(b_opt, 3); save(b_opt.state_dict())"},
    ],
    ids=str,
)
def test_a_gradient_that_is_zeroed_before_every_step_is_left_out(tmp_path, program):
    assert inputs(tmp_path, **program) == "list(a.parameters())"
