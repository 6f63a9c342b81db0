"""Views that autograd will not let anyone write to: those from `chunk` and its kin, custom Functions and `no_grad`."""

from __future__ import annotations

import re
from typing import Any

import torch
import torch.utils.hooks

from .. import internals
from ..records import Needs
from .context import Context
from .findings import Findings
from .patching import Function, wrap
from .saves import Write

_MESSAGE = re.compile(r"(is a view|view was created in [\w ]+ mode) and .{0,60}modified inplace")
_SPLITS = ("chunk", "split", "split_with_sizes", "unbind")


def is_about_view(error: BaseException) -> bool:
    return _MESSAGE.search(str(error)) is not None


class Views:
    """A run meets these views as PyTorch does, up to the first refusal. A second run makes them all ordinary."""

    def __init__(self, context: Context, findings: Findings) -> None:
        self._context = context
        self._findings = findings
        self._last_write: Write | None = None

    def install(self) -> None:
        if not self._context.plan.relax_views:
            return
        for name in _SPLITS:
            wrap(torch.Tensor, name, self._split)
            builtin = getattr(torch, name)
            if name != "split":  # that one is Python, and calls the method
                internals.keep_scriptable(wrap(torch, name, self._split), builtin)
        for name in ("setup_input_hook", "setup_output_hook"):
            wrap(torch.utils.hooks.BackwardHook, name, lambda set_up, *args: self.copied(set_up(*args)))

    def note_write(self, operation: str) -> None:
        """After a write to their base, PyTorch refuses these views when they are next used, not at the write."""
        self._last_write = Write(self._context.trails.here(), operation)

    def relax(self, write: Write, target: torch.Tensor) -> None:
        if not self._context.plan.relax_views:
            self._findings.refused_view(write, target)
            self._context.ask_for(Needs(relax_views=True))
        internals.make_ordinary_view(target)

    def explains(self, error: BaseException) -> bool:
        """Record an error that the use of such a view raised."""
        if self._context.plan.relax_views or not is_about_view(error) or self._last_write is None:
            return False
        self._findings.refused_view(self._last_write, None)
        return True

    def copied(self, result: Any) -> Any:
        """A Function's outputs, with copies for views. As ordinary views they would lose its backward."""
        if type(result) is tuple:
            return tuple(map(self.copied, result))
        guarded = isinstance(result, torch.Tensor) and result.requires_grad and internals.is_guarded_view(result)
        return result.clone() if guarded else result

    def _split(self, split: Function, /, *args: Any, **kwargs: Any) -> Any:
        parts = split(*args, **kwargs)
        if not any(part.requires_grad and internals.is_guarded_view(part) for part in parts):
            return parts
        whole = args[0] if args else kwargs["input"]
        return tuple(_single_view(whole, part) for part in parts)


def _single_view(whole: torch.Tensor, part: torch.Tensor) -> torch.Tensor:
    return whole.as_strided(part.shape, part.stride(), part.storage_offset())
