import pytest

from gradrepair.model import FaultKind
from write_patches import network, refusal

FILLED = "- w = torch.zeros(2, requires_grad=True)\n+ w = torch.zeros(2)\nw[0] = theta\n"


@pytest.mark.parametrize("use", ["print(w.grad)", "torch.autograd.grad(loss, w)", "torch.optim.SGD([w])"])
def test_a_leaf_whose_gradient_is_taken_later_keeps_its_flag(use):
    assert "takes its gradient" in refusal(f"{FILLED}if late:\n    {use}", kind=FaultKind.LEAF_WRITE)


def test_a_leaf_that_is_only_filled_may_lose_its_flag():
    assert refusal(f"{FILLED}print(w, theta.grad)", kind=FaultKind.LEAF_WRITE) == ""


@pytest.mark.parametrize(("other", "holds"), [("layer.bias", True), ("layer(X)", False)])
def test_a_helper_under_no_grad_must_not_be_given_computed_values(other, holds):
    source = f"""
        + @torch.no_grad()
        def halve(t):
            t *= 0.5
        layer = nn.Linear(2, 2)
        halve(layer.weight)
        if late:
            halve({other})
    """
    reason = refusal(source, stack=["halve(layer.weight)", "t *= 0.5"], kind=FaultKind.LEAF_WRITE, updates_leaf=True)
    assert reason == "" if holds else "passes it a computed value" in reason


def late(old, *new):
    body = ["h = self.fc(x).exp()", "if self.late:", "    pass", f"    - {old}", *(f"    + {each}" for each in new)]
    return refusal(network(*body, "return h"), untaken=True)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("h *= 0.9", ["h = h * 0.9"]),
        ("h.clamp_(max=2).mul_(3)", ["h = h.clamp(max=2).mul(3)"]),
        ("h = F.relu(h, inplace=True)", ["h = F.relu(h)"]),
        ("h[0] = 1", ["h = h.clone()", "h[0] = 1"]),
    ],
)
def test_an_edit_that_no_run_took_holds_if_it_only_respells(old, new):
    assert late(old, *new) == ""


@pytest.mark.parametrize(
    ("old", "new"),
    [("h *= 0.9", ["h = h * 0.8"]), ("h *= 0.9", ["h = h * 0.9 + x"]), ("h = h * 2", ["h = h * 3"])],
)
def test_any_other_edit_that_no_run_took_is_refused(old, new):
    assert "no run reached" in late(old, *new)


def test_a_statement_that_may_not_have_run_cannot_go():
    assert "is removed from code" in late("h = h * 2")


def test_a_branch_keeps_its_condition():
    assert "another condition" in refusal("- if epoch > 5:\n+ if epoch > 500:\n    decay()")
    assert "new branch" in refusal(network("h = self.fc(x)", "- h += x", "+ h = h + x if self.training else h"))


def test_a_rewrite_uses_all_that_the_write_used():
    assert "no longer uses `self.gain`" in refusal(network("h = self.fc(x)", "- h += self.gain * x", "+ h = h + x"))


@pytest.mark.parametrize(("later", "holds"), [("pass", True), ("print(masked(logits), logits)", False)])
def test_a_caller_whose_write_was_always_refused_cannot_miss_it(later, holds):
    source = f"""
        def masked(t):
            + t = t.clone()
            t[0] = 0
            return t.sum()
        scores, logits = torch.ones(2, requires_grad=True), torch.ones(2)
        masked(scores).backward()
        print(scores)
        if late:
            {later}
    """
    reason = refusal(source, stack=["masked(scores)", "t[0]"], kind=FaultKind.LEAF_WRITE, finished=True)
    assert reason == "" if holds else "`logits` may miss a write" in reason
