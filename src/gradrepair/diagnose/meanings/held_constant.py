"""The gradients of the loss with an old value as a constant, as PPO means its old log-probabilities."""

from collections.abc import Sequence
from dataclasses import replace

from gradrepair.diagnose.case import Answer, Case, refused
from gradrepair.diagnose.meanings import recomputed, truncated
from gradrepair.model import FaultKind, Reading
from gradrepair.model.facts import Facts
from gradrepair.probe.records import Setup

READING = Reading.HELD_CONSTANT

_CANCELLED = 1e-3


def answer(case: Case) -> Answer:
    """Fits where the gradients through the old value and its fresh twin cancel, or on the user's word for a target."""
    use = case.facts.old_graph
    if use is None or not use.outdated or case.fitting:
        return Answer()
    left = case.trials.uncancelled_fraction()
    cancels = left is not None and left < _CANCELLED
    if not cancels and not (case.chosen == READING and recomputed.may_be_target(use)):
        return Answer()
    if not all(use.affects_fresh_gradient or ()):
        return refused(
            "some old values here are meant as constants, but another is a term of the loss by itself, and detached it "
            "would train nothing. Detach the first kind where they are made, and compute the second anew after each "
            "update"
        )
    if starved := case.trials.starved_parameter(READING):
        return refused(truncated.starvation(starved))
    return Answer(fits=True, final=True, kind=FaultKind.CARRIED_GRAPH)


def reference(setup: Setup, faults: Sequence[Facts]) -> Setup:
    pairs = {pair for facts in faults if facts.old_graph for pair in facts.old_graph.statement_keys}
    return replace(setup, hold=tuple(sorted(pairs)))
