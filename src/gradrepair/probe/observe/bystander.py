"""Stands in for the observer in a run that shows what the program does by itself. It only counts backwards."""

from __future__ import annotations

from typing import Any

import torch

from .. import sending
from .channel import Channel
from .patching import Function, wrap


def install(channel: Channel, most_backwards: int) -> None:
    begun = 0

    def counted(backward: Function, /, *args: Any, **kwargs: Any) -> Any:
        nonlocal begun
        sending.begin_backward()
        if begun == most_backwards:
            channel.halt()
        begun += 1
        return backward(*args, **kwargs)

    for name in ("backward", "grad"):
        wrap(torch.autograd, name, counted)
