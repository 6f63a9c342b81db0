"""CUDA graphs replay kernels without Python, so the probe would see no save, write or update in them."""

from __future__ import annotations

import os
from typing import Any, NoReturn

import torch

from ..run import Run

_REFUSAL = (
    "the program captures a CUDA graph (torch.cuda.CUDAGraph), and gradrepair cannot see what a graph replays; "
    "run it without the capture"
)


def install(run: Run, *, has_gpu: bool) -> None:
    def refuse(*args: Any, **kwargs: Any) -> NoReturn:
        run.report("failure", _REFUSAL)
        os._exit(1)  # programs catch errors, and would go on with half a capture

    def run_eagerly(callables: Any, *args: Any, **kwargs: Any) -> Any:
        return callables

    cuda: Any = torch.cuda
    cuda.make_graphed_callables = cuda.graphs.make_graphed_callables = run_eagerly
    cuda.CUDAGraph.capture_begin = refuse
    if not has_gpu:  # then even making one fails
        cuda.CUDAGraph.__new__ = refuse
