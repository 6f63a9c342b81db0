"""Runs a program that was written for CUDA on the CPU, where there is no GPU or none is wanted.

`torch.cuda.is_available()` stays False, so a program that asks takes its own way to the CPU and meets none of this.
"""

from __future__ import annotations

import os

import torch

from .. import internals
from ..run import Run
from . import _factories, _graphs, _runtime, _tensors
from ._devices import Devices


def prepare(run: Run) -> None:
    has_gpu = run.device != "cpu" and internals.has_gpu()
    _graphs.install(run, has_gpu=has_gpu)
    if has_gpu:
        return
    if run.device == "cuda":
        run.report("no-gpu", f"torch {torch.__version__}")
        os._exit(1)
    run.report("stand-in")
    _hide_gpus(run)
    devices = Devices(run)
    _tensors.install(devices)
    _runtime.install(devices)
    # These wrap functions that every program calls, so only a program that shows the need gets them, and starts anew.
    if run.cuda_factories:
        _factories.install(devices)
    else:
        internals.on_cuda_initialisation(lambda: run.restart("cuda-factories"))
    if run.cuda_indices:
        _factories.accept_bare_indices()


def _hide_gpus(run: Run) -> None:
    """An empty CUDA_VISIBLE_DEVICES is not enough, since programs set that variable themselves."""
    torch.cuda.is_available = lambda: False
    torch.cuda.device_count = lambda: 0
    if run.device == "cpu":
        torch.backends.mps.is_available = lambda: False  # type: ignore[assignment]
