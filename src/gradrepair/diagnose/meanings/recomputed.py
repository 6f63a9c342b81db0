"""The gradients of a fresh forward pass on the updated weights.

With the weights frozen, reusing a forward pass and recomputing it are the same thing, so the two programs must agree.
"""

from collections.abc import Iterator
from dataclasses import replace

from gradrepair.diagnose.case import Case, Faults, Opinion, Possible, RuledOut
from gradrepair.diagnose.classifier import is_reused
from gradrepair.diagnose.meanings import truncated
from gradrepair.model import Meaning, Reading
from gradrepair.model.facts import OldGraphUse
from gradrepair.probe.records import Setup

READING = Reading.RECOMPUTED

_RELATED = 0.5


def consider(case: Case) -> Iterator[Opinion]:
    use = case.facts.old_graph
    if use is None or not use.outdated:
        return
    meaning = Meaning(READING, "no: compute it anew after each update")
    if case.is_possible(Reading.AS_WRITTEN):
        # A frozen run is dear, so for a variant the proof asks `cancellation` when it comes to it.
        yield from () if may_be_target(use) else [Possible(meaning, is_variant=True)]
    elif is_open(case):
        advice = cancellation(case.trials.uncancelled_fraction())
        yield RuledOut(READING, advice) if advice else Possible(meaning)


def is_open(case: Case) -> bool:
    """Whether the old value is neither state nor what a step between two backwards left behind."""
    is_state = case.facts.remade and not truncated.may_be_stale_forward(case)
    return not is_state and not case.is_possible(Reading.AS_WRITTEN)


def reference(setup: Setup, faults: Faults) -> Setup:
    return replace(setup, frozen=True)


def may_be_target(use: OldGraphUse) -> bool:
    """Whether the old value is used as TD targets, advantages and class centres are, which are meant as constants."""
    return bool(use.weighs_fresh_value or (is_reused(use) and use.weighs_value_trained_elsewhere))


def cancellation(uncancelled_fraction: float | None) -> str | None:
    """Why the old value must not be recomputed, if it is set against a fresh twin."""
    if uncancelled_fraction is None or uncancelled_fraction >= _RELATED:
        return None
    return (
        "the old value is set against a fresh one of the same kind, so recomputing it would cancel the loss. "
        "If it is meant as a constant, detach it where it is made"
    )
