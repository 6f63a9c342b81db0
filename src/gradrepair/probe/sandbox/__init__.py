"""Keeps what a run writes away from the user's files, by the strongest means that the system allows."""

from __future__ import annotations

import os
import sys

from .. import sending
from ..run import Run
from ..scratch import remove

_HAS_WARDEN = "has-warden"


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


class Unprotected(Exception):
    """The kernel cannot watch what the run sends, and the user has not accepted that."""


def enter(run: Run, extra_files: dict[str, bytes]) -> None:
    """Confine this process and all that it starts. It may return in a fork, while its parent stays as the warden."""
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
    if not _start_warden(run) and not run.allow_sending:
        if not run.allow_weak_sandbox:
            raise Unprotected
        run.report("unwatched")
    sending.begin_run(run)


def _start_warden(run: Run) -> bool:
    if sys.platform != "linux":
        return False
    from ..sending import native as sending_rules
    from . import _native, _warden

    for_files = _native.rules(run) if run.sandbox == "landlock" else []
    rules = [*for_files, *(() if run.allow_sending else sending_rules.rules(run))]
    started = bool(rules) and _warden.start(rules)
    if started and for_files:
        os.mkdir(os.path.join(run.private, _HAS_WARDEN))
    elif for_files:
        run.report("no-warden")
    return started


def covers_other_programs(run: Run) -> bool:
    """Whether C libraries and programs other than Python see the run's view of the files too."""
    return run.sandbox == "overlay" or os.path.exists(os.path.join(run.private, _HAS_WARDEN))


def redirect_python(run: Run) -> None:
    """Called by each Python process of a run, for the part of the sandbox that the kernel does not supply."""
    if run.sandbox == "overlay":
        from . import _moves

        _moves.install()
    else:
        from . import _redirect

        _redirect.install(run, native_is_covered=covers_other_programs(run))
