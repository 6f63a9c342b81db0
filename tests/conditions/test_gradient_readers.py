"""`inputs=`, detached inputs, and moved steps and zeroings, in a GAN with one thing added that no run took."""

import pytest

from gradrepair.verify.conditions import cut_gradient, frozen_inputs, gradient_readers, loss_scale, moved_statement
from order_faults import GAN_NAMES, leaves, refused, spelling

GAN = """
{setup}
g_opt = torch.optim.SGD({trained}, lr=0.1)
d_opt = torch.optim.SGD(D.parameters(), lr=0.1)
for z in data:
    {top}
    fake = G(z)                    # forward
    d_loss = D(fake).mean()        # forward
    g_loss = -D(fake).mean()       # stale
    {term}
    {zero}                         # zero D
    d_loss.backward()              # backward DG D
    d_opt.step()                   # update D !
    {between}
    {zero_g}                       # zero G
    g_loss.backward()              # backward DG G !
    g_opt.step()                   # update G
    {bottom}
"""
PLAIN = {
    **dict.fromkeys(("setup", "top", "term", "between", "bottom"), "pass"),
    "trained": "G.parameters()",
    "zero": "d_opt.zero_grad()",
    "zero_g": "g_opt.zero_grad()",
}
FRONT = "front_opt = torch.optim.SGD(front.parameters(), lr=0.1)"
BY_OPTIMIZER = '[p for group in g_opt.param_groups for p in group["params"]]'
STEP_MOVED = ("    d_opt.step()\n", ""), ("    g_opt.step()\n", "    d_opt.step()\n    g_opt.step()\n")
DETACHED = ("d_loss = D(fake)", "d_loss = D(fake.detach())")


def gan(**parts):
    return GAN.format(**{**PLAIN, **parts})


def restricted(inputs="list(G.parameters())"):
    return "g_loss.backward()", f"g_loss.backward(inputs={inputs})"


@pytest.mark.parametrize(
    ("parts", "reader"),
    [
        ({"setup": FRONT, "top": "if joint: z = front(z)", "bottom": "if joint: front_opt.step()"}, "front_opt.step()"),
        ({"term": "if late: g_loss = g_loss + sigma", "bottom": "if late: sigma.data -= sigma.grad"}, "sigma.grad"),
        ({"bottom": "if rarely: log([p.grad for p in D.parameters()])"}, "p.grad"),
        ({"bottom": "if rarely: d_opt.step()"}, "d_opt.step()"),
        ({"bottom": "if rarely: advance(d_opt)"}, "advance(d_opt)"),
        ({"setup": "if debug: D.register_full_backward_hook(show)"}, "register_full_backward_hook"),
        ({"setup": "def watch_it():\n    D.weight.register_hook(show)", "top": "if late: watch_it()"}, "register_hook"),
        ({"zero": "if turn % every == 0: d_opt.zero_grad()"}, "d_opt.step()"),
        ({"trained": "[*G.parameters(), *([scale] if learned else [])]"}, "g_opt.step()"),
        ({"setup": "own = list(G.parameters())\nif learned: own.append(scale)", "trained": "own"}, "g_opt.step()"),
        ({"bottom": "if late: g_opt.add_param_group({'params': head.parameters()})"}, "g_opt.step()"),
        ({"trained": "[p for name in chosen for p in nets[name].parameters()]"}, "g_opt.step()"),
        ({"trained": "getattr(nets, chosen).parameters()"}, "g_opt.step()"),
        ({"trained": "G.get_submodule(chosen).parameters()"}, "g_opt.step()"),
        ({"setup": "def finish(opt):\n    opt.step()", "bottom": "if late: finish(d_opt)"}, "opt.step()"),
    ],
    ids=str,
)
def test_inputs_may_not_cut_off_a_gradient_that_something_may_read(tmp_path, parts, reader):
    assert reader in refused(gradient_readers, tmp_path, gan(**parts), restricted(), *STEP_MOVED)


@pytest.mark.parametrize(
    "parts",
    [
        {},
        {"setup": FRONT, "bottom": "if late: front_opt.zero_grad(); own.backward(); front_opt.step()"},
        {"bottom": "if rarely: log([p.grad for p in G.parameters()])"},
        {"bottom": "if rarely: x = z.clone().requires_grad_(); D(x).backward(); show(x.grad)"},
        {"setup": "decay = StepLR(d_opt, 3)", "bottom": "decay.step(); save(d_opt.state_dict())"},
        {"zero": "for p in D.parameters(): p.grad = None"},
        {"zero": "D.zero_grad()"},
    ],
    ids=str,
)
def test_inputs_may_cut_off_what_is_always_zeroed_first(tmp_path, parts):
    assert refused(gradient_readers, tmp_path, gan(**parts), restricted(), *STEP_MOVED) == ""


def test_an_optimizer_from_a_factory_may_hold_more(tmp_path):
    factory = "def make(*nets):\n    return torch.optim.SGD(chain(*(net.parameters() for net in nets)))"
    source = gan(setup=factory).replace("torch.optim.SGD(G.parameters(), lr=0.1)", "make(G, Q) if both else make(G)")
    assert "g_opt.step()" in refused(gradient_readers, tmp_path, source, restricted(), *STEP_MOVED)


def test_a_module_may_read_a_global_leaf(tmp_path):
    module = (
        "scale = torch.ones(1, requires_grad=True)\nclass Net(nn.Module):\n    def forward(self, z): return z * scale"
    )
    source = gan(setup=f"{module}\nG = Net()", trained="[scale]", zero_g="pass")
    names = [
        spelling("G", "G"),
        spelling("D", "D"),
        spelling("scale", "S", "tensor"),
        spelling("own", "S", "optimizer"),
    ]
    source = source.replace("g_opt = ", "own = ").replace("g_opt.step()                   # update G", "own.step()")
    assert "own.step()" in refused(cut_gradient, tmp_path, source, DETACHED, names=names)


def test_an_optimizer_names_all_that_it_may_come_to_hold(tmp_path):
    source = gan(trained="[*G.parameters(), *([scale] if learned else [])]")
    assert refused(gradient_readers, tmp_path, source, restricted(BY_OPTIMIZER), *STEP_MOVED) == ""


def test_a_step_may_not_move_into_another_gradient(tmp_path):
    assert "may now add the gradient of `g_loss`" in refused(gradient_readers, tmp_path, gan(), *STEP_MOVED)


def test_a_new_zeroing_may_not_end_accumulation(tmp_path):
    source = gan(zero_g="pass").replace("g_opt.step()", "if turn % every == 0: g_opt.step(); g_opt.zero_grad()")
    added = ("g_loss.backward()", "g_opt.zero_grad(); g_loss.backward()")
    assert "summed over other batches" in refused(gradient_readers, tmp_path, source, added)


def test_another_script_may_read_the_gradient(tmp_path):
    (tmp_path / "joint.py").write_text("from train import update\nupdate(G(front(z)))\nfront_opt.step()\n")
    source = """
        g_opt = torch.optim.SGD(G.parameters(), lr=0.1)
        def update(loss):
            d_opt.zero_grad()     # zero D
            d_opt.step()          # update D !
            loss.backward()       # backward DG G !
            g_opt.step()          # update G
    """
    change = ("loss.backward()", "loss.backward(inputs=list(G.parameters()))")
    assert "joint.py:3" in refused(gradient_readers, tmp_path, source, change)


def test_an_input_may_be_detached_if_its_gradient_is_zeroed(tmp_path):
    assert refused(cut_gradient, tmp_path, gan(), DETACHED) == ""


@pytest.mark.parametrize(
    "parts",
    [
        {"zero_g": "if not joint: g_opt.zero_grad()"},
        {"setup": FRONT, "top": "if joint: z = front(z)", "between": "if joint: front_opt.step()"},
        {"between": "if rarely: log(G.weight.grad)"},
    ],
    ids=str,
)
@pytest.mark.parametrize("cut", [DETACHED, ("d_loss = D(fake)", "d_loss = D(fake.data)")], ids=["detach", "data"])
def test_an_input_may_not_be_detached_if_its_gradient_may_be_read(tmp_path, parts, cut):
    assert "cuts the gradient off at `fake`" in refused(cut_gradient, tmp_path, gan(**parts), cut)


def test_no_grad_is_a_cut(tmp_path):
    wrapped = ("    fake = G(z)", "    with torch.no_grad():\n        fake = G(z)")
    assert "g_opt.step()" in refused(cut_gradient, tmp_path, gan(), wrapped)


@pytest.mark.parametrize(
    ("freezing", "inputs", "is_refused"),
    [
        ("if late: G[0].requires_grad_(False)", "list(G.parameters())", True),
        ("if late: G[0].requires_grad_(False)", "[p for p in G.parameters() if p.requires_grad]", False),
        ("D.requires_grad_(False)", "list(G.parameters())", False),
    ],
)
def test_inputs_must_outlast_freezing(tmp_path, freezing, inputs, is_refused):
    assert bool(refused(frozen_inputs, tmp_path, gan(bottom=freezing), restricted(inputs))) is is_refused


@pytest.mark.parametrize(
    ("between", "is_refused"),
    [
        ("if skip: continue", True),
        ("if rarely: evaluate(D)", True),
        ("if rarely: clip()", True),
        ("extra = D(z) if rarely else 0", True),
        ("if rarely: print(d_loss.item())", False),
    ],
)
def test_a_step_does_not_pass_a_branch_that_depends_on_it(tmp_path, between, is_refused):
    assert (
        bool(
            refused(
                moved_statement,
                tmp_path,
                gan(setup="def clip(): D.weight.data.clamp_(-1, 1)", between=between),
                *STEP_MOVED,
            )
        )
        is is_refused
    )


def test_the_scale_may_not_change_between_a_backward_and_its_step(tmp_path):
    source = gan(between="scaler.update()", bottom="scaler.update()")
    source = source.replace("d_opt.step()", "scaler.step(d_opt)").replace("g_opt.step()", "scaler.step(g_opt)")
    moved = ("    scaler.step(d_opt)\n", ""), ("scaler.step(g_opt)", "scaler.step(d_opt); scaler.step(g_opt)")
    assert "changed the scale" in refused(loss_scale, tmp_path, source, restricted(), *moved)


def test_a_frozen_module_may_be_thawed_for_its_optimizer(tmp_path):
    source = gan(trained="[*G.parameters(), *trunk.parameters()]", bottom="if late: trunk.requires_grad_(True)")
    names = [*GAN_NAMES[:2], spelling("g_opt", "G", "optimizer", frozen=True), GAN_NAMES[3]]
    assert refused(gradient_readers, tmp_path, source, restricted(), names=names, optimized=(leaves("G"),))
