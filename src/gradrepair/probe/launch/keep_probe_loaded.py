"""Keeps the probe loading after a script has overwritten PYTHONPATH, as in `PYTHONPATH=src python train.py`."""

from __future__ import annotations

import glob
import os
import shlex
import shutil
import site

from ..run import SITE, Run

_STARTERS = ("python", "python3", "torchrun", "accelerate")
_SHIM = """\
#!/bin/sh
probe={probe} shims={shims}
case ":$PYTHONPATH:" in *":$probe:"*) ;; *) export PYTHONPATH="$probe${{PYTHONPATH:+:$PYTHONPATH}}" ;; esac
PATH=${{PATH%%"$shims":*}}${{PATH#*"$shims":}}
exec "${{0##*/}}" "$@"
"""


def files(run: Run) -> dict[str, bytes]:
    """For an overlay: a .pth file for this environment, and for those that lie in the project."""
    folders = [*site.getsitepackages()[:1]]
    if run.program is None:
        for name in (".venv", "*env"):
            folders += glob.glob(os.path.join(glob.escape(run.root), name, "lib", "python3*", "site-packages"))
    line = f"import sys; sys.path[0] == {SITE!a} or sys.path.insert(0, {SITE!a})\n".encode()
    return {os.path.join(os.path.realpath(each), "~gradrepair.pth"): line for each in folders if os.path.isdir(each)}


def add_shims(run: Run) -> None:
    """Without an overlay nothing can be put into an environment, so stand in front of it on PATH."""
    if run.sandbox == "overlay" or run.program is not None:
        return
    shims = os.path.join(run.private, "bin")
    os.mkdir(shims)
    for name in filter(shutil.which, _STARTERS):
        with open(os.path.join(shims, name), "w") as file:
            file.write(_SHIM.format(probe=shlex.quote(SITE), shims=shlex.quote(shims)))
        os.chmod(file.name, 0o700)
    os.environ["PATH"] = shims + os.pathsep + os.environ.get("PATH", os.defpath)
