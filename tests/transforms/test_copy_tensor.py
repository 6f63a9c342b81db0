import pytest

from gradrepair.model import FaultKind
from gradrepair_transforms.writes import copy_tensor as transform
from write_faults import forward, proposals


@pytest.mark.parametrize("kind", [FaultKind.CARRIED_GRAPH, FaultKind.STALE_FORWARD, FaultKind.SECOND_BACKWARD])
def test_a_copy_is_no_answer_to_an_old_graph(kind):
    assert proposals(transform, "y = x @ w\nopt.step()", "opt.step()", save="x @ w", kind=kind) == []


def test_an_update_is_never_sent_into_a_copy():
    assert proposals(transform, "w -= g", "w -= g", kind=FaultKind.LEAF_WRITE, updates_leaf=True) == []


@pytest.mark.parametrize(
    ("save", "aliases", "expected"), [("x @ w.t()", ("w",), ["COPY: y = x @ w.clone().t()"]), ("net(x)", (), [])]
)
def test_after_a_step_only_a_weight_that_the_source_names_is_copied(save, aliases, expected):
    kind = FaultKind.STEP_BEFORE_BACKWARD
    source = f"y = {save}\nopt.step()"
    assert proposals(transform, source, "opt.step()", save=save, kind=kind, save_aliases=(aliases,)) == expected


@pytest.mark.parametrize(
    ("lines", "save", "write", "expected"),
    [
        (["y = x.exp()", "y[0] = 1", "return y"], "x.exp()", "y[0]", "y = y.clone()"),
        (["y = x.exp()", "y[0] += 1", "z = y.T", "z += 1", "return y"], "x.exp()", "z += 1", "y = x.exp().clone()"),
        (["y = f(x)", "y.relu_()", "z = y", "z += 1", "return y"], "y.relu_()", "z += 1", "y = y.clone()"),
        (["y = f(x)", "z = y", "a = g(y)", "z[0] = a", "return z"], "g(y)", "z[0]", "z = y.clone()"),
        (["y = x * self.q", "self.q[0] = 1", "return y"], "x * self.q", "self.q[0]", "y = x * self.q.clone()"),
        (["for t in range(3):", "  h = x[t]", "  x[t + 1] = f(h)"], "f(h)", "x[t + 1]", "h = x[t].clone()"),
        (["for t in range(3):", "  x[t] = f(x[t])"], "f(x[t])", "x[t] = f(x[t])", "x[t] = f(x[t].clone())"),
        (
            ["return x.exp().fill_diagonal_(0)"],
            (),
            "x.exp().fill_diagonal_(0)",
            "return x.exp().clone().fill_diagonal_(0)",
        ),
    ],
)
def test_the_first_copy_for_a_static_fault(lines, save, write, expected):
    found = proposals(transform, "f = g = torch.nn.Linear(2, 2)\n" + forward(*lines), write, save=save, judged=True)
    assert next(each for each in found if not each.startswith("REFUSED")) == f"COPY: {expected}"


def test_the_copy_goes_where_the_caller_still_sees_the_write():
    source = "def stamp(t):\n    t += 1\n" + forward("y = encode(x)", "stamp(y)", "return y")
    assert proposals(transform, source, ["stamp(y)", "t += 1"]) == ["COPY: y = encode(x).clone()"]


def test_a_tensor_over_an_array_is_copied_and_not_the_array():
    source = "y = net(torch.from_numpy(state).float())\nenv.step()"
    found = proposals(
        transform, source, "env.step()", save="net(torch.from_numpy(state).float())", save_aliases=(("state",),)
    )
    assert found[0] == "COPY: y = net(torch.from_numpy(state).clone().float())"
