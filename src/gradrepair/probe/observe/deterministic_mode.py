"""Turns PyTorch's deterministic algorithms on beneath autograd, where they cannot change what is saved.

Python code that finds the setting on takes other ways, such as a decomposition of `F.pad` that does not save its input.
That would hide the program's fault, so Python code is told only what the program itself has set.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from .. import internals


class _Mode:
    def __init__(self) -> None:
        self._asked = (False, False)  # by the program: on, and only warning
        self._strict = False

    def install(self) -> None:
        self._set_for_kernels = internals.take_over_deterministic_setting(self._ask, self._answer)
        self._apply()

    def set_strict(self, strict: bool) -> None:
        """While strict, attention is deterministic too, and a kernel that cannot be raises an error."""
        if strict != self._strict:
            self._strict = strict
            self._apply()

    @contextmanager
    def as_in_forward(self) -> Iterator[None]:
        """For the program's code that runs within a strict node, as a checkpointed block does."""
        strict = self._strict
        self.set_strict(False)
        try:
            yield
        finally:
            self.set_strict(strict)

    def _ask(self, mode: bool, *, warn_only: bool = False) -> None:
        self._set_for_kernels(mode, warn_only=warn_only)  # which refuses bad arguments
        self._asked = (mode, warn_only)
        self._apply()

    def _answer(self) -> tuple[bool, bool]:
        return (True, False) if self._strict else self._asked

    def _apply(self) -> None:
        self._set_for_kernels(True, warn_only=self._answer() != (True, False))


mode = _Mode()
