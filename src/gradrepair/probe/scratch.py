"""Clears scratch space away, for the launcher and for the probe."""

from __future__ import annotations

import contextlib
import os


def remove(folder: str | os.PathLike[str]) -> None:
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
