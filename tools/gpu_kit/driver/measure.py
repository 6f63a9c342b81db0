"""Time and memory of `gradrepair apply`, beside the same program without gradrepair."""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).resolve().parent
WORKLOADS = ("transformer", "checkpointed-transformer", "convolutions")  # the arguments of workload.py
SAMPLE_SECONDS = 0.05


class Cost(NamedTuple):
    seconds: float
    device_bytes: int
    host_bytes: int


class Measurement(NamedTuple):
    costs: dict[str, Cost]  # by what was run
    failure: str = ""


def measure(workload: str, device: str) -> Measurement:
    """Runs the workload to its error, repairs it, and runs it again."""
    plain = [sys.executable, "train.py", workload]
    apply = [sys.executable, str(HERE.parent / "packages"), "apply", f"--device={device}", "--", *plain]
    steps = (("plain, to its error", plain, 1), ("gradrepair apply", apply, 0), ("plain, repaired", plain, 0))
    costs = {}
    with tempfile.TemporaryDirectory() as project:
        shutil.copy(HERE / "workload.py", Path(project, "train.py"))
        for label, command, expected in steps:
            status, output, costs[label] = _run(command, project, device)
            if status != expected:
                return Measurement(costs, f"{label}: exit {status}\n{output}")
    return Measurement(costs)


def _run(command: list[str], project: str, device: str) -> tuple[int, str, Cost]:
    """Memory is sampled over the whole machine, since a trial run is many processes. PyTorch's cache holds its peak."""
    samples = [_memory_in_use(device)]
    ended = threading.Event()

    def sample() -> None:
        while not ended.wait(SAMPLE_SECONDS):
            samples.append(_memory_in_use(device))

    threading.Thread(target=sample, daemon=True).start()
    began = time.monotonic()
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, cwd=project, text=True, start_new_session=True, **streams) as process:
        try:
            output, _ = process.communicate()
        finally:
            ended.set()
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
    growth = (max(column) - column[0] for column in zip(*samples, strict=True))
    return process.returncode, output, Cost(time.monotonic() - began, *growth)


def _memory_in_use(device: str) -> tuple[int, int]:
    """Bytes on the device and on the host."""
    import torch

    free, total = torch.cuda.mem_get_info() if device == "cuda" else (0, 0)
    kibibytes = dict(line.split()[:2] for line in Path("/proc/meminfo").read_text().splitlines())
    return total - free, 1024 * (int(kibibytes["MemTotal:"]) - int(kibibytes["MemAvailable:"]))
