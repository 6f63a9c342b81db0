"""The folder of one run, through which the launcher and the run's processes talk."""

from __future__ import annotations

import marshal
import os
import posix

VARIABLE = "GRADREPAIR_RUN"
PROBE = os.path.dirname(os.path.abspath(__file__))
SITE = os.path.join(PROBE, "_site")  # on PYTHONPATH in a run


class Run:
    """What the launcher asked for. Stored with `marshal`, whose old formats every Python reads without an import."""

    folder: str  # writable from inside the sandbox, and read by the launcher
    private: str  # the sandbox's own storage
    root: str
    directory: str
    command: list[str]
    program: list[str] | None  # the interpreter's arguments, if a fork of the warm server can stand in for the command
    cells: list[tuple[str, str, bool]] | None  # of a notebook: name, Python text, and whether it may raise
    notebooks: dict[str, list[tuple[str, str, bool]]]  # the cells of those that it names in `%run`, by file name
    environment: dict[str, str | None]  # changes to the server's; None removes
    sources: dict[str, bytes]  # the edited files, by real path
    originals: dict[str, bytes]  # the same files as the disk has them
    plan: dict[str, object]
    seed: int
    device: str
    cuda_factories: bool  # the program names a GPU in `.to()`, `.type()` or `device=`
    cuda_indices: bool  # it calls `torch.device` with a bare number
    sandbox: str
    allow_weak_sandbox: bool
    allow_sending: bool
    may_send: dict[str, int] | None  # messages for each outside service before the gate closes; None for any number

    def __init__(self, folder: str) -> None:
        with open(os.path.join(folder, "run"), "rb") as file:
            vars(self).update(marshal.load(file))

    @property
    def written(self) -> str:
        """Without an overlay, the folder that mirrors what the run wrote."""
        return f"{self.private}/written"

    def report(self, kind: str, text: str = "") -> None:
        """Tell the launcher something. One short appending write, so that processes cannot interleave."""
        descriptor = os.open(os.path.join(self.folder, "reports"), os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
        try:
            os.write(descriptor, f"{kind} {text}\0".encode(errors="replace"))
        finally:
            os.close(descriptor)

    def fail(self) -> None:
        """End the whole run with the exception that is being handled, as the probe's and not the program's."""
        import traceback

        self.restart("probe-failed", traceback.format_exc())

    def restart(self, reason: str, text: str = "") -> None:
        """End the whole run, and have the launcher start it again in another way."""
        self.report(reason, text)
        os.close(os.open(os.path.join(self.folder, "halt"), os.O_WRONLY | os.O_CREAT, 0o600))
        posix._exit(1)  # not `os._exit`, where the observer would write a trace
