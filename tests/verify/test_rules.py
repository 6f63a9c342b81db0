"""For each rule of the proof, a patch that only this rule stops. tools/break_the_proof.py checks that they do."""

import pytest

from gradrepair.model import Reading
from gradrepair.probe.records import Trace
from gradrepair.verify import soundness
from gradrepair.verify.trace import Run

SETUP = """\
import torch
from torch import nn
net = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 3))
opt = torch.optim.SGD(net.parameters(), lr=0.1)
"""

WRITE = (
    SETUP
    + """\
for step in range(4):
    y = net(torch.randn(4, 3)).sigmoid()
    y *= 2
    loss = y.square().mean()
    opt.zero_grad()
    loss.backward()
    opt.step()
"""
)
MENDED = WRITE.replace("y *= 2", "y = y * 2")

STALE = (
    SETUP
    + """\
x = torch.randn(4, 3)
scale = net[0].bias.exp()
for step in range(4):
    opt.zero_grad()
    (net(x).square().mean() + scale.sum()).backward()
    opt.step()
"""
)

POOL = (
    SETUP
    + """\
pool = []
for step in range(14):
    y = net(torch.randn(4, 3))
    earlier = pool[0] if len(pool) == 2 else torch.zeros(4, 3)
    if len(pool) < 2:
        pool.append(y)
    elif step == 5:
        pool[1] = y
    elif step == 3:
        pool.reverse()
    opt.zero_grad()
    (y - earlier).square().mean().backward()
    opt.step()
"""
)

RATIO = (
    SETUP
    + """\
x, advantage = torch.randn(4, 3), torch.randn(4, 3)
old = net(x)
for epoch in range(4):
    loss = ((net(x) - old).exp() * advantage).mean() + 0.1 * net(x).square().mean()
    opt.zero_grad()
    loss.backward()
    opt.step()
"""
)


def assert_wrong(verdict, reason):
    assert verdict.outcome == "wrong"
    assert reason in verdict.reason


def test_a_right_patch_is_proven_on_every_update(project):
    verdict = project.verify(WRITE, MENDED)

    assert verdict.proven
    assert (verdict.gradients, verdict.iterations, verdict.error, verdict.finished) == (16, 4, 0, True)


def test_rounding_alone_is_no_difference(project):
    verdict = project.verify(WRITE, WRITE.replace("y *= 2", "y = y * 6 / 3"))

    assert verdict.proven
    assert 0 < verdict.error < 1e-5


def test_noise_excuses_a_gradient_that_should_be_zero(project):
    program = WRITE.replace("nn.Tanh()", "nn.BatchNorm1d(4, track_running_stats=False)")

    assert project.verify(program, program.replace("y *= 2", "y = y * 6 / 3")).proven


def test_the_fault_must_be_gone(project):
    assert_wrong(project.verify(WRITE, WRITE.replace("y *= 2", "y.mul_(2)")), "a fault remains")


def test_swallowing_the_error_is_wrong(project):
    caught = "try:\n        loss.backward()\n    except RuntimeError:\n        pass"

    assert_wrong(project.verify(WRITE, WRITE.replace("loss.backward()", caught)), "a fault remains")


def test_changed_bytes_count_even_without_a_new_version(project):
    hidden = MENDED.replace(
        "loss = y.square().mean()", "kept = y.relu()\n    loss = (kept * 1).square().mean()\n    kept.data.mul_(2)"
    )

    assert_wrong(project.verify(WRITE, hidden), "now without an error")


def test_saved_tensor_hooks_are_wrong(project):
    hooks = "torch.autograd.graph.saved_tensors_hooks(torch.clone, lambda t: t).__enter__()\n"

    assert_wrong(project.verify(WRITE, WRITE.replace("for step", hooks + "for step")), "saved-tensor hooks")


def test_a_later_failure_is_wrong(project):
    assert_wrong(project.verify(WRITE, MENDED + "raise KeyError('late')\n"), "KeyError")


def test_half_a_pool_is_wrong(project):
    half = POOL.replace("pool.append(y)", "pool.append(y.detach())")

    assert_wrong(project.verify(POOL, half), "pool still stores")
    assert project.verify(POOL, half.replace("pool[1] = y", "pool[1] = y.detach()")).proven


def test_a_faint_error_in_a_gradient_is_found(project):
    faint = MENDED.replace("    opt.step()", "    net[0].weight.grad *= 1.0002\n    opt.step()")

    verdict = project.verify(WRITE.replace("lr=0.1", "lr=1e-6"), faint.replace("lr=0.1", "lr=1e-6"))

    assert_wrong(verdict, "gradient of net.0.weight")
    assert (verdict.parameter, verdict.step) == ("net.0.weight", 1)


def test_values_after_an_update_count(project):
    program = WRITE.replace("range(4)", "range(1)")
    decayed = program.replace("y *= 2", "y = y * 2").replace("lr=0.1", "lr=0.1, weight_decay=0.1")

    assert_wrong(project.verify(program, decayed), "value of net.")


def test_the_learning_rate_counts(project):
    program = WRITE.replace("lr=0.1", "lr=1e-12")
    halved = MENDED.replace("lr=0.1", "lr=5e-13")

    assert_wrong(project.verify(program, halved), "learning rate")


def test_each_leaf_is_updated_as_often(project):
    assert_wrong(project.verify(WRITE, MENDED.replace("range(4)", "range(3)")), "updated 3 times, not 4")


def test_printed_numbers_count(project):
    shown = "    print(f'{shown.mean():.4f}')\n"
    program = WRITE.replace("    y *= 2", "    shown = y\n    y *= 2") + shown

    assert_wrong(project.verify(program, program.replace("y *= 2", "y = y * 2")), "it prints")


def test_logged_numbers_count(project):
    logged = "    __import__('logging').warning('%.4f', shown.mean().item())\n"
    program = WRITE.replace("    y *= 2", "    shown = y\n    y *= 2") + logged

    assert_wrong(project.verify(program, program.replace("y *= 2", "y = y * 2")), "it prints")


def test_saved_tensors_count(project):
    program = WRITE.replace("    y *= 2", "    shown = y\n    y *= 2") + "torch.save({'last': shown}, 'out.pt')\n"

    assert_wrong(project.verify(program, program.replace("y *= 2", "y = y * 2")), "or saves")


def test_a_write_that_changed_nothing_is_noted(project):
    program = WRITE.replace("y *= 2", "y[y > 2] = 2")

    assert "changed no value" in project.judge(program, program.replace("y[y > 2] = 2", "pass")).notes[0]


def test_losses_count(project):
    assert_wrong(project.verify(WRITE, MENDED.replace(".mean()", ".mean() + 1")), "a loss is")


def test_buffers_count(project):
    program = WRITE.replace("for step", "net.register_buffer('seen', torch.zeros(3))\nfor step").replace(
        "    y *= 2", "    shown = y\n    y *= 2\n    net.seen += shown.detach().mean(0)"
    )

    assert_wrong(project.verify(program, program.replace("y *= 2", "y = y * 2")), "the buffer Sequential.seen")


def test_hook_calls_count(project):
    hooked = WRITE.replace("for step", "net[0].weight.register_hook(lambda gradient: None)\nfor step")

    assert_wrong(project.verify(hooked, MENDED), "hooks are called 0 times, not 4")


def test_gradients_count_where_nothing_is_updated(project):
    program = "import torch\nx = torch.ones(3, requires_grad=True)\ny = x.exp()\ny *= 2\ny.sum().backward()\n"

    assert_wrong(project.verify(program, program.replace("y *= 2", "y = y + y.detach()")), "gradient of x")


def test_a_recomputed_forward_must_be_fresh(project):
    fresh = STALE.replace("scale.sum()", "net[0].bias.exp().sum()")

    assert project.verify(STALE, fresh).proven
    assert_wrong(project.verify(STALE, STALE.replace("backward()", "backward(retain_graph=True)")), "before an update")


def test_a_reused_forward_may_not_be_cut(project):
    assert_wrong(project.verify(STALE, STALE.replace("scale.sum()", "scale.detach().sum()")), "gradient of net.0.bias")


def test_recomputing_keeps_the_steps_before_the_fault(project):
    warm_up = "for _ in range(2):\n    opt.zero_grad()\n    net(x).square().mean().backward()\n    opt.step()\n"
    program = STALE.replace("scale = ", warm_up + "scale = ")
    # Frozen weights cannot tell an old copy of the network from the network.
    lagging = warm_up.replace("net(x)", "(net(x) + (first - net(x)).detach())")
    patched = STALE.replace("scale = ", "first = net(x).detach()\n" + lagging + "scale = ")

    assert_wrong(project.verify(program, patched.replace("scale.sum()", "net[0].bias.exp().sum()")), "at its step 2")


def test_an_old_value_that_cancels_is_held_and_never_recomputed(project):
    held = project.verify(RATIO, RATIO.replace("old = net(x)", "old = net(x).detach()"))

    assert held.proven
    assert held.readings == ("held-constant",)
    assert not project.verify(RATIO, RATIO.replace("- old)", "- net(x))")).proven


@pytest.mark.slow
def test_a_term_of_the_loss_is_not_held_constant(project):
    program = RATIO.replace("for epoch", "bonus = net(advantage).square().mean()\nfor epoch").replace(
        "0.1 * net(x).square().mean()", "bonus"
    )

    held = program.replace("old = net(x)", "old = net(x).detach()")
    fresh = held.replace("+ bonus", "+ net(advantage).square().mean()")

    verdict = project.verify(program, fresh)

    assert verdict.proven
    assert verdict.readings == (Reading.RECOMPUTED, Reading.HELD_CONSTANT)
    assert not project.verify(program, held.replace("+ bonus", "+ bonus.detach()")).proven
    # With frozen weights, a target that is computed anew looks like one that is kept.
    renewed = fresh.replace("    opt.zero_grad()", "    old = net(x).detach()\n    opt.zero_grad()", 1)
    assert "targets stay old" in project.verify(program, renewed).reason


def test_a_layer_of_zeros_does_not_blind_the_frozen_run(project):
    program = STALE.replace("opt = ", "nn.init.zeros_(net[2].weight)\nopt = ")
    fresh = program.replace("scale.sum()", "net[0].bias.exp().sum()")
    halved = fresh.replace("    opt.step()", "    net[0].weight.grad /= 2\n    opt.step()")

    assert project.verify(program, fresh).proven
    assert not project.verify(program, halved).proven


def test_a_stale_target_needs_the_users_word(project):
    program = RATIO.replace("old = net(x)", "old = net(advantage)").replace(
        "((net(x) - old).exp() * advantage).mean()", "nn.functional.mse_loss(net(x), old)"
    )

    unasked, asked = project.repair(program), project.repair(program, reading=Reading.HELD_CONSTANT)

    assert not unasked.workspace.changed()
    assert [choice.name for choice in unasked.choices] == ["held-constant", "recomputed"]
    assert asked.verdict.readings == (Reading.HELD_CONSTANT,)
    assert asked.proven


def team_with_one_target(source):
    """Two learners take turns on one target, which `source` computes before the first has moved."""
    target = f"goal = sum(each(x + 1) for each in {source})\n"
    program = f"""\
import torch
from torch import nn
nets, copies = ([nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 3)) for _ in range(2)] for _ in range(2))
opts = [torch.optim.SGD(net.parameters(), lr=0.1) for net in nets]
for step in range(3):
    x = torch.randn(4, 3)
    {target}\
    for net, copy, opt in zip(nets, copies, opts):
        opt.zero_grad()
        nn.functional.mse_loss(net(x), goal).backward(retain_graph=True)
        opt.step()
        copy.load_state_dict(net.state_dict())
"""
    recomputing = program.replace(f"    {target}", "").replace("opt.zero_grad()", f"{target}        opt.zero_grad()")
    return program, recomputing


def test_untouched_branches_of_an_old_value_are_no_fresh_forward(project):
    verdict = project.verify(*team_with_one_target("copies"))

    assert verdict.proven
    assert verdict.readings == (Reading.RECOMPUTED,)


def test_recomputing_what_may_be_a_target_is_undecided(project):
    program, recomputing = team_with_one_target("nets")

    verdict = project.verify(program, recomputing)

    assert verdict.outcome == "undecided"
    assert "add `--choose recomputed`" in verdict.reason
    assert project.verify(program, recomputing.replace("x + 1", "x + 2")).outcome == "wrong"


def test_frozen_weights_tell_a_network_from_its_copy(project):
    program = STALE.replace("x = torch", "twin = __import__('copy').deepcopy(net).requires_grad_(False)\nx = torch")
    program = program.replace("net(x).square()", "(net(x) + twin(x)).square()")
    fresh = program.replace("scale.sum()", "net[0].bias.exp().sum()")

    assert project.verify(program, fresh).proven
    assert not project.verify(program, fresh.replace("twin(x)", "(twin(x) if step == 0 else net(x).detach())")).proven


def test_a_change_that_frozen_weights_hide_is_warned_of(project):
    program = STALE.replace("scale = ", "first = net(x).detach()\nscale = ").replace(
        "net(x).square()", "(net(x) + first).square()"
    )
    hidden = program.replace("scale.sum()", "net[0].bias.exp().sum()").replace("first = net(x).detach()\n", "")
    hidden = hidden.replace("    opt.zero_grad()", "    first = net(x).detach()\n    opt.zero_grad()")

    assert "trains unlike the least recomputation" in project.judge(program, hidden).notes[-1]


def test_an_inner_step_of_meta_learning_is_not_put_under_no_grad(project):
    inner = """\
    (slope,) = torch.autograd.grad(net(torch.randn(4, 3)).square().mean(), net[0].bias, create_graph=True)
    net[0].bias.sub_(0.1 * slope)
    y = net"""

    result = project.repair(MENDED.replace("    y = net", inner))

    assert result.repairs[0].fault.readings == ()


def test_truncating_may_not_starve_a_parameter(project):
    program = (
        SETUP
        + """\
state = torch.zeros(4, 3)
for step in range(5):
    hidden = net[0](state + torch.randn(4, 3)).tanh()
    state = net[2](hidden)
    opt.zero_grad()
    hidden.square().mean().backward(retain_graph=True)
    opt.step()
"""
    )

    assert not project.verify(program, program.replace("(state +", "(state.detach() +")).proven


def test_a_value_made_ahead_is_no_state(project):
    program = (
        SETUP
        + """\
features = torch.zeros(4, 4)
for step in range(5):
    previous, features = features, net[0](net[2](torch.randn(4, 4))).exp()
    opt.zero_grad()
    (net[2](previous) + net(torch.randn(4, 3))).square().mean().backward()
    opt.step()
"""
    )

    assert not project.verify(program, program.replace("(previous)", "(previous.detach())")).proven


def test_a_growing_list_must_be_emptied(project):
    program = (
        SETUP
        + """\
outputs = []
for step in range(4):
    outputs.append(net(torch.randn(4, 3)))
    opt.zero_grad()
    torch.stack(outputs).square().mean().backward()
    opt.step()
"""
    )

    verdict = project.verify(program, program + "    outputs = [each.detach() for each in outputs]\n")

    assert verdict.outcome == "wrong"
    assert project.verify(program, program + "    outputs = []\n").proven


@pytest.mark.parametrize(
    ("loss", "words"),
    [
        ("(outputs[0] * outputs[-1]).mean()", "only the new entries of `outputs`?"),
        ("torch.stack(outputs[-2:]).square().mean()", "straight to the loss"),
    ],
)
def test_stored_predictions_are_not_detached_unasked(project, loss, words):
    loop = f"""\
outputs = []
for step in range(6):
    outputs.append(net(torch.randn(4, 3)))
    opt.zero_grad()
    {loss}.backward()
    opt.step()
"""

    result = project.repair(SETUP + loop)

    assert not result.workspace.changed()
    assert words in (result.repairs[0].fault.question or result.repairs[0].fault.advice)


def test_too_much_noise_proves_nothing(project):
    data = "torch.tensor(list(__import__('os').urandom(12))).view(4, 3) / 100"
    program = WRITE.replace("torch.randn(4, 3)", data)

    assert not project.verify(program, program.replace("y *= 2", "y = y * 2")).proven


@pytest.mark.parametrize("factor", ["0", "float('nan')"])
def test_a_reference_without_gradients_proves_nothing(project, factor):
    program = WRITE.replace("square().mean()", f"square().mean() * {factor}")

    assert project.verify(program, program.replace("y *= 2", "y = y.detach() + y * 0")).outcome == "undecided"


def test_an_edit_that_never_ran_is_named(project):
    verdict = project.verify(WRITE, MENDED + "    if step > 9:\n        print(step)\n")

    assert verdict.proven
    assert [site.line for site in verdict.untaken] == [13]


def test_a_write_beside_the_saved_part_is_not_said_to_change_nothing(project):
    program = WRITE.replace(".sigmoid()\n    y *= 2", "\n    y[1] = y[0].square()")

    result = project.repair(program)

    assert result.proven
    assert not result.notes


def test_a_patch_that_only_outlasts_the_time_limit_is_not_wrong():
    late = Run((), "the program timed out after 61 s", "", 61.0, timed_out=True)

    assert soundness.failure(Run((Trace(),), "", "", 0.1), late).outcome == "undecided"
