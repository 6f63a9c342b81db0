import pytest

from gradrepair_transforms.writes import stack_elements, stack_rows
from write_faults import forward, proposals

LOOP = ["out = torch.zeros(n)", "for i in range(n):"]


def stacked(transform, *lines):
    write = [line.strip() for line in lines if line.strip().startswith("out[")][-1]
    return proposals(transform, forward(*lines, "return out"), write)


@pytest.mark.parametrize(
    "lines",
    [
        ["out = torch.zeros(batch_size)", "for i in range(len(x)):", "  out[i] = f(i)"],
        ["out = torch.zeros(n)", "for i in range(1, n):", "  out[i] = f(i)"],
        ["out = torch.zeros(3)", "out[0] = a", "out[2] = b"],
        ["out = g(x)", "for i in range(n):", "  out[i] = f(i)"],
        [*LOOP, "  if x[i]:", "    out[i] = f(i)"],
        [*LOOP, "  if x[i]: break", "  out[i] = f(i)"],
        [*LOOP, "  out[i] = 1"],
        [*LOOP, "  out[i] = f(out)"],
        [*LOOP, "  out[i] = f(out[i])"],
        [*LOOP, "  out[i] += f(i)"],
    ],
)
def test_a_tensor_that_may_not_be_filled_once_and_in_order_is_left_alone(lines):
    assert stacked(stack_elements, *lines) == []


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ([*LOOP, "  out[i] = f(i)"], "out = [] | out.append(f(i)) | return torch.stack(out)"),
        (
            ["out = x.new_zeros(2, len(x)).to(device)", "for i, y in enumerate(x):", "  out[:, i] = y", "g(out)"],
            "out = [] | out.append(y) | out = torch.stack(out, dim=1)",
        ),
        (
            ["out = torch.zeros(n + 1)", "out[0] = x", "for i in range(n):", "  out[i + 1] = f(out[i])"],
            "out = [x] | out.append(f(out[i])) | return torch.stack(out)",
        ),
        (
            [*LOOP, "  if i:", "    out[i] = a", "  else:", "    out[i] = b"],
            "out = [] | out.append(a) | out.append(b) | return torch.stack(out)",
        ),
        (["out = torch.zeros(b, 5)", "out[..., :2] = p", "out[..., 2:5] = q"], "out = torch.cat([p, q], dim=-1)"),
        (
            ["out = torch.zeros(n, m)", "for i in range(n):", "  for j in range(m):", "    out[i][j] = f(i, j)"],
            "out = [] | out.append(f(i, j)) | return torch.stack(out).unflatten(0, (-1, m))",
        ),
    ],
)
def test_filled_tensors(lines, expected):
    assert stacked(stack_elements, *lines) == [f"PLAIN: {expected}"]


@pytest.mark.parametrize(
    "lines",
    [
        ["for i in range(3):", "  out[i] = f(out[i])"],
        ["for i in range(len(out)):", "  out[i] = f(out[i - 1])"],
        ["for i in range(len(out)):", "  out[i] = f(out[i])", "  g(out[i])"],
    ],
)
def test_rows_that_are_not_each_mapped_on_their_own_are_left_alone(lines):
    assert stacked(stack_rows, "out = g(x)", *lines) == []


def test_rows_are_collected_where_the_loop_does_more():
    lines = ["out = g(x)", "n, d = out.shape", "for j in range(d):", "  s = out[:, j].std()", "  out[:, j] /= s"]
    expected = "PLAIN: out_rows = [] | out_rows.append(out[:, j] / s) | out = torch.stack(out_rows, dim=1)"
    assert stacked(stack_rows, *lines) == [expected]
