from functools import partial

import pytest

from gradrepair.model import FaultKind
from gradrepair_transforms.writes import drop_requires_grad, take_plain_views, update_without_grad
from write_faults import forward, proposals

on_leaf = partial(proposals, kind=FaultKind.LEAF_WRITE)
updating = partial(on_leaf, update_without_grad, updates_leaf=True)
DESCENT = "w -= w.grad"


def test_a_sum_that_starts_from_a_leaf_never_goes_under_no_grad():
    assert on_leaf(update_without_grad, "total += loss", "total += loss") == []


def test_no_grad_takes_in_neighbouring_updates_but_no_running_sum():
    found = updating(f"total += loss\n{DESCENT}\nw.grad = None\nlog(w)", DESCENT)
    assert found[0] == f"PLAIN: with torch.no_grad(): | {DESCENT} | w.grad = None"


@pytest.mark.parametrize(
    "other", ["net[1] = head", "w.detach_()", "self.steps += 1", "history[i] = w.grad.norm()", "seen[name] += 1"]
)
def test_no_grad_leaves_out_a_neighbour_that_updates_nothing(other):
    assert updating(f"{DESCENT}\n{other}", DESCENT)[0] == f"PLAIN: with torch.no_grad(): | {DESCENT}"


@pytest.mark.parametrize("other", ["b[0] = 1", "head.bias[i] = v", "u[:, 0] = 1", "self.c -= rate * dc", "u.zero_()"])
def test_no_grad_takes_in_a_neighbour_that_may_update_another_leaf(other):
    found = updating(f"b = torch.ones(2, requires_grad=True)\n{DESCENT}\n{other}", DESCENT)
    assert found[0] == f"PLAIN: with torch.no_grad(): | {DESCENT} | {other}"


def test_an_update_joins_the_block_above_it():
    assert updating(f"with torch.no_grad():\n    b.zero_()\n{DESCENT}", DESCENT)[0] == f"PLAIN: {DESCENT}"


def test_no_grad_goes_around_a_loop_of_updates_but_not_the_training_loop():
    found = updating(f"for step in steps:\n  loss.backward()\n  for w in weights:\n    {DESCENT}", DESCENT)
    assert found[0] == f"PLAIN: with torch.no_grad(): | for w in weights: | {DESCENT}"


@pytest.mark.parametrize(
    ("last", "expected"), [("pass", "@torch.no_grad()"), ("return x @ w", "with torch.no_grad():")]
)
def test_only_a_function_that_builds_no_graph_is_decorated(last, expected):
    assert updating(forward("self.w -= x", last), "self.w -= x")[0].startswith(f"PLAIN: {expected}")


def test_an_update_inside_an_expression_gets_its_own_line():
    found = updating("y = x @ w.clamp_(0)", "w.clamp_(0)")
    assert found == ["PLAIN: with torch.no_grad(): | w.clamp_(0) | y = x @ w"]


@pytest.mark.parametrize(
    ("later", "evidence", "expected"),
    [("print(q.grad)", {}, ["REFUSED: q = torch.eye(2)"]), ("", {"updates_leaf": True}, [])],
)
def test_requires_grad_stays_where_it_is_needed(later, evidence, expected):
    source = f"q = torch.eye(2, requires_grad=True)\nq[0, 1] = a\n{later}"
    assert on_leaf(drop_requires_grad, source, "q[0, 1]", judged=True, **evidence) == expected


@pytest.mark.parametrize(
    ("made", "expected"),
    [
        ("q = Variable(torch.eye(2), requires_grad=True)", "q = Variable(torch.eye(2))"),
        ("q = torch.eye(2).requires_grad_()", "q = torch.eye(2)"),
        ("p = torch.ones(4, requires_grad=True)\nq = p.view(2, 2)", "p = torch.ones(4)"),
        ("q = torch.eye(2)\nq.requires_grad = True", ""),
    ],
)
def test_requires_grad_is_dropped(made, expected):
    assert on_leaf(drop_requires_grad, f"{made}\nq[0, 1] = a", "q[0, 1]") == [f"PLAIN: {expected}"]


def test_requires_grad_is_dropped_in_the_caller():
    source = "def fill(q):\n    q[0] = a\nblank = torch.ones(2, requires_grad=True)\nfill(blank)"
    assert on_leaf(drop_requires_grad, source, ["fill(blank)", "q[0]"]) == ["PLAIN: blank = torch.ones(2)"]


@pytest.mark.parametrize(
    ("made", "expected"),
    [
        ("a, b, c = x.chunk(3)\n", None),
        ("a, b = torch.chunk(x, 2, 1)\n", "a, b = x.tensor_split(2, dim=1)"),
        ("a, b, c = x.split([1, k, 2], dim=-1)\n", "a, b, c = x.tensor_split([1, 1 + k], dim=-1)"),
        ("a, b = x.unbind()\n", "a, b = [x.select(0, index) for index in range(x.size(0))]"),
        ("for a in x:\n  ", "for index in range(len(x)): | a = x[index]"),
    ],
)
def test_plain_views(made, expected):
    found = proposals(take_plain_views, f"{made}a *= 2", "a *= 2", kind=FaultKind.VIEW_WRITE)
    assert found == ([f"UNUSUAL: {expected}"] if expected else [])
