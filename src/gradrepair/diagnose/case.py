"""What a meaning is asked about, and what it answers."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from gradrepair.model import Fault, FaultKind, Meaning, Reading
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

    def trains_as_written(self, meaning: Meaning) -> bool | None:
        """Whether the meaning's reference has the gradients of the program as it is written."""
        return None

    def term_needs_created_graph(self, meaning: Meaning) -> bool | None:
        """Whether a term of the loss trains something only through the gradients that the meaning gives a graph."""
        return None


@dataclass(frozen=True)
class Possible:
    """The fault may have this meaning, whether or not any transform has an edit for it."""

    meaning: Meaning
    question: str = ""  # to which it is an answer, in the program's own words
    evidence: str = ""  # one line that shows that it is the meaning; this settles the question
    as_written: str = ""  # the answer to the same question that keeps the program as it is written
    is_variant: bool = False  # as standard as the first meaning: shown beside that one, and never asked about
    needs_word: bool = False  # a variant that is taken only if the user chooses it
    kind: FaultKind | None = None  # if the fault is better named so under this meaning


@dataclass(frozen=True)
class RuledOut:
    """The fault looks as if it could have a meaning, and there is evidence that it does not."""

    reading: Reading
    evidence: str  # one line: "keeping it would leave encoder.weight without a gradient for good"
    advice: str = ""  # what a person could do, if no meaning is left
    kind: FaultKind | None = None  # if that evidence renames the fault


Opinion = Possible | RuledOut


@dataclass(frozen=True)
class Case:
    """One fault, with all that can show what its author meant."""

    facts: Facts
    fault: Fault
    workspace: Workspace
    trials: Trials = field(default_factory=Trials)
    earlier: tuple[Opinion, ...] = ()  # of the meanings that were asked before this one

    def is_possible(self, reading: Reading) -> bool:
        """Whether a meaning that was asked earlier found this reading possible."""
        return any(isinstance(opinion, Possible) and opinion.meaning.reading == reading for opinion in self.earlier)


@dataclass(frozen=True)
class Faults:
    """The faults of one version of a program, for which a reference is to be run under one reading."""

    every: Sequence[Facts]
    meant: Callable[[], Iterable[Case]]  # those that have the reading, as `fault.meaning`; finding out may take runs
