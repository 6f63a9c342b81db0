"""Compares which terms of the loss reach which leaves, where their gradient is 0 and values cannot show it.

If the reference has a muted term, both programs run once more with a small weight in its place. What the term reaches
then shows in the updates, however a patch has merged, split or reordered the backwards.
"""

from dataclasses import replace

from gradrepair.model import Verdict
from gradrepair.probe.records import Setup
from gradrepair.source import Workspace
from gradrepair.verify.agreement import compare
from gradrepair.verify.runs import Runs


def trains_alike(
    runs: Runs, one: Workspace, its_setup: Setup, other: Workspace, others_setup: Setup, *, effects: bool = False
) -> Verdict:
    """Proven if two programs have the same gradients, also once the muted terms of either have a weight."""
    verdict = compare(runs, one, its_setup, runs.get(other, others_setup), effects=effects)
    if not verdict.proven:
        return verdict
    return (
        reach_difference(runs, one, its_setup, other, others_setup)
        or reach_difference(runs, other, others_setup, one, its_setup)
        or verdict
    )


def reach_difference(
    runs: Runs, before: Workspace, reference: Setup, after: Workspace, candidate: Setup
) -> Verdict | None:
    """The verdict against a patch whose muted terms reach other leaves, or reach them otherwise; else None."""
    muted = tuple(sorted({operation for trace in runs.get(before, reference).traces for operation in trace.muted}))
    if not muted:
        return None
    unmuted = runs.get(after, replace(candidate, unmute=muted))
    verdict = compare(runs, before, replace(reference, unmute=muted), unmuted, effects=False)
    if verdict.proven:
        return None
    term = "a term of the loss that has no weight yet"
    if verdict.outcome == "undecided":
        return replace(verdict, reason=f"{term} could not be compared: {verdict.reason}")
    reached = verdict.parameter or "the model"
    return replace(verdict, reason=f"{term} no longer reaches {reached} as it did. Given a weight: {verdict.reason}")
