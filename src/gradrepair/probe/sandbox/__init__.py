"""Keeps what a run writes away from the user's files, by the strongest means that the system allows."""

from __future__ import annotations

import contextlib
import os
import sys

from ..run import Run


def choose(private: str, directory: str) -> str:
    """Try each kind in a child process, since entering one cannot be undone."""
    if sys.platform != "linux":
        return "python"
    from . import _landlock, _overlay

    child = os.fork()
    if child == 0:
        try:
            _overlay.rehearse(private, directory)
            os._exit(0)
        finally:
            os._exit(1)
    works = os.waitpid(child, 0)[1] == 0
    remove(private)
    if works:
        return "overlay"
    return "landlock" if _landlock.version() > 0 else "python"


def enter(run: Run, extra_files: dict[str, bytes]) -> None:
    """Confine this process and all that it starts. Python-level redirection is set up by each process for itself."""
    from . import _landlock, _overlay

    if run.sandbox == "overlay":
        homes = [run.directory, run.root]
        _overlay.enter(run.private, shared=run.folder, homes=homes, files=run.sources, optional_files=extra_files)
    else:
        temporary = os.path.join(run.private, "tmp")
        os.makedirs(temporary)
        os.environ["TMPDIR"] = temporary
        if run.sandbox == "landlock":
            _landlock.restrict([run.folder, run.private])
    os.chdir(run.directory)
    os.environ["PWD"] = run.directory


def remove(folder: str) -> None:
    """Delete a tree whatever its permissions, never following a link out of it."""
    with contextlib.suppress(OSError):
        os.chmod(folder, 0o700)
        for entry in list(os.scandir(folder)):
            if entry.is_dir(follow_symlinks=False):
                remove(entry.path)
            else:
                with contextlib.suppress(OSError):
                    os.unlink(entry.path)
        os.rmdir(folder)
