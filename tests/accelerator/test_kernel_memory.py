"""`%gradrepair` shares the GPU with the kernel that calls it."""

import sys
from types import SimpleNamespace

import pytest

from gradrepair import magic
from gradrepair.model import GradrepairError


def call_magic(monkeypatch, while_the_child_runs):
    def child(*args, **kwargs):
        while_the_child_runs()
        return SimpleNamespace(returncode=1, stderr="")

    monkeypatch.setattr(magic, "subprocess", SimpleNamespace(run=child))
    history = SimpleNamespace(get_range=list)
    magic.register(
        SimpleNamespace(register_magic_function=lambda call: call(""), history_manager=history, starting_dir=".")
    )


def test_the_kernels_cache_is_emptied_first(monkeypatch):
    happened = []
    cuda = SimpleNamespace(is_initialized=lambda: True, empty_cache=lambda: happened.append("emptied"))
    monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(cuda=cuda))

    call_magic(monkeypatch, lambda: happened.append("ran"))

    assert happened == ["emptied", "ran"]


@pytest.mark.gpu
def test_the_child_finds_the_kernels_unused_memory_free(monkeypatch, device):
    if device == "cpu":
        pytest.skip("the CPU keeps no cache")
    import torch

    torch.empty(2**28, dtype=torch.uint8, device=device)
    reserved = [torch.cuda.memory_reserved()]

    call_magic(monkeypatch, lambda: reserved.append(torch.cuda.memory_reserved()))

    assert reserved[0] - reserved[1] >= 2**28


@pytest.mark.slow
def test_a_child_that_runs_out_of_memory_advises_a_restart(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GRADREPAIR_COLD", "1")

    with pytest.raises(GradrepairError, match="ran out of memory") as raised:
        magic._repair([(1, "bytearray(2**60)")], {}, "")

    assert any("Restart" in note for note in raised.value.__notes__)
