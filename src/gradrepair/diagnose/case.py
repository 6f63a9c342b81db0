"""What a meaning is asked about, and what it answers."""

from dataclasses import dataclass, field

from gradrepair.model import Fault, FaultKind, Reading
from gradrepair.model.facts import Facts
from gradrepair.source import Workspace


class Trials:
    """Evidence that takes another run, so it is asked for only when needed. Without runs, there is none."""

    def uncancelled_fraction(self) -> float | None:
        """What is left of the old value's gradient once that of a fresh twin is added: 0 if they cancel."""
        return None

    def starved_parameter(self, reading: Reading) -> str | None:
        """The name of a parameter that would get no more gradient under this reading."""
        return None


@dataclass(frozen=True)
class Case:
    """One fault, with all that can show what its author meant."""

    facts: Facts
    fault: Fault
    workspace: Workspace
    trials: Trials = field(default_factory=Trials)
    chosen: Reading | None = None  # the user's word, which overrides a doubt and nothing stronger
    fitting: tuple[Reading, ...] = ()  # the meanings that were asked earlier, and fit


@dataclass(frozen=True)
class Answer:
    """What one meaning says of a case. The default is "not mine"."""

    fits: bool = False
    final: bool = False  # no later meaning is asked
    advice: str = ""  # what a person could do
    kind: FaultKind | None = None  # if what the meaning found out renames the fault


def refused(advice: str) -> Answer:
    """The fault is this meaning's to settle, and it does not fit."""
    return Answer(final=True, advice=advice)
