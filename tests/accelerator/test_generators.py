"""The random generators of a GPU, imitated on the CPU as PyTorch's source describes them, and real on CUDA."""

import threading

import pytest
import torch

from gradrepair.probe.observe import generators

STALE = """
    opt = torch.optim.SGD(net.parameters(), lr=0.1)
    score = forward()
    for step in range(4):
        opt.zero_grad()
        score.square().mean().backward(retain_graph=True)
        opt.step()
"""


class CudaGenerator:
    """Counts its draws. Like CUDA's, it has cuDNN draw a new dropout seed after any reseeding or `set_state`."""

    def __init__(self):
        self.seed, self.offset, self.rnn_seed_is_stale = 1, 0, False

    def draw(self):
        self.offset += 1
        return self.seed, self.offset

    def get_state(self):
        if torch.cuda._is_in_bad_fork():
            raise RuntimeError("CUDA error: initialization error")
        return torch.tensor([self.seed, self.offset])

    def set_state(self, state):
        (self.seed, self.offset), self.rnn_seed_is_stale = state.tolist(), True
        return self

    def manual_seed(self, seed):
        return self.set_state(torch.tensor([seed, 0]))

    def clone_state(self):
        return CudaGenerator().set_state(self.get_state())

    def graphsafe_set_state(self, other):
        self.seed, self.offset = other.seed, other.offset


@pytest.fixture
def gpus(monkeypatch):
    monkeypatch.setattr(torch.cuda, "default_generators", (CudaGenerator(), CudaGenerator()))
    return torch.cuda.default_generators


def test_a_forked_worker_leaves_the_gpu_alone(gpus, monkeypatch):
    monkeypatch.setattr(torch.cuda, "_is_in_bad_fork", lambda: True)

    with generators.Reseeding().reseeded():
        assert gpus[0].seed == 1


def test_apples_generator_is_reseeded(monkeypatch):
    mps, reseeding, draws = CudaGenerator(), generators.Reseeding(), []
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    monkeypatch.setattr(torch.mps, "_get_default_mps_generator", lambda: mps)

    for _ in range(2):
        mps.draw()
        with reseeding.reseeded():
            draws.append(mps.draw())

    assert draws[0] == draws[1]
    assert mps.draw() == (1, 3)


def test_a_replica_disturbs_no_other(gpus, monkeypatch):
    reseeding, current, draws = generators.Reseeding(), threading.local(), []
    monkeypatch.setattr(torch.cuda, "current_device", lambda: current.index)

    def replica(index, meanwhile):
        current.index = index
        with reseeding.reseeded():
            draws.append(gpus[index].draw()[1])
            meanwhile()
            draws.append(gpus[index].draw()[1])

    def in_thread(*args):
        thread = threading.Thread(target=replica, args=args)
        thread.start()
        thread.join()

    with reseeding.reseeded():
        in_thread(0, lambda: in_thread(1, lambda: draws.append(gpus[0].offset)))

    assert draws == [1, 1, 1, 2, 2]
    assert [gpu.draw() for gpu in gpus] == [(1, 1), (1, 1)]


@pytest.mark.parametrize("draws", [0, 1])
def test_undoing_a_refused_write_keeps_cudnns_dropout_seed(gpus, draws):
    undo = generators.remember(torch.device("cuda:1"))
    for _ in range(draws):
        gpus[1].draw()

    undo()

    assert (gpus[1].offset, gpus[1].rnn_seed_is_stale) == (0, False)


def test_a_frozen_run_loads_data_in_forked_workers(machine):
    program = """
    import os
    if DEVICE == "cpu":
        parent = os.getpid()
        torch.cuda._is_in_bad_fork = lambda: os.getpid() != parent

        class OnlyInParent:
            def __getattr__(self, name):
                assert os.getpid() == parent, "CUDA error: initialization error"
                return getattr(real, name)

        real = torch.Generator()
        torch.cuda.default_generators = (OnlyInParent(),)
    net = nn.Sequential(nn.Linear(3, 4), nn.Dropout(0.2), nn.Linear(4, 1)).to(DEVICE)
    transform = nn.Tanh()
    loader = torch.utils.data.DataLoader(
        torch.randn(8, 3), 8, num_workers=1, collate_fn=lambda rows: transform(torch.stack(rows)),
        multiprocessing_context="fork",
    )
    batch = next(iter(loader)).to(DEVICE)

    def forward():
        return net(batch)
    """

    assert machine.repair(program + STALE).proven


def test_replicas_with_dropout_are_recomputed(gpu):
    program = """
    layers = nn.Sequential(nn.Linear(3, 4), nn.Dropout(0.2), nn.Linear(4, 1)).to(DEVICE)
    net, batch = nn.DataParallel(layers), torch.randn(8, 3).to(DEVICE)

    def forward():
        return net(batch)
    """

    assert gpu.repair(program + STALE).proven


@pytest.mark.parametrize("write", ["x *= 2", "x = nn.functional.dropout(x, 0.5, inplace=True)"])
def test_a_refused_write_leaves_an_lstms_dropout_as_it_was(machine, write):
    program = f"""
    net = nn.LSTM(4, 4, num_layers=2, dropout=0.5).to(DEVICE)
    opt = torch.optim.SGD(net.parameters(), lr=0.1)
    for step in range(4):
        x = torch.randn(5, 2, 4, device=DEVICE, requires_grad=True)
        {write}
        opt.zero_grad()
        net(x)[0].square().mean().backward()
        opt.step()
    """
    copied = program.replace(write, f"x = x.clone(); {write}")

    assert machine.judge(program, copied).verdict.proven
