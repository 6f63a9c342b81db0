"""Watches a training program from inside its process, and writes what it saw as JSON.

The program never fails on a fault. Each is recorded and then bridged, so that the run goes on with the gradients of
the values that the forward pass really used. One run thus yields the faults, their sites and the reference.
"""

from __future__ import annotations

from ..run import Run


def start(run: Run) -> None:
    """Begin to observe this process. Call once, after `import torch` and before the program uses it."""
    from ..records import Plan
    from . import bystander
    from .channel import Channel
    from .observer import Observer

    plan = Plan(**run.plan)  # type: ignore[arg-type]
    if plan.watch:
        Observer(Channel(run), run.root, plan).install()
    else:
        bystander.install(Channel(run), plan.backwards or 0)
