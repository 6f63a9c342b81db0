"""Where a tensor's bytes lie, whether they are the same as before, and how to watch them without keeping them alive."""

from __future__ import annotations

import ctypes

import torch

from .. import internals

_memcmp = ctypes.CDLL(None).memcmp
_memcmp.argtypes = (ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t)
_PLAIN = (torch.Tensor, torch.nn.Parameter)

# Taken before the observer wraps them, since what we do with them is no write of the program's.
set_data = torch.Tensor.data.__set__  # type: ignore[attr-defined]
_set_storage = torch.Tensor.set_


def address(tensor: torch.Tensor) -> int:
    """The start of the memory that a tensor shares with its views; 0 if it has none that we can see."""
    try:
        return (tensor if type(tensor) in _PLAIN else internals.local_shard(tensor)).untyped_storage().data_ptr()
    except (RuntimeError, ValueError):  # sparse, wrapped by `torch.func`, or not initialised yet
        return 0


def fills_its_storage(tensor: torch.Tensor) -> bool:
    return type(tensor) not in _PLAIN or tensor.nbytes >= tensor.untyped_storage().nbytes()


def is_plain(tensor: torch.Tensor) -> bool:
    """Whether a strided tensor is no more than its bytes, shape and dtype."""
    return type(tensor) in _PLAIN and not (tensor.is_conj() or tensor.is_neg() or tensor.is_quantized)


def compact(tensor: torch.Tensor) -> torch.Tensor:
    """The tensor without the repeats that `expand` made, which a copy would have to store."""
    strides = tensor.stride()
    if 0 not in strides:
        return tensor
    shape = [min(size, 1) if stride == 0 else size for size, stride in zip(tensor.shape, strides)]
    return tensor.as_strided(shape, strides)


def snapshot(tensor: torch.Tensor) -> torch.Tensor:
    """A copy in host memory, since a training step usually fills the GPU."""
    return tensor.clone() if tensor.is_cpu else tensor.cpu()


def same_bytes(tensor: torch.Tensor, copy: torch.Tensor) -> bool:
    """Compares with a `snapshot`. A NaN equals itself."""
    if tensor.shape != copy.shape or tensor.dtype != copy.dtype:
        return False
    if type(tensor) not in _PLAIN:
        first, second = internals.local_shard(tensor).cpu(), internals.local_shard(copy)
        return bool(((first == second) | ((first != first) & (second != second))).all())
    if not tensor.is_cpu or tensor.stride() != copy.stride() or tensor.is_conj() or tensor.is_neg():
        tensor = snapshot(tensor)
        if tensor.stride() != copy.stride():
            tensor, copy = tensor.contiguous(), copy.contiguous()
    return not _memcmp(tensor.data_ptr(), copy.data_ptr(), copy.nbytes)


def hollow(tensor: torch.Tensor) -> torch.Tensor:
    """An empty tensor of the same kind whose version goes on rising with that of a plain one."""
    with internals.without_dispatch_modes():
        alias = tensor.detach()
        set_data(alias, tensor.new_empty(0))
    return alias


class WeakTensor:
    """Refers to a plain tensor's memory for as long as any view of it lives, and to its version for ever."""

    __slots__ = ("_geometry", "_size", "_storage", "counter")

    def __init__(self, tensor: torch.Tensor) -> None:
        storage = tensor.untyped_storage()
        self._storage, self._size = internals.weak_storage(storage), storage.nbytes()
        self._geometry = (tensor.storage_offset(), tensor.shape, tensor.stride())
        self.counter = hollow(tensor)

    def __call__(self) -> torch.Tensor | None:
        storage = self._storage()
        if storage is None or storage.nbytes() < self._size:
            return None
        with internals.without_dispatch_modes():
            tensor: torch.Tensor = _set_storage(self.counter.new_empty(0), storage, *self._geometry)
        return tensor
