"""`--device cpu`, and what of CUDA cannot be watched."""

import pytest

from gradrepair.model import Device, GradrepairError

TRAINING = """
    opt = torch.optim.SGD(net.parameters(), lr=0.1)
    for step in range(3):
        y = net(batch).sigmoid()
        y *= 2
        opt.zero_grad()
        y.square().mean().backward()
        opt.step()
"""


def test_the_program_cannot_bring_the_gpu_back(machine):
    program = """
    import os
    os.environ["CUDA_VISIBLE_DEVICES"] = "0"
    if DEVICE == "cpu":  # the runtime then finds a GPU
        torch._C._cuda_getDeviceCount = torch.cuda._device_count_nvml = lambda: 1
    assert (torch.cuda.is_available(), torch.cuda.device_count()) == (False, 0)
    net, batch = nn.DataParallel(nn.Linear(3, 3).cuda()), torch.randn(4, 3).cuda()
    """

    result = machine.repair(program + TRAINING, device=Device.CPU)

    assert result.proven
    assert result.device == "cpu"


def test_a_cuda_graph_is_refused_by_name(machine):
    program = """
    try:
        with torch.cuda.graph(torch.cuda.CUDAGraph()):
            pass
    except BaseException:
        pass
    """

    with pytest.raises(GradrepairError, match="captures a CUDA graph"):
        machine.explain(program)


def test_graphed_callables_run_eagerly(machine):
    program = """
    batch = torch.randn(4, 3).to(DEVICE)
    net = torch.cuda.make_graphed_callables(nn.Linear(3, 3).to(DEVICE), (batch,))
    """

    assert machine.repair(program + TRAINING).proven
