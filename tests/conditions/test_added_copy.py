"""A copy is harmless unless one of the two tensors is written, and the other then read."""

import pytest

from write_patches import network, refusal

TAPPED = ("if taps is not None:", "    taps.append(h)")
USE = ["taps = []", "model(X, taps)", "print(taps)"]


@pytest.mark.parametrize(
    "body",
    [
        ["- h = self.fc(x).tanh()", "+ h = self.fc(x).tanh().clone()", *TAPPED, "h += x", "return h"],
        ["h = self.fc(x)", *TAPPED, "- y = self.out(h)", "+ y = self.out(h.clone())", "h += x", "return y"],
        ["h = self.fc(x).tanh()", "+ h = h.clone()", "h += x", "return h"],
        ["- y = x @ self.queue.t()", "+ y = x @ self.queue.clone().t()", "self.queue[:2] = x", "return y"],
        ["h = self.fc(x)", "- row = h[0]", "+ row = h[0].clone()", "y = row.sin()", "h[0] = y", "return h"],
        ["h = self.fc(x)", *TAPPED, "- h.relu_()", "+ h.copy_(h.clone().relu_())", "return h"],
    ],
)
def test_holds_where_the_copy_keeps_the_write(body):
    assert refusal(network(*body, signature="x, taps=None", use=USE)) == ""


@pytest.mark.parametrize("copy", ["h.clone()", "torch.clone(h)", "h * 1", "h + 0.0"])
def test_a_copy_that_takes_the_write_is_refused(copy):
    body = ["h = self.fc(x).tanh()", *TAPPED, f"+ h = {copy}", "h += x", "return h"]
    assert "`taps` may miss a write" in refusal(network(*body, signature="x, taps=None", use=USE))


def test_a_copy_of_a_view_misses_the_write_to_the_whole():
    body = ["h = self.fc(x)", "- row = h[0]", "+ row = h[0].clone()", "h += 1", "if self.show:", "    print(row)"]
    assert "`row` may miss a write" in refusal(network(*body))


def test_a_layer_may_write_into_the_copy():
    body = ["h = self.fc(x)", "- y = self.act(h)", "+ y = self.act(h.clone())", "return y + h"]
    assert refusal(network(*body, init=["self.act = nn.ReLU()"])) == ""
    assert "`h` may miss" in refusal(network(*body, init=["self.act = nn.ReLU(inplace=True)"]))


def test_the_caller_may_write_into_a_copy_that_is_returned():
    source = (
        "def first(t):\n    - return t[0]\n    + return t[0].clone()\na = torch.ones(2)\nfirst(a).zero_()\nprint(a)"
    )
    assert "`a` may miss a write" in refusal(source)


def test_a_number_has_no_clone():
    body = ["- return self.fc(x) * scale", "+ return self.fc(x) * scale.clone()"]
    assert refusal(network(*body, signature="x, scale=1.0", use=["model(X, torch.ones(4))"])) == ""
    assert "`1.0` and so no tensor" in refusal(network(*body, signature="x, scale=1.0", use=["model(X)"]))


def test_an_assignment_in_place_of_a_write_no_longer_copies():
    body = ["h = self.fc(x)", "g = self.out(h)", "- h[:] = g", "+ h = g", "if self.scale:", "    h *= 2", "return h, g"]
    assert "no longer copies `g`" in refusal(network(*body))
