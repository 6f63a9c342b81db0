"""The gradients of a fresh forward pass on the updated weights.

With the weights frozen, reusing a forward pass and recomputing it are the same thing, so the two programs must agree.
"""

from collections.abc import Sequence
from dataclasses import replace

from gradrepair.diagnose.case import Answer, Case, refused
from gradrepair.diagnose.classifier import is_reused
from gradrepair.model import Reading
from gradrepair.model.facts import Facts, OldGraphUse
from gradrepair.probe.records import Setup

READING = Reading.RECOMPUTED

_RELATED = 0.5


def answer(case: Case) -> Answer:
    use = case.facts.old_graph
    if use is None or not use.outdated:
        return Answer()
    needs_word = case.chosen != READING and may_be_target(use)
    if case.fitting:
        # A frozen run is dear, so for a second choice the proof asks `cancellation` when it comes to it.
        return Answer(fits=not needs_word)
    if needs_word:
        return refused(
            "the old value is used like a target or a weight, and no run can tell what is meant: "
            "`--reading held-constant` detaches it, `--reading recomputed` computes it anew after each update"
        )
    advice = cancellation(case.trials.uncancelled_fraction())
    return refused(advice) if advice else Answer(fits=True)


def reference(setup: Setup, faults: Sequence[Facts]) -> Setup:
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
