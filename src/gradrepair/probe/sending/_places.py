"""Finds the user's line behind a message, also where a child process sends it."""

from __future__ import annotations

import functools
import os
import sys
from types import FrameType
from typing import Any

from ..imports import when_imported
from ..run import PROBE, Run

VARIABLE = "GRADREPAIR_STARTED_AT"


def users_line(run: Run) -> str:
    """The innermost line of the project on this stack, as "train.py:21"; else the line that started this process."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        name = frame.f_code.co_filename
        if not name.startswith(("<", PROBE)) and "-packages" not in name:
            path = os.path.realpath(name)
            if path.startswith(run.root + os.sep):
                return f"{os.path.relpath(path, run.root).replace('#cell', ' cell ')}:{frame.f_lineno}"
        frame = frame.f_back
    return os.environ.get(VARIABLE, "")


def tell_children(run: Run) -> None:
    """Put the line that starts a program into its environment, where the warden can read it."""

    def telling(start: Any) -> Any:
        @functools.wraps(start)
        def start_and_tell(*args: Any, **kwargs: Any) -> Any:
            line = users_line(run)
            if kwargs.get("env") is not None:
                kwargs["env"] = {**kwargs["env"], VARIABLE: line}
            os.putenv(VARIABLE, line)
            try:
                return start(*args, **kwargs)
            finally:
                os.unsetenv(VARIABLE)

        return start_and_tell

    os.system = telling(os.system)
    os.system.__module__ = "os"  # where pickle looks for it, as in `pool.map(os.system, commands)`
    when_imported("subprocess", lambda module: setattr(module.Popen, "__init__", telling(module.Popen.__init__)))
