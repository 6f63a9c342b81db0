"""Calls back right after a module is imported, without importing it."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_waiting: dict[str, list[Callable[[Any], None]]] = {}
_executing: dict[str, ModuleType] = {}
on_failure: Callable[[], None] | None = None  # while a callback's exception is handled; the import would show it


def when_imported(name: str, callback: Callable[[Any], None]) -> None:
    if name in sys.modules:
        callback(sys.modules[name])
        return
    sys.meta_path[:] = [_Finder, *(finder for finder in sys.meta_path if finder is not _Finder)]
    _waiting.setdefault(name, []).append(callback)


def announce() -> None:
    """Run the callbacks of modules that entered `sys.modules` without being executed."""
    for name in [name for name in _waiting if name in sys.modules]:
        if sys.modules[name] is not _executing.get(name):  # half made, and called back when it is whole
            _call_back(name)


def _call_back(name: str) -> None:
    for callback in _waiting.pop(name, ()):
        try:
            callback(sys.modules[name])
        except Exception:
            if on_failure is not None:
                on_failure()
            raise


def find_elsewhere(name: str, path: Sequence[str] | None, *skipped: object) -> ModuleSpec | None:
    for finder in sys.meta_path:
        if finder is not _Finder and finder not in skipped and hasattr(finder, "find_spec"):
            spec = finder.find_spec(name, path)
            if spec is not None:
                return spec
    return None


class _Finder:
    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None = None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name not in _waiting:
            return None
        spec = find_elsewhere(name, path)
        if spec is not None and spec.loader is not None:
            spec.loader = _Loader(spec)  # type: ignore[assignment]
        return spec


class _Loader:
    """Stands in for the real loader until the module is executed."""

    def __init__(self, spec: ModuleSpec) -> None:
        self._spec = spec
        self._loader: Any = spec.loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        self._spec.loader = module.__loader__ = self._loader
        _executing[self._spec.name] = module
        try:
            self._loader.exec_module(module)
        finally:
            _executing.pop(self._spec.name, None)
        _call_back(self._spec.name)
