"""The meanings that a faulty program may have, one file for each. Users know them as readings."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Protocol

from gradrepair.diagnose.case import Answer, Case
from gradrepair.diagnose.meanings import as_written, held_constant, recomputed, truncated
from gradrepair.model import Fault, Reading
from gradrepair.model.facts import Facts
from gradrepair.probe.records import Setup


class Meaning(Protocol):
    READING: Reading

    def answer(self, case: Case) -> Answer:
        """Whether the meaning fits the fault."""

    def reference(self, setup: Setup, faults: Sequence[Facts]) -> Setup:
        """How to run a program with these faults so that it has the meaning's gradients."""


_MEANINGS: tuple[Meaning, ...] = (truncated, as_written, held_constant, recomputed)  # in the order that they are asked


def settle(case: Case) -> Fault:
    """The fault with the readings that fit, or with advice if none does.

    This is decided before any edit is tried, so that a transform that fails never lets a wrong reading through.
    """
    kind, advice = case.fault.kind, ""
    for meaning in _MEANINGS:
        answer = meaning.answer(case)
        kind, advice = answer.kind or kind, advice or answer.advice
        if answer.fits:
            case = replace(case, fitting=(*case.fitting, meaning.READING))
        if answer.final:
            break
    return replace(case.fault, kind=kind, readings=case.fitting, advice=advice)


def setup_for(plain: Setup, faults: Mapping[Reading, Collection[Facts]]) -> Setup:
    """How to run a program so that it has the gradients of these readings, each for its own faults."""
    for meaning in _MEANINGS:
        if meaning.READING in faults:
            plain = meaning.reference(plain, list(faults[meaning.READING]))
    return plain
