import pytest

from gradrepair_transforms.writes import drop_out_argument
from gradrepair_transforms.writes import out_of_place_method as transform
from write_faults import forward, proposals


@pytest.mark.parametrize(
    "write",
    ["x.fill_diagonal_(0)", "nn.init.orthogonal_(x)", "x.narrow(0, 0, 1).copy_(y)", "x.data.mul_(2)", "shared.add_(x)"],
)
def test_left_alone(write):
    assert proposals(transform, forward(write, "return x, shared"), write) == []


@pytest.mark.parametrize(
    ("write", "expected"),
    [
        ("x.clamp_(min=0)", "x = x.clamp(min=0)"),
        ("F.relu_(x)", "x = F.relu(x)"),
        ("Fn.elu_(x)", "x = Fn.elu(x)"),
        ("x.mul_(a).add_(b)", "x = x.mul(a).add(b)"),
        ("x.zero_()", "x = torch.zeros_like(x)"),
        ("x.fill_(REAL)", "x = torch.full_like(x, REAL)"),
        ("x.normal_()", "x = torch.randn_like(x)"),
        ("x.uniform_(-1, 1)", "x = torch.empty_like(x).uniform_(-1, 1)"),
        ("x.copy_(y[0])", "x = y[0].clone()"),
        ("x.copy_(a + b)", "x = a + b"),
    ],
)
def test_a_statement_rebinds_its_variable(write, expected):
    assert proposals(transform, forward(write, "return x"), write) == [f"PLAIN: {expected}"]


def test_a_tensor_may_be_called_f():
    assert proposals(transform, "F.mul_(2)", "F.mul_(2)") == ["PLAIN: F = F.mul(2)"]


def test_in_an_expression_only_the_underscore_goes():
    source = forward("return f(x).exp_().sum() + y.abs_()")
    assert proposals(transform, source, "f(x).exp_()") == ["PLAIN: return f(x).exp().sum() + y.abs_()"]


@pytest.mark.parametrize(
    ("write", "later", "idiom"),
    [("x[0].exp_()", "x.size(0)", "PLAIN"), ("x[0].exp_()", "x", "REFUSED"), ("x.view(2, 2).t_()", "x", "PLAIN")],
)
def test_a_write_through_a_view_matters_only_to_those_who_see_it(write, later, idiom):
    (found,) = proposals(transform, forward("x = x * 2", f"y = {write}", f"return y + {later}"), write, judged=True)
    assert found == f"{idiom}: y = {write.replace('_', '')}"


def test_a_line_alone_is_narrowed_by_the_operation():
    source = forward("return f(x).exp_() + y.abs_()")
    found = proposals(transform, source, "y.abs_()", line_only=True, operation="abs_")
    assert found == ["PLAIN: return f(x).exp_() + y.abs()"]


def test_a_variable_that_is_read_again_gets_the_new_value():
    found = proposals(
        transform, forward("x = x.exp()", "y = x.mul_(2).sum()", "return x + y"), "x.mul_(2)", judged=True
    )
    assert found == ["PLAIN: x = x.mul(2) | y = x.sum()", "REFUSED: y = x.mul(2).sum()"]


@pytest.mark.parametrize(
    ("write", "expected"),
    [
        ("torch.add(a, b, out=x[0:1])", []),
        ("torch.add(a, b, out=x)", ["PLAIN: x = torch.add(a, b)"]),
        ("torch.max(a, 1, out=(x, i))", ["PLAIN: (x, i) = torch.max(a, 1)"]),
    ],
)
def test_out_argument(write, expected):
    assert proposals(drop_out_argument, forward(write, "return x"), write) == expected
