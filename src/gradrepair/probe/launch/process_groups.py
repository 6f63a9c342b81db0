"""Keeps a process group from being freed right after `destroy_process_group`.

Freeing a gloo group just after a collective can hang the rank for good. Most programs are spared by accident: they
import `torch._dynamo` after the group is made, and that keeps a reference to it. A warm server imported it before.
"""

from __future__ import annotations

import functools
import time
from typing import Any

import torch

from .. import internals

_SETTLING = 0.5  # seconds


def install() -> None:
    if not torch.distributed.is_available():
        return
    c10d: Any = torch.distributed.distributed_c10d
    destroy, join = c10d.destroy_process_group, torch.distributed.init_process_group
    kept: list[object] = []

    @functools.wraps(destroy)
    def destroy_and_keep(*args: Any, **kwargs: Any) -> Any:
        kept.extend(internals.process_groups())
        return destroy(*args, **kwargs)

    @functools.wraps(join)
    def free_and_join(*args: Any, **kwargs: Any) -> Any:
        if kept:  # the new group needs the port of the old one's store
            time.sleep(_SETTLING)
            kept.clear()
        return join(*args, **kwargs)

    for module in (c10d, torch.distributed):
        vars(module).update(destroy_process_group=destroy_and_keep, init_process_group=free_and_join)
