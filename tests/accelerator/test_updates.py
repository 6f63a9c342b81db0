"""Updates as programs for the GPU make them."""

import pytest

from gradrepair.model import FaultKind

MOVED = """
    net = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 1))
    for weight in net.parameters():
        weight.data.normal_()
    net.to(DEVICE, torch.float64)
    score = net(torch.randn(4, 3).to(DEVICE, torch.float64))
    for step in range(4):
        net.zero_grad()
        score.square().mean().backward(retain_graph=True)
        for weight in net.parameters():
            weight.detach().sub_(0.1 * weight.grad)
"""
# The scale is halved at each overflow, and the first six steps are skipped.
SCALED = """
    net = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 1)).to(DEVICE)
    opt = torch.optim.Adam(net.parameters(), lr=0.1, fused=FUSED)
    scaler = torch.amp.GradScaler(DEVICE, init_scale=2.0**21)

    def forward():
        with torch.autocast(DEVICE, torch.float16, enabled=CAST):
            return net(torch.ones(1, 3).to(DEVICE) / 8).half().float().sum()

    loss = forward()
    for step in range(14):
        opt.zero_grad()
        scaler.scale(loss).backward(retain_graph=True)
        scaler.step(opt)
        scaler.update()
"""


def test_leaves_are_followed_when_the_model_is_moved(any_machine):
    result = any_machine.repair(MOVED)

    assert result.repairs[0].fault.kind is FaultKind.STALE_FORWARD
    assert result.proven


@pytest.mark.parametrize("fused", ["True", "False"])
def test_a_skipped_step_is_no_update(machine, fused):
    program = SCALED.replace("FUSED", fused).replace("CAST", "False")

    result = machine.repair(program)

    assert result.proven
    assert result.repairs[0].fault.write.line == machine.line_of(program, "scaler.step")
    assert result.verdict.gradients <= 4 * (14 - 6)


def test_a_step_spoils_nothing_where_autocast_saved_a_cast_copy(machine):
    """PyTorch raises nothing here either, and gives the gradients of the forward pass as it ran."""
    assert machine.explain(SCALED.replace("FUSED", "True").replace("CAST", "True")).repairs == ()
