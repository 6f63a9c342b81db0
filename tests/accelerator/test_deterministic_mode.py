"""Runs are repeatable, and what makes them so hides no fault."""

import pytest
import torch

from gradrepair.probe.observe import kernels
from gradrepair.report.wording import proof

TRAINING = """
    opt = torch.optim.SGD(net.parameters(), lr=0.1)
    for step in range(4):
        loss = forward().float().square().mean()
        opt.zero_grad()
        loss.backward()
        opt.step()
"""
# PyTorch swaps the kernel for a tensor that says it is on CUDA.
PADDED = """
    torch.Tensor.is_cuda = property(lambda tensor: True)
    net = nn.ModuleList([nn.Conv2d(2, 2, 1), nn.Conv2d(2, 2, 3, padding=1, padding_mode="replicate")]).to(DEVICE)

    def forward():
        x = net[0](torch.randn(2, 2, 5, 5).to(DEVICE))
        x += net[1](x)
        return x
"""
ATTENTION = """
    from torch.utils.checkpoint import checkpoint
    net = nn.ModuleList(nn.Linear(64, 3 * 64) for _ in range(2)).to(DEVICE)
    LENGTH = 1024 if DEVICE == "cuda" else 8

    def attend(layer, x):
        q, k, v = layer(x).view(2, LENGTH, 3, 2, 32).permute(2, 0, 3, 1, 4)
        torch.zeros(2).put_(torch.tensor([0]), torch.ones(1))  # has no deterministic kernel
        return nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).reshape(x.shape)

    def forward():
        x = torch.randn(2, LENGTH, 64).to(DEVICE)
        with torch.autocast(DEVICE, torch.bfloat16):
            x = x + attend(net[0], x)
            x = checkpoint(attend, net[1], x, use_reentrant=False).float().tanh()
        x += 1
        return x
"""
# As on CUDA, the backward of attention adds in any order unless the mode is strict.
UNSTEADY_ATTENTION = """
    import os

    def is_strict():
        try:
            torch.zeros(2).put_(torch.tensor([0]), torch.ones(1))
        except RuntimeError:
            return True

    def unsteady(gradient, query, key, value, *args, **kwargs):
        noise = 0 if is_strict() else os.urandom(1)[0] / 256
        return query * gradient * (1 + noise), key * gradient, value * gradient

    library = torch.library.Library("aten", "IMPL")
    library.impl("_scaled_dot_product_flash_attention_for_cpu_backward", unsteady, "CPU")
"""


def test_a_fault_at_replicate_padding_is_not_hidden(cpu):
    assert cpu.repair(PADDED + TRAINING).proven


def test_a_fault_at_cudas_replicate_padding_is_not_hidden(gpu):
    verdict = gpu.repair(PADDED.replace("torch.Tensor.is_cuda =", "_ =") + TRAINING).verdict

    assert verdict.proven
    assert verdict.error == 0


def test_python_code_is_told_the_programs_own_setting(machine):
    program = """
    import warnings

    def kernels():
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            try:
                torch.zeros(2).put_(torch.tensor([0]), torch.ones(1))
            except RuntimeError:
                return "strict"
        return "warns" if caught else "off"

    for mode in (None, "error", "warn", "default"):
        mode and torch.set_deterministic_debug_mode(mode)
        print(torch.get_deterministic_debug_mode(), kernels())
    """

    assert machine.printed(program) == ["0 warns", "2 strict", "1 warns", "0 warns"]


def test_resampling_keeps_its_own_kernel_and_a_repeatable_gradient(accelerator):
    program = """
    F = nn.functional
    for resample in (
        lambda x: F.interpolate(x, scale_factor=3, mode="bilinear"),
        lambda x: F.interpolate(x[None], scale_factor=2, mode="trilinear", align_corners=True),
        lambda x: F.interpolate(x, size=(7, 50), mode="bicubic"),
        lambda x: F.pad(x, (9, 8, 7, 6), mode="replicate"),
        lambda x: F.pad(x[0], (9, 8), mode="reflect"),
    ):
        on_host = torch.randn(2, 3, 16, 16, requires_grad=True)
        on_device = on_host.detach().to(DEVICE).requires_grad_()
        wanted, found = resample(on_host), resample(on_device)
        gradient = torch.randn_like(wanted)
        wanted.backward(gradient)
        found.grad_fn.register_hook(lambda outgoing, _: (outgoing[0] + 1,))  # as if the kernel had added otherwise
        found.backward(gradient.to(DEVICE))
        print("same", found.grad_fn.name() == wanted.grad_fn.name(), torch.equal(on_device.grad.cpu(), on_host.grad))
    """

    assert [line for line in accelerator.printed(program) if line.startswith("same")] == ["same True True"] * 5


def test_attention_is_strictly_deterministic(machine):
    imitation = UNSTEADY_ATTENTION if machine.device == "cpu" else ""

    verdict = machine.repair(imitation + ATTENTION + TRAINING).verdict

    assert verdict.proven
    assert (verdict.error, verdict.used_noise) == (0, False)


class CudnnAttention(torch.autograd.Function):
    @staticmethod
    def forward(ctx, query):
        return query + torch.rand(1)


@pytest.mark.parametrize(
    "without_cudnn, node",
    [
        (lambda query: query + torch.rand(1), "AddBackward0"),
        (lambda query: (query + torch.rand(1)).t().contiguous().t(), "CudnnAttentionBackward"),
        (lambda query: query.view(5), "CudnnAttentionBackward"),
    ],
    ids=["another kernel fits", "it has other strides", "none fits"],
)
def test_cudnns_attention_gives_way_only_to_a_fused_kernel_with_its_layout(without_cudnn, node):
    def attend(query):
        assert torch.backends.cuda.cudnn_sdp_enabled() == torch.backends.cuda.math_sdp_enabled()
        return CudnnAttention.apply(query) if torch.backends.cuda.cudnn_sdp_enabled() else without_cudnn(query)

    query = torch.zeros(2, 2, requires_grad=True)
    with torch.random.fork_rng([]):
        wanted, next_draw = attend(query), torch.rand(1)

    found = kernels._attend(attend, query)

    assert type(found.grad_fn).__name__ == node
    assert torch.equal(found, wanted)
    assert torch.rand(1) == next_draw
    assert torch.backends.cuda.cudnn_sdp_enabled()


def test_a_program_that_insists_on_cudnns_attention_still_runs(gpu):
    insisting = """
    from torch.nn.attention import SDPBackend, sdpa_kernel
    only_cudnn = sdpa_kernel(SDPBackend.CUDNN_ATTENTION)
    if torch.cuda.get_device_capability() >= (8, 0):
        only_cudnn.__enter__()
    """

    assert gpu.explain(insisting + ATTENTION + TRAINING).repairs


def test_the_report_says_when_noise_was_allowed_for(machine):
    # The terms nearly cancel, so the order in which they are added shows in the gradient.
    program = """
    net = nn.Linear(1, 64, bias=False).to(DEVICE)
    large = 300 * torch.randn(64).to(DEVICE)

    def forward():
        y = net(torch.ones(1).to(DEVICE)).sigmoid()
        z = y * large - y * large + y
        y += 1
        return z
    """ + TRAINING.replace("lr=0.1", "lr=1e-6")
    reordered = program.replace("y += 1", "pass").replace("y * large - y * large + y", "y + y * large * 0")

    verdict = machine.judge(program, reordered).verdict

    assert verdict.proven
    assert "noise" in proof(verdict)
