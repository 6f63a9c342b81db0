"""A run that exhausts memory says nothing about the patch."""

import signal

import pytest

from gradrepair.model import GradrepairError
from gradrepair.run._outcome import ran_out_of_memory

PROGRAM = """
    net = nn.Linear(3, 3).to(DEVICE)
    opt = torch.optim.SGD(net.parameters(), lr=0.1)
    for step in range(4):
        y = net(torch.randn(4, 3).to(DEVICE)).sigmoid()
        y *= 2
        opt.zero_grad()
        y.square().mean().backward()
        opt.step()
"""
TOO_MUCH = "torch.empty(2**45, device=DEVICE)"
HINTS = "\nFor debugging consider passing CUDA_LAUNCH_BLOCKING=1\nCompile with TORCH_USE_CUDA_DSA\n\n\n"


@pytest.mark.parametrize(
    "line",
    [
        "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB",
        "[rank1]: torch.cuda.OutOfMemoryError: HIP out of memory. Tried to allocate 2.00 GiB",
        "torch.AcceleratorError: CUDA error: out of memory",
        "RuntimeError: CUDA driver error: out of memory",
        "RuntimeError: CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`",
        "RuntimeError: cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED",
        "Cuda failure 2 'out of memory'",
        "RuntimeError: MPS backend out of memory (MPS allocated: 8.00 GB, max allowed: 9.07 GB)",
        "RuntimeError: Invalid buffer size: 36.00 GB",
        "RuntimeError: [enforce fail at alloc_cpu.cpp:127] err == 0. DefaultCPUAllocator: can't allocate memory",
        "numpy._core._exceptions._ArrayMemoryError: Unable to allocate 7.28 TiB for an array",
        "OSError: [Errno 12] Cannot allocate memory",
        "RuntimeError: DataLoader worker (pid 7) is killed by signal: Killed.",
        "torch.multiprocessing.spawn.ProcessExitedException: process 0 terminated with signal SIGKILL",
        "  traceback : Signal 9 (SIGKILL) received by PID 7",
    ],
)
def test_every_wording_is_known_however_much_follows(line):
    assert ran_out_of_memory(1, f"Traceback (most recent call last):\n{line}{HINTS}")


@pytest.mark.parametrize(
    "status, output",
    [
        (0, "RuntimeError: CUDA out of memory"),
        (1, "skipped a batch: CUDA out of memory\nKeyError: 'label'"),
        (1, "    except torch.OutOfMemoryError:\nKeyError: 'label'"),
        (1, "RuntimeError: CUDA error: an illegal memory access was encountered"),
        (1, "RuntimeError: the program was killed (SIGKILL), most likely for running out of memory"),  # a skipped cell
        (-signal.SIGSEGV, ""),
    ],
)
def test_another_failure_is_not_taken_for_it(status, output):
    assert not ran_out_of_memory(status, output)


@pytest.mark.parametrize("exhaust", [TOO_MUCH, "__import__('signal').raise_signal(9)"], ids=["refused", "killed"])
def test_a_patch_that_runs_out_of_memory_is_undecided(machine, exhaust):
    result = machine.judge(PROGRAM, PROGRAM.replace("y *= 2", f"y = y * 2; step < 2 or {exhaust}"))

    assert result.verdict.outcome == "undecided"
    assert "out of memory" in result.verdict.reason
    assert any("smaller batch" in note for note in result.notes)


def test_a_candidate_that_runs_out_of_memory_is_not_rejected(cpu):
    only_when_repaired = f"z = y\n        y *= 2\n        y is z or {TOO_MUCH}"

    attempt = cpu.repair(PROGRAM.replace("y *= 2", only_when_repaired)).repairs[0].rejected[0]

    assert (attempt.verdict.outcome, attempt.verdict.reason) == ("undecided", "the program ran out of memory")


def test_our_own_limit_counts_too(cpu, monkeypatch):
    monkeypatch.setenv("GRADREPAIR_MEMORY_MIB", "600")
    greedy = "y = y * 2; held = b'x' * 2**30; __import__('time').sleep(60)"

    assert cpu.judge(PROGRAM, PROGRAM.replace("y *= 2", greedy)).verdict.outcome == "undecided"


def test_a_first_run_that_runs_out_of_memory_suggests_a_smaller_batch(machine):
    with pytest.raises(GradrepairError, match="ran out of memory") as raised:
        machine.explain(TOO_MUCH)

    assert any("smaller batch" in note for note in raised.value.__notes__)
