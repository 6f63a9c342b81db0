"""The gradients of the loss with an old value as a constant, as PPO means its old log-probabilities."""

from collections.abc import Iterator
from dataclasses import replace

from gradrepair.diagnose.case import Case, Faults, Opinion, Possible, RuledOut
from gradrepair.diagnose.meanings import recomputed, truncated
from gradrepair.model import FaultKind, Meaning, Reading
from gradrepair.probe.records import Setup

READING = Reading.HELD_CONSTANT

_CANCELLED = 1e-3


def consider(case: Case) -> Iterator[Opinion]:
    use = case.facts.old_graph
    if use is None or not use.outdated or not recomputed.is_open(case):
        return
    left = case.trials.uncancelled_fraction()
    cancels = left is not None and left < _CANCELLED
    if not cancels and not recomputed.may_be_target(use):
        return
    if not all(use.affects_fresh_gradient or ()):
        yield RuledOut(
            READING,
            "some old values here are meant as constants, but another is a term of the loss by itself, and detached it "
            "would train nothing. Detach the first kind where they are made, and compute the second anew after each "
            "update",
        )
    elif starved := case.trials.starved_parameter(READING):
        yield RuledOut(READING, truncated.starvation(starved))
    else:
        yield Possible(
            Meaning(READING, "yes: keep it as first computed, detached"),
            question="Is the old value a target, which should stay as it was?",
            evidence="recomputed, it would cancel against its fresh twin" if cancels else "",
            kind=FaultKind.CARRIED_GRAPH,
        )


def reference(setup: Setup, faults: Faults) -> Setup:
    pairs = {pair for case in faults.meant() if (use := case.facts.old_graph) for pair in use.statement_keys}
    return replace(setup, hold=tuple(sorted(pairs)))
