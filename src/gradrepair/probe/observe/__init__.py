"""Watches a training program from inside its process, and writes what it saw as JSON.

The program never fails on a fault. Each is recorded and then bridged, so that the run goes on with the gradients of
the values that the forward pass really used. One run thus yields the faults, their sites and the reference.
"""

from __future__ import annotations

from typing import Any


def start(folder: str, root: str, plan: dict[str, Any]) -> None:
    """Begin to observe this process. Call once, after `import torch` and before the program uses it."""
    from ..records import Plan
    from .channel import Channel
    from .observer import Observer

    Observer(Channel(folder), root, Plan(**plan)).install()
