"""Sends what Python code writes to a `Layer`, where no overlay can be mounted."""

from __future__ import annotations

import builtins
import errno
import functools
import io
import os
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from typing import Any

from ..imports import when_imported
from ..launch import edited_sources
from ..run import Run
from ._layer import Layer
from ._os import NAMES, WRITING, Functions
from ._rebind import holders, rebind

# Where no warden redirects C code, the commonest functions that open a path in C: module, attribute, the path's place
# and keyword, and what is done to the file.
_NATIVE = (
    ("torch", "save", 1, "f", "replace"),
    ("torch", "serialization.save", 1, "f", "replace"),
    ("torch", "load", 0, "f", "read"),
    ("torch", "jit.save", 1, "f", "replace"),
    ("torch", "jit.load", 0, "f", "read"),
    ("torch", "jit.RecursiveScriptModule.save", 1, "f", "replace"),
    ("sqlite3", "connect", 0, "database", "change"),
    ("sqlite3.dbapi2", "connect", 0, "database", "change"),
    ("safetensors", "serialize_file", 1, "filename", "replace"),
    ("safetensors", "safe_open", 0, "filename", "read"),
    ("tokenizers", "Tokenizer.save", 1, "path", "replace"),
    ("tokenizers", "Tokenizer.from_file", 0, "path", "read"),
    ("tokenizers", "models.Model.save", 1, "folder", "change"),
    ("cv2", "imwrite", 0, "filename", "replace"),
    ("cv2", "imread", 0, "filename", "read"),
)
# Audit events, and which of their arguments are paths that get changed.
_CHANGES = {
    **dict.fromkeys(("os.remove", "os.rmdir", "os.mkdir", "os.truncate", "os.chmod", "os.chown", "os.utime"), (0,)),
    "os.rename": (0, 1),
    "os.link": (1,),
    "os.symlink": (1,),
}


class _Builtin:
    """Like a built-in function, and unlike one written in Python, it does not become a method inside a class."""

    def __init__(self, function: Callable[..., Any], original: Callable[..., Any]) -> None:
        self._function = function
        functools.update_wrapper(self, original)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        try:
            return self._function(*args, **kwargs)
        except OSError as error:
            error.__traceback__ = None  # nor has it frames to show
            raise


def install(run: Run, *, native_is_covered: bool) -> None:
    layer = Layer(run)
    functions = Functions(layer)
    # Found before we keep any ourselves. To a warden, an original that was kept somewhere is C code like any other.
    early = [] if native_is_covered else holders((builtins.open, *(getattr(os, name) for name in NAMES)))
    replacements: dict[int, _Builtin] = {}
    for name, function in functions.by_name().items():
        original = getattr(os, name)
        replacement = replacements[id(original)] = _Builtin(function, original)
        setattr(os, name, replacement)
        for support in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks, os.supports_effective_ids):
            if original in support:
                support.add(replacement)
    original = builtins.open
    builtins.open = io.open = replacements[id(original)] = _Builtin(_opening_with(functions), original)
    rebind(early, replacements)
    for module, attribute, position, keyword, use in () if native_is_covered else _NATIVE:
        when_imported(module, functools.partial(_redirect_native, layer, attribute, position, keyword, use))
    _import_written_modules(layer)
    if run.sandbox == "python":
        sys.addaudithook(functools.partial(_refuse_real_writes, layer))


def _opening_with(functions: Functions) -> Callable[..., Any]:
    real_open = builtins.open

    def opener(path: Any, flags: int) -> int:
        return functions.open(path, flags, 0o666)

    def open_redirected(file: Any, *args: Any, **kwargs: Any) -> Any:
        if len(args) < 7 and kwargs.get("opener") is None:
            kwargs["opener"] = opener
        return real_open(file, *args, **kwargs)

    return open_redirected


def _redirect_native(layer: Layer, attribute: str, position: int, keyword: str, use: str, module: Any) -> None:
    *owners, name = attribute.split(".")
    owner = functools.reduce(getattr, owners, module)
    function = getattr(owner, name, None)
    if function is None:
        return

    def actual(path: Any) -> Any:
        if not isinstance(path, (str, os.PathLike)) or path in ("", ":memory:"):
            return path
        path = os.fsdecode(path)
        if use == "read":
            return layer.find(path).current or layer.written + layer.find(path).path
        if use == "change" and path.startswith("file:"):  # SQLite's URI
            file, mark, query = path[5:].partition("?")
            if "mode=ro" in query:
                return f"file:{layer.find(file).current or file}?{query}"
            return path if "mode=memory" in query else f"file:{actual(file)}{mark}{query}"
        return layer.writable(path, keep=use == "change")

    @functools.wraps(function)
    def redirected(*args: Any, **kwargs: Any) -> Any:
        if keyword in kwargs:
            kwargs[keyword] = actual(kwargs[keyword])
        return function(*(actual(arg) if index == position else arg for index, arg in enumerate(args)), **kwargs)

    setattr(owner, name, redirected)


def _import_written_modules(layer: Layer) -> None:
    """The import system does not go through `os`. Notebooks write a module with `%%writefile` and then import it."""
    get_code, open_code = SourceFileLoader.get_code, io.open_code

    def get_written_code(loader: Any, name: str) -> Any:
        path = loader.get_filename(name)
        if edited_sources.edited(path) is None and os.path.exists(layer.written + path):
            return compile(edited_sources.read(path), path, "exec", dont_inherit=True)
        return get_code(loader, name)

    class Finder:
        @staticmethod
        def find_spec(name: str, path: Sequence[str] | None = None, target: object = None) -> ModuleSpec | None:
            mirrors = [layer.written + os.path.abspath(entry) for entry in path or sys.path]
            for mirror in mirrors:
                sys.path_importer_cache.pop(mirror, None)
            return PathFinder.find_spec(name, mirrors)

    def open_written_code(path: str) -> Any:
        return open_code(path) if edited_sources.edited(path) is not None else open(path, "rb")

    io.open_code = open_written_code
    SourceFileLoader.get_code = get_written_code  # type: ignore[method-assign,assignment]
    sys.meta_path.append(Finder)


def _refuse_real_writes(layer: Layer, event: str, arguments: tuple[Any, ...]) -> None:
    """The last line of defence where the kernel offers none: Python code that got round the redirection."""
    if event == "open":
        # With an opener, the event names the path before it is redirected; `os.open` then raises one of its own.
        if not arguments[2] & WRITING or sys._getframe(1).f_code.co_name == "open_redirected":
            return
        places: tuple[int, ...] = (0,)
    else:
        places = _CHANGES.get(event, ())
    for path in (arguments[place] for place in places):
        if isinstance(path, int) or layer.is_exempt(os.path.abspath(os.fsdecode(path))):
            continue
        if os.path.isfile(path) or os.path.isdir(path) or not os.path.exists(path):  # pipes are not kept
            raise PermissionError(errno.EACCES, "gradrepair's sandbox cannot redirect this write", path)
