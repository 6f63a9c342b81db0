import functools
import json
import os
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

import pytest

from gradrepair.model import Options, Target


class Programs:
    """Starts programs in one folder, on the shared warm server. `files` is the text of train.py, or a dict."""

    def __init__(self, root, server):
        self.root, self._server, self.launchers = root, server, []

    def write(self, files):
        for name, content in (files if isinstance(files, dict) else {"train.py": files}).items():
            path = self.root / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(self.notebook(content) if isinstance(content, list) else textwrap.dedent(content))

    def notebook(self, cells):
        cells = [{"cell_type": "code", "source": textwrap.dedent(c)} if isinstance(c, str) else c for c in cells]
        return json.dumps({"cells": cells, "nbformat": 4})

    def launcher(self, files, command=("train.py",), python=sys.executable, **options):
        self.write(files)
        self.launchers.append(self._server.launcher(Target(command, self.root, self.root, python), Options(**options)))
        return self.launchers[-1]

    def run(self, files, command=("train.py",), sources=None, **options):
        edited = {str(self.root / name): textwrap.dedent(text).encode() for name, text in (sources or {}).items()}
        return self.launcher(files, command, **options).run(edited, {})

    def output(self, *args, **kwargs):
        """What a program printed, which must have ended well."""
        outcome = self.run(*args, **kwargs)
        assert (outcome.status, outcome.failure) == (0, ""), outcome.output
        return outcome.output

    def snapshot(self):
        """Everything in the project and beside it."""
        paths = [self.root.parent, *self.root.parent.rglob("*")]
        return {p: (p.lstat().st_mode, p.lstat().st_mtime_ns, p.is_file() and p.read_bytes()) for p in paths}


@pytest.fixture
def programs(tmp_path, warm_server, monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    programs = Programs(tmp_path.resolve() / "project", warm_server)
    programs.root.mkdir(exist_ok=True)
    yield programs
    for launcher in programs.launchers:
        launcher.close()


@functools.cache
def _allowed(kind):
    """Asks the system, not gradrepair, so that a sandbox that broke is not mistaken for one that is forbidden."""
    if kind == "python" or sys.platform != "linux":
        return kind == "python"
    if kind == "landlock":
        check = [sys.executable, "-c", "import ctypes, sys; sys.exit(ctypes.CDLL(None).syscall(444, None, 0, 1) < 1)"]
    else:
        mount = (
            "mount -t tmpfs t $PWD && cd $PWD && mkdir l u w && mount -t overlay o -o lowerdir=l,upperdir=u,workdir=w l"
        )
        check = ["sh", "-c", f"unshare --user --map-root-user --mount sh -c '{mount}'"]
    with tempfile.TemporaryDirectory() as folder:
        return subprocess.run(check, cwd=folder, capture_output=True).returncode == 0


@pytest.fixture(params=["overlay", "landlock", "python"])
def sandbox(request, programs, monkeypatch):
    """The kind of sandbox that runs get. "landlock 1" is Landlock as Linux 5.13 to 5.18 have it."""
    kind, _, version = request.param.partition(" ")
    if not _allowed(kind):
        pytest.skip(f"this system does not allow {kind}")
    if kind == "overlay":  # which must be chosen unasked
        monkeypatch.delenv("GRADREPAIR_SANDBOX", raising=False)
    else:
        monkeypatch.setenv("GRADREPAIR_SANDBOX", kind)
    if version:
        monkeypatch.setenv("GRADREPAIR_LANDLOCK_VERSION", version)
    return kind


@pytest.fixture(params=["warm", "cold"])
def start(request, programs, monkeypatch):
    if request.param == "cold":
        monkeypatch.setenv("GRADREPAIR_COLD", "1")
    return request.param
