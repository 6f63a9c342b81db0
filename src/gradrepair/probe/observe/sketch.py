"""Sums a tensor up in a few numbers, so that runs can be compared without keeping their tensors.

A sketch is a fixed random projection. It is linear, so the distance between two sketches estimates the distance between
their tensors, and any change to any element shows.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache, lru_cache

import torch

from .. import internals
from ..records import SKETCH_WIDTH

_FOLD = 256  # a large tensor is first folded to this length by one product with a matrix
_LARGE = 2048
_EMPTY = torch.zeros(0, device="cpu")


def sketch(tensors: Sequence[torch.Tensor | None]) -> list[list[float]]:
    """One row for each tensor, whatever the others are. None counts as zeros."""
    with torch.no_grad():
        parts = [_EMPTY if tensor is None else _short(tensor) for tensor in tensors]
        if not parts:
            return []
        places, weights = _layout(tuple(part.numel() for part in parts))
        if any(part.device != parts[0].device for part in parts):
            parts = [part.cpu() for part in parts]
        values = torch.cat(parts).cpu() * weights
        sums = torch.zeros(len(parts) * SKETCH_WIDTH, dtype=torch.float64, device="cpu")
        rows: list[list[float]] = sums.index_add(0, places, values).view(-1, SKETCH_WIDTH).tolist()
        return rows


def _short(tensor: torch.Tensor) -> torch.Tensor:
    tensor = internals.local_shard(tensor)
    if tensor.layout != torch.strided:
        tensor = tensor.to_dense()
    if tensor.dtype not in (torch.float32, torch.float64):
        tensor = torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor.float()
    flat = tensor if tensor.dim() == 1 else tensor.reshape(-1)
    if flat.numel() <= _LARGE:
        return flat
    rows, rest = divmod(flat.numel(), _FOLD)
    columns = flat.as_strided((_FOLD, rows), (flat.stride(0), _FOLD * flat.stride(0)))
    # Autocast leaves an operation with `out=` at full precision.
    folded = torch.mv(columns, _weights(rows, flat.dtype, flat.device), out=flat.new_empty(_FOLD))
    return torch.cat([folded, flat[-rest:]]) if rest else folded


@cache
def _weights(count: int, dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    """Random signs, with sizes near 1 that differ so that no two errors cancel."""
    generator = torch.Generator().manual_seed(count)
    draws = torch.rand(count, generator=generator, dtype=torch.float64, device="cpu") - 0.5
    return (draws + 0.75 * draws.sign()).to(device, dtype)


@lru_cache(maxsize=64)
def _layout(sizes: tuple[int, ...]) -> tuple[torch.Tensor, torch.Tensor]:
    places = [torch.arange(size, device="cpu") % SKETCH_WIDTH + SKETCH_WIDTH * row for row, size in enumerate(sizes)]
    weights = [_weights(size, torch.float64, torch.device("cpu")) for size in sizes]
    return torch.cat(places), torch.cat(weights)
