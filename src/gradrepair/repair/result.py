"""What `repair`, `explain` and `verify` return, and how they tell of their progress."""

from dataclasses import dataclass

from gradrepair.model import Alternative, Repair, Verdict
from gradrepair.source import Workspace


@dataclass(frozen=True)
class Result:
    workspace: Workspace  # the sources with the edits that were kept; nothing has been written
    repairs: tuple[Repair, ...] = ()  # one for each fault, in the order met
    verdict: Verdict | None = None  # on the whole patch; None if there is no patch
    alternatives: tuple[Alternative, ...] = ()
    device: str = ""
    iterations: int = 0  # how far the unedited program was watched
    finished: bool = False  # it ran to its own end
    notes: tuple[str, ...] = ()
    unreached: tuple[Repair, ...] = ()  # faults that only the source shows; those with no candidate are still there

    @property
    def proven(self) -> bool:
        """The patch is proven and leaves no fault that a run has met, so it may be written."""
        return self.verdict is not None and self.verdict.proven

    @property
    def leaves_a_fault(self) -> bool:
        """A fault is still there, whether a run has met it or only the source shows it."""
        return (bool(self.repairs) and not self.proven) or any(each.candidate is None for each in self.unreached)


class Listener:
    """Override what you need. The methods are called on the thread that does the work."""

    def status(self, text: str) -> None:
        """What is being done now: "trying defer-step"."""

    def progress(self, iteration: int) -> None:
        """How far the current run has come."""

    def output(self, text: str) -> None:
        """More of what the unedited program printed in its first run."""

    def cancelled(self) -> bool:
        """Polled during runs. True ends the work with a `GradrepairError`."""
        return False
