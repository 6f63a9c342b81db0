"""What a write does with other dtypes and shapes, its rewrite must do too, wherever the source may give them."""

import pytest

from write_patches import network, refusal

MADE = "h = torch.relu(self.fc(x))"
TRAIN = "model(X, M)"


def scaled(*use, by="mask", new=None, **options):
    body = [MADE, f"- h *= {by}", f"+ h = {new or f'h * {by}'}", "return h"]
    return refusal(network(*body, signature="x, mask", use=use), stack=[TRAIN, f"h *= {by}"], **options)


@pytest.mark.parametrize(
    "later",
    [
        "model.to(torch.bfloat16)",
        "model.half()",
        "print(model.half())",
        "print(model(X, M.double()).item())",
        "model(X, torch.ones(4, dtype=torch.float64))",
        "model(X, torch.from_numpy(np.ones(4)))",
        "scale = 2 * np.ones(4)\nmodel(X, torch.tensor(scale))",
        "model.to(getattr(torch, args.dtype))",
        "with torch.autocast('cpu'):\n    model(X, N)",
        "Trainer(precision='bf16-mixed')",
    ],
)
def test_another_dtype_after_the_runs_end_is_refused(later):
    assert "no longer keeps the dtype of `h`" in scaled(TRAIN, later)


@pytest.mark.parametrize(
    "later",
    [
        "model.float()",
        "print(X.dtype == torch.float16)",
        "torch.autocast('cpu', enabled=False)",
        "half = 2",
        "print(round(sum(p.double().abs().sum().item() for p in model.parameters()), 5))",
        "w = torch.cat([p.double() for p in ps])\nprint(w.norm())",
    ],
)
def test_what_brings_no_other_dtype_is_no_matter(later):
    assert scaled(TRAIN, later) == ""


def test_a_number_or_a_cast_keeps_the_dtype():
    assert scaled(TRAIN, "model.half()", by="0.9") == ""
    assert scaled(TRAIN, "model.half()", new="(h * mask).to(h.dtype)") == ""


def test_a_dtype_that_the_runs_had_is_no_matter():
    assert scaled(f"with torch.autocast('cpu'):\n    {TRAIN}") == ""
    assert scaled(TRAIN, "model.half()", finished=True) == ""


def test_a_dtype_behind_an_option_is_refused_even_after_a_whole_run():
    assert scaled(TRAIN, "if args.half:\n    model.half()", finished=True)
    assert scaled(f"with torch.autocast('cpu', enabled=args.amp):\n    {TRAIN}", finished=True)


def masked(*use, mask="mask", before=(), **options):
    body = [MADE, *before, f"- h[{mask}] = 0", f"+ h = h.masked_fill({mask}, 0)", "return h"]
    return refusal(network(*body, signature="x, mask", use=use), stack=[TRAIN, f"h[{mask}]"], **options)


def test_a_mask_must_have_the_rank_that_the_runs_saw():
    assert masked(TRAIN) == ""
    assert masked(TRAIN, "model(Y, M)") == ""
    assert masked(TRAIN, "model(X, rows)", mask="h > 1") == ""
    assert masked(TRAIN, "model(X, rows)", finished=True) == ""
    assert "train.py:12 may give other shapes" in masked(TRAIN, "model(X, rows)")
    assert "other shapes" in masked(TRAIN, before=["if self.by_row:", "    mask = mask.any(1)"])


def test_a_value_may_be_broadcast_by_another_caller():
    body = [MADE, "- h[:] = mask", "+ h = mask.clone()", "return h"]
    source = network(*body, signature="x, mask", use=[TRAIN, "model(X, M[0])"])
    assert "other shapes" in refusal(source, stack=[TRAIN, "h[:]"])


@pytest.mark.parametrize(("value", "holds"), [("x{} * 2", True), ("x{}.sqrt()", False), ("1 / x{}", False)])
def test_where_computes_outside_the_mask_too(value, holds):
    old, new = value.format("[h > 0]"), value.format("")
    reason = refusal(network(MADE, f"- h[h > 0] = {old}", f"+ h = torch.where(h > 0, {new}, h)", "return h"))
    assert reason == "" if holds else "may be NaN" in reason


@pytest.mark.parametrize(("size", "holds"), [("len(x)", True), ("self.longest", False)])
def test_a_stack_must_fill_the_whole_tensor(size, holds):
    body = [
        f"- out = torch.zeros({size}, 4)",
        "+ out = []",
        "for i in range(len(x)):",
        "    - out[i] = self.fc(x[i])",
        "    + out.append(self.fc(x[i]))",
        "- return out",
        "+ return torch.stack(out)",
    ]
    reason = refusal(network(*body))
    assert reason == "" if holds else "may not be all of it" in reason


@pytest.mark.parametrize(
    ("test", "holds"),
    [
        ("w.dtype == torch.float16", True),
        ("late and w.dtype is torch.float16", True),
        ("late or w.dtype == torch.float16", False),
        ("w.dtype != torch.float16", False),
        ("w.dtype == torch.float32", False),
        ("args.dtype == torch.float16", False),
    ],
)
def test_a_cast_back_to_the_dtype_that_a_tensor_had_brings_in_none(test, holds):
    later = f"w = torch.bmm(X, X)\nif {test}:\n    M = w.float().exp().to(torch.float16)\nmodel(X, M)"
    assert (scaled(TRAIN, later) == "") == holds


@pytest.mark.parametrize(
    ("by", "later", "holds"),
    [
        ("self.out(h)", "model(X, M.double())", True),
        ("self.out(mask)", "model(X, M.double())", False),
        ("self.out(h) * self.out.weight", "model(X, M.double())", False),
        ("self.gate(h)", "model(X, M.double())", False),
        ("self.out(h)", "model.out.register_forward_hook(lambda m, i, o: o.double())", False),
        ("self.out(h)", "with torch.autocast('cpu'):\n    model(X, N)", False),
    ],
)
def test_a_layer_gives_the_dtype_of_its_input(by, later, holds):
    assert (scaled(TRAIN, later, by=by) == "") == holds


@pytest.mark.parametrize(
    ("given", "holds"),
    [("had = w.dtype", True), ("had = args.dtype", False), ("had = w.dtype\nif late:\n    had = args.kind", False)],
)
def test_the_dtype_that_a_tensor_had_may_be_kept_in_a_variable(given, holds):
    later = f"w = torch.bmm(X, X)\n{given}\nmodel(X, M.to(torch.bfloat16 if had == torch.bfloat16 else torch.float32))"
    assert (scaled(TRAIN, later) == "") == holds


def test_complex64_matters_to_a_copy_but_not_to_arithmetic():
    later = "model(X, M.to(torch.complex64))"
    assert scaled(TRAIN, later) == ""
    assert "dtype" in scaled(TRAIN, later.replace("64", "128"))
    assert "dtype" in scaled("model.double()", TRAIN, f"if late:\n    {later}", finished=True)
    body = [MADE, "- h.copy_(h * mask)", "+ h = h * mask", "return h"]
    assert "dtype" in refusal(
        network(*body, signature="x, mask", use=[TRAIN, later]), stack=[TRAIN, "h.copy_(h * mask)"]
    )
