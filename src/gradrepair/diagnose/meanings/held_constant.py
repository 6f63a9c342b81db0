"""The gradients of the loss with an old value as a constant, as PPO means its old log-probabilities.

Where other old values of the same fault cannot be constants, those are recomputed.
"""

from collections.abc import Iterator
from dataclasses import replace

from gradrepair.diagnose.case import Case, Faults, Opinion, Possible, RuledOut
from gradrepair.diagnose.meanings._reused import Reused
from gradrepair.model import FaultKind, Meaning, Reading
from gradrepair.probe.records import Setup

READING = Reading.HELD_CONSTANT


def consider(case: Case) -> Iterator[Opinion]:
    reused = Reused.of(case)
    if reused is None or not reused.use.outdated or reused.use.remade or case.is_possible(Reading.AS_WRITTEN):
        return
    if not reused.holdable:
        starved = next((effect.starved for effect in reused.use.if_constant if effect.starved), "")
        harm = f"{starved} without a gradient for good" if starved else "a term of the loss that trains nothing"
        yield RuledOut(READING, f"keeping {reused.name()} as first computed would leave {harm}")
        return
    rest = f", and compute {reused.name(reused.others)} anew" if reused.others else ""
    meaning = Meaning(
        READING,
        f"yes: keep {reused.name()} as a constant, detached{rest}",
        sign="the loss sets it against a fresh value, as a target" if reused.looks_like_a_target else "",
        only_at=reused.holdable if reused.others else (),
    )
    yield Possible(meaning, reused.question, kind=FaultKind.CARRIED_GRAPH)


def reference(setup: Setup, faults: Faults) -> Setup:
    every = (reused for case in faults.meant() if (reused := Reused.of(case)) and reused.use.outdated)
    held = sorted(
        {
            keys
            for reused in every
            for keys, crossing in zip(reused.use.statement_keys, reused.case.fault.evidence.crossings, strict=True)
            if crossing in reused.holdable
        }
    )
    return replace(setup, hold=(*setup.hold, *held))
