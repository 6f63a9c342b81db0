import pytest

from gradrepair_transforms.writes import join_slices, select_by_mask
from write_faults import forward, proposals


def rewritten(transform, *lines):
    return proposals(transform, forward("for i in range(3):", *(f"  {line}" for line in lines), "return x"), lines[0])


@pytest.mark.parametrize("write", ["x[:2] = 0", "x[::2] = y", "x[i : i + 1] = y", "x[:2, :2] = y", "self.q[:2] = y"])
def test_slices_that_are_left_alone(write):
    assert rewritten(join_slices, write) == []


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        (["x[k:] = y"], "PLAIN: x = torch.cat([x[:k], y])"),
        (["x[:, :2] -= a + b"], "PLAIN: x = torch.cat([x[:, :2] - (a + b), x[:, 2:]], dim=1)"),
        (["x[..., -1, :] = a + b"], "COPY: x = torch.cat([x[..., :-1, :], (a + b).unsqueeze(-2)], dim=-2)"),
        (["x[1:3] = y"], "UNUSUAL: x = torch.cat([x[:1], y, x[3:]])"),
        (["x[:2] = a", "x[2:4] *= b"], "PLAIN: x = torch.cat([a, x[2:4] * b, x[4:]])"),
        (["x[:2] = a", "x[2:] += x[:2]"], "PLAIN: x = torch.cat([a, x[2:]])"),
    ],
)
def test_slices(lines, expected):
    assert rewritten(join_slices, *lines) == [expected]


@pytest.mark.parametrize("write", ["x[0] = y", "x[i] = y", "x[i + 1, m] = y", "x[:2] = 0"])
def test_plain_indexes_are_no_masks(write):
    assert rewritten(select_by_mask, write) == []


@pytest.mark.parametrize(
    ("write", "expected"),
    [
        ("x[x < 0] = -float('inf')", "x.masked_fill(x < 0, -float('inf'))"),
        ("x[m] = self.floor", "x.masked_fill(m, self.floor)"),
        ("x[m] = 2 * y[m]", "torch.where(m, 2 * y, x)"),
        ("x[~m] += 1", "torch.where(~m, x + 1, x)"),
        ("x[x > 0] = x[x > 0].log()", "x.index_put((x > 0,), x[x > 0].log())"),
        ("x[:, y.argmax(0)] = 0", "x.index_fill(1, y.argmax(0), 0)"),
        ("x[rows, columns] = 0", "x.index_put((rows, columns), x.new_tensor(0))"),
    ],
)
def test_masks_and_indexes(write, expected):
    assert rewritten(select_by_mask, write)[0] == f"PLAIN: x = {expected}"
