"""Serves edited sources in place of the files on disk, under their real paths."""

from __future__ import annotations

import io
import os
from importlib.machinery import SourceFileLoader
from types import CodeType
from typing import Any

from ..run import Run

_runs: list[Run] = []  # this process's, if it has edited sources


def edited(path: str) -> bytes | None:
    """What stands in for the file. An edit does not outlast the program's own write, as it would not on the disk."""
    real = os.path.realpath(path) if _runs else ""
    if not _runs or real not in _runs[0].sources:
        return None
    run = _runs[0]
    try:
        with io.FileIO(real if run.sandbox == "overlay" else f"{run.written}{real}") as file:
            content = file.readall()
    except OSError:
        return run.sources[real]
    if content != run.sources[real]:
        run.report("note", f"the program overwrites {os.path.relpath(real, run.root)}, so an edit there does not last")
    return content


def read(path: str) -> bytes:
    content = edited(path)
    if content is not None:
        return content
    with open(path, "rb") as file:
        return file.read()


def serve(run: Run) -> None:
    if not run.sources:
        return
    _runs.append(run)
    get_code, open_code = SourceFileLoader.get_code, io.open_code

    # Bytecode is passed over: it may have the edited file's size and second, or be of the unchecked kind.
    def get_edited_code(loader: Any, name: str) -> CodeType | None:
        path = loader.get_filename(name)
        content = edited(path)
        return get_code(loader, name) if content is None else compile(content, path, "exec", dont_inherit=True)

    def open_edited_code(path: str) -> Any:
        content = edited(path)
        return open_code(path) if content is None else io.BytesIO(content)

    SourceFileLoader.get_code = get_edited_code  # type: ignore[method-assign,assignment]
    io.open_code = open_edited_code  # for `runpy.run_path`, by which `spawn` loads the main script again
