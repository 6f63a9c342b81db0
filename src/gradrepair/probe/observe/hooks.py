"""Puts our saved-tensor hooks in place, and keeps them there where PyTorch would hide or refuse them."""

from __future__ import annotations

import threading
from typing import Any

import torch

from .. import internals
from .foreign_hooks import ForeignHooks
from .patching import Function, wrap
from .saves import Change, Saved, Saves


class Hooks:
    def __init__(self, saves: Saves) -> None:
        self._saves = saves
        self._autograd = internals.autograd_functions()
        self._push = getattr(self._autograd, internals.PUSH_HOOKS)
        self._pop = getattr(self._autograd, internals.POP_HOOKS)
        self._thread = threading.local()
        self._theirs = ForeignHooks(saves)
        self.foreign = 0  # how often the program set hooks of its own

    def install(self) -> None:
        self._enter()
        wrap(self._autograd, internals.PUSH_HOOKS, self._push_foreign)
        wrap(self._autograd, internals.DISABLE_HOOKS, self._disable)
        wrap(self._autograd, internals.ENABLE_HOOKS, self._enable)
        wrap(threading.Thread, "start", self._start_thread)

    def watch_stashed(self, node: Any) -> None:
        """A custom Function may keep tensors on `ctx`, where no hook sees them."""
        stashed = {name: value for name, value in vars(node).items() if isinstance(value, torch.Tensor)}
        if not stashed:
            return
        saves = {name: self._saves.pack(tensor) for name, tensor in stashed.items()}
        node.register_prehook(lambda _: self._restore_stashed(saves))

    def _restore_stashed(self, saves: dict[str, Saved]) -> None:
        node = internals.running_node()
        for name, saved in saves.items():
            copy = saved.copy
            # Without a write in the user's code, a change is the Function's own use of its work space.
            if copy is None or copy.write is None or copy.write.by_backward:
                continue
            if copy.has_new_bytes():
                change = Change(saved, node, silent=True, unchecked=saved.has_new_version())
                setattr(node, name, self._saves.bridge(change, saved.as_saved(), getattr(node, name, None)))

    def _enter(self) -> None:
        self._push(self._saves.pack, self._saves.unpack)
        self._thread.active = True

    def _push_foreign(self, push: Function, pack: Function, unpack: Function) -> None:
        """Only the innermost hooks run, so ours go around those of `checkpoint` and `save_on_cpu`."""
        self.foreign += 1
        push(*self._theirs.around(pack, unpack))

    def _disable(self, disable: Function, *args: Any, **kwargs: Any) -> None:
        """`torch.func` refuses to run under hooks."""
        if getattr(self._thread, "active", False):
            self._pop()
            self._thread.active, self._thread.lifted = False, True
        disable(*args, **kwargs)

    def _enable(self, enable: Function) -> None:
        enable()
        if getattr(self._thread, "lifted", False):
            self._thread.lifted = False
            self._enter()

    def _start_thread(self, start: Function, thread: Any) -> None:
        """Threads begin without hooks, and DataParallel runs forwards in them."""
        run = thread.run

        def run_with_hooks() -> None:
            self._enter()
            try:
                run()
            finally:
                del thread.run
                if self._thread.active:
                    self._pop()

        thread.run = run_with_hooks
        start(thread)
