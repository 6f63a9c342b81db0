"""FSDP frees each block's gathered weights after use, and the next block gets the same address."""

import sys

import pytest

from gradrepair.source import display_diff

FAULT = """
    opt = torch.optim.SGD(net.parameters(), lr=0.1)
    for step in range(3):
        y = net(torch.randn(4, WIDTH).to(DEVICE)).sigmoid()
        y *= 2
        opt.zero_grad()
        y.sum().backward()
        opt.step()
"""
SHARDED = """
    import os
    import torch.distributed as dist
    from torch.distributed.fsdp import fully_shard
    os.environ["GLOO_SOCKET_IFNAME"] = os.environ["NCCL_SOCKET_IFNAME"] = "lo"
    dist.init_process_group("nccl" if DEVICE == "cuda" else "gloo")
    mesh = dist.device_mesh.init_device_mesh(DEVICE, (dist.get_world_size(),))
    WIDTH = 256
    net = nn.Sequential(*[nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.Tanh()) for _ in range(4)]).to(DEVICE)
    for block in (*net, net):
        fully_shard(block, mesh=mesh)
"""
EMPTIED = """
    class Gathered(nn.Linear):
        def forward(self, x):
            result = super().forward(x)
            values, storage = self.weight.detach().clone(), self.weight.untyped_storage()
            size = storage.nbytes()

            def gather(gradient):
                storage.resize_(size)
                self.weight.data.copy_(values)

            storage.resize_(0)
            result.register_hook(gather)
            return result

    for WIDTH in (8, 256):
        net = nn.Sequential(*[Gathered(WIDTH, WIDTH) for _ in range(4)]).to(DEVICE)
        net(torch.randn(4, WIDTH).to(DEVICE).requires_grad_()).sum().backward()
"""


@pytest.mark.slow
def test_a_shard_for_each_block_is_repaired(machine):
    ranks = 1 if machine.device == "cuda" else 2
    torchrun = (sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1")

    result = machine.repair(SHARDED + FAULT, command=(*torchrun, f"--nproc-per-node={ranks}", "train.py"))

    assert result.proven
    assert "+    y = y * 2" in display_diff(result.workspace)


def test_weights_that_are_freed_and_gathered_again_are_no_fault(machine):
    assert machine.explain(EMPTIED).repairs == ()
