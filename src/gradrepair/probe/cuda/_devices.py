"""Recognises the ways of naming a GPU, and tells the user once that the CPU stood in."""

from __future__ import annotations

from typing import Any

import torch

from ..run import Run

_MOVED = "_stands_in_for_cuda"


class Devices:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._noted = False

    def note(self) -> None:
        if not self._noted:
            self._noted = True
            why = "as --device cpu asks" if self._run.device == "cpu" else "as there is no GPU"
            self._run.report("note", f"the program's CUDA calls ran on the CPU, {why}")

    def is_gpu(self, device: object) -> bool:
        if isinstance(device, torch.device):
            device = device.type
        found = type(device) is int or (isinstance(device, str) and device.partition(":")[0] == "cuda")
        if found:
            self.note()
        return found

    def on_cpu(self, device: object) -> Any:
        return torch.device("cpu") if self.is_gpu(device) else device


def mark(tensor: Any) -> Any:
    """Remember that on a GPU this tensor's memory would be there."""
    if isinstance(tensor, torch.Tensor) and (storage := _storage(tensor)) is not None:
        setattr(storage, _MOVED, True)
    return tensor


def moved(tensor: torch.Tensor) -> Any:
    """What moving to the GPU returns: a copy of a tensor in host memory, and otherwise the tensor itself.

    Without the copy, writes that are harmless on a GPU would be faults here. Two kinds of tensor make that difference
    and can be told to be in host memory: a NumPy array's, and a leaf that requires grad and was never moved.
    """
    storage = _storage(tensor)
    if storage is None or isinstance(tensor, torch.nn.Parameter) or hasattr(storage, _MOVED):
        return tensor
    if storage is not tensor.untyped_storage():  # an old PyTorch, whose storages forget their marks
        return tensor
    borrowed = hasattr(storage, "resizable") and not storage.resizable()
    return mark(tensor.clone() if borrowed or (tensor.is_leaf and tensor.requires_grad) else tensor)


def _storage(tensor: torch.Tensor) -> Any:
    try:
        return tensor.untyped_storage()
    except (RuntimeError, ValueError):  # sparse, batched or not yet initialised
        return None
