import pytest

from gradrepair_transforms.writes import out_of_place_assignment as transform
from write_faults import forward, proposals


def rewritten(write):
    return proposals(transform, forward("x = f(x)", write, "return x"), write)


@pytest.mark.parametrize("write", ["x[1:] = y", "x[:, 0] = y", "x[::2] = y", "self.state[:] = x", "x[:] = z = y"])
def test_what_is_left_alone(write):
    assert rewritten(write) == []


@pytest.mark.parametrize(
    ("write", "expected"),
    [
        ("x[:] = g(x)", "x = g(x)"),
        ("x[..., :] = x * 2", "x = x * 2"),
        ("x[...] = -1", "x = torch.full_like(x, -1)"),
        ("x[:, :] = y.t()", "x = y.t().clone()"),
    ],
)
def test_the_variable_is_bound_to_the_value(write, expected):
    assert rewritten(write) == [f"PLAIN: {expected}"]


def test_a_write_that_the_caller_needs_is_refused():
    source = forward("x[:] = g(x)", "print(x)")
    assert proposals(transform, source, "x[:] = g(x)", judged=True) == ["REFUSED: x = g(x)"]
