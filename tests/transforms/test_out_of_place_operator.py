import pytest

from gradrepair_transforms.writes import out_of_place_operator as transform
from write_faults import forward, proposals


@pytest.mark.parametrize(
    ("source", "write"),
    [
        ("for w in weights:\n    w -= step", "w -= step"),
        (forward("x += 1"), "x += 1"),
        (forward("x[:, 0] += 1", "return x"), "x[:, 0] += 1"),
        (forward("y = torch.zeros(3)", "y[i] += 1", "return y"), "y[i] += 1"),
        (forward("x.data *= 2", "return x"), "x.data *= 2"),
        (forward("x[next(keys)] += 1", "return x"), "x[next(keys)] += 1"),
    ],
    ids=["loop-variable", "only-for-the-caller", "slice", "tensor-element", "data", "side-effect"],
)
def test_left_alone(source, write):
    assert proposals(transform, source, write) == []


def test_an_update_is_left_alone():
    assert proposals(transform, "w -= w.grad", "w -= w.grad", updates_leaf=True) == []


@pytest.mark.parametrize(
    ("write", "expected"),
    [
        ("x += a * b", "x = x + a * b"),
        ("x += a + b", "x = x + (a + b)"),
        ("x /= (a + b)", "x = x / (a + b)"),
        ("x *= (a) + (b)", "x = x * ((a) + (b))"),
        ("x **= 2", "x = x ** 2"),
        ("x -= a if b else c", "x = x - (a if b else c)"),
        ("self.h += x", "self.h = self.h + x"),
        ("x['kl'] += y", "x['kl'] = x['kl'] + y"),
    ],
)
@pytest.mark.parametrize("line_only", [False, True])
def test_spelled_out(write, expected, line_only):
    assert proposals(transform, forward(write, "return x"), write, line_only=line_only) == [f"PLAIN: {expected}"]


@pytest.mark.parametrize("aliases", [(), (("y", "z"),)], ids=["static", "observed"])
@pytest.mark.parametrize(
    ("later", "idiom"),
    [("return y + z", "REFUSED"), ("return z.view_as(y) * y.shape[0]", "PLAIN"), ("return z", "PLAIN")],
)
def test_it_is_refused_if_an_alias_is_read_afterwards(aliases, later, idiom):
    source = forward("y = x.exp()", "z = y", "z += 1", later)
    assert proposals(transform, source, "z += 1", write_aliases=aliases, judged=True) == [f"{idiom}: z = z + 1"]


def test_it_is_refused_if_the_caller_reads_its_argument_afterwards():
    source = forward("x += 1", "return x") + "b = forward(None, a)\nloss = a * b"
    found = proposals(transform, source, ["forward(None, a)", "x += 1"], write_aliases=(("a",), ("x",)), judged=True)
    assert found == ["REFUSED: x = x + 1"]


def test_other_pieces_of_one_tensor_do_not_rely_on_the_write():
    source = forward("q, k = x.exp().chunk(2)", "q *= 2", "return q @ k")
    assert proposals(transform, source, "q *= 2", judged=True) == ["PLAIN: q = q * 2"]


def test_writes_in_a_row_are_also_offered_together():
    found = proposals(transform, forward("x *= 2", "x.clamp_(0)", "return x"), "x *= 2")
    assert found == ["PLAIN: x = x * 2", "PLAIN: x = x * 2 | x = x.clamp(0)"]


def scaled_among_pieces(*lines):
    helpers = "def heads(t, count=2): return t.view(count, -1)\ndef halves(t): return t.chunk(2)\n"
    source = helpers + forward("whole = x.exp()", *lines, "q *= 2", "return q @ k")
    return proposals(transform, source, "q *= 2", judged=True)


@pytest.mark.parametrize(
    "lines",
    [
        ["a, b = whole.chunk(2)", "q = heads(a, self.count)", "k = heads(b)"],
        ["a, b = torch.split(whole, (2, 4))", "q = heads(a)", "k, v = [heads(t) for t in b.chunk(2)]"],
        ["q, k = (heads(t) for t in whole.chunk(2))"],
        ["a = whole.chunk(2)", "q, k = map(lambda t: heads(t), a)"],
        ["q, k = halves(whole)"],
    ],
    ids=str,
)
def test_other_pieces_of_a_split_do_not_see_the_write(lines):
    assert scaled_among_pieces(*lines) == ["PLAIN: q = q * 2"]


@pytest.mark.parametrize(
    "lines",
    [
        ["a, b = whole.chunk(2)", "q = heads(a)", "k = heads(a)"],
        ["a, b = whole.chunk(2)", "q = heads(a)", "k = heads(whole)"],
        ["a, b = whole.chunk(2)", "q = heads(a)", "k = pick(a, b)"],
        ["a, b = whole.chunk(2)", "q = heads(a)", "k = heads(b)", "if tied: k = heads(a)"],
        ["a, b = whole.chunk(2)", "c = a", "q = heads(a)", "k = pick(b, c)", "c = None"],
        ["a, b = whole.chunk(2)", "c = a", "q = heads(a)", "k = pick(b, c.view(-1))", "c = None"],
        ["a, b = twice(whole)", "q = heads(a)", "k = heads(b)"],
        ["q, k = [pick(t, whole) for t in whole.chunk(2)]"],
    ],
    ids=str,
)
def test_a_name_that_may_overlap_still_has_to_see_the_write(lines):
    assert scaled_among_pieces(*lines) == ["REFUSED: q = q * 2"]
