"""The gradients of this iteration alone: state from earlier iterations counts as a constant."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

from gradrepair.analysis.alias_writes import written_through_alias
from gradrepair.analysis.blocks import place_of
from gradrepair.diagnose.case import Case, Faults, Opinion, Possible, RuledOut
from gradrepair.diagnose.meanings._resets import lost_reset
from gradrepair.model import FaultKind, Meaning, Reading
from gradrepair.model.facts import Facts, OldGraphUse
from gradrepair.probe.records import Setup

READING = Reading.TRUNCATED

_MADE_AHEAD = (
    "the value is computed before an update, for the iteration after it. Compute it after the update. "
    "If the loss is not meant to train what made it, `--reading truncated` detaches it"
)
_START_AFRESH = "If the value is state, reset it in each iteration; if not, compute it anew after each update"


def consider(case: Case) -> Iterator[Opinion]:
    use = case.facts.old_graph
    if use is None or not use.remade:
        return
    if _is_made_ahead(case.facts, use):
        yield RuledOut(READING, "only the next iteration uses the value", _MADE_AHEAD, FaultKind.STALE_FORWARD)
    elif advice := _objection(case.facts, use) or _doubt(case, use):
        yield RuledOut(READING, advice)
    elif use.leaves_only_penalised:
        yield RuledOut(READING, "detached, it would leave a parameter only its penalty", kind=FaultKind.STALE_FORWARD)
    elif starved := case.trials.starved_parameter(READING):
        evidence = starvation(starved)
        yield RuledOut(READING, evidence, f"{evidence}. {_START_AFRESH}", FaultKind.STALE_FORWARD)
    else:
        yield Possible(Meaning(READING, "carry its value into the next iteration, detached"))


def reference(setup: Setup, faults: Faults) -> Setup:
    return replace(setup, truncate=any(facts.remade for facts in faults.every))


def starvation(parameter: str) -> str:
    return f"cutting the old graph would leave {parameter} without a gradient for good"


def _is_made_ahead(facts: Facts, use: OldGraphUse) -> bool:
    """Whether it is a forward pass for the next iteration, and no state: only there does a backward go through it."""
    only_use = use.never_crossed_before and facts.count > 1 and use.trains_its_leaves
    return bool(only_use and not use.weighs_fresh_value and not facts.pools)


def _objection(facts: Facts, use: OldGraphUse) -> str | None:
    """Why the old values are no state: detached, they would sit in the loss and train nothing."""
    lists = sorted((holder.expression for holder in facts.evidence.holders if holder.containers), key=len)
    inert = use.affects_fresh_gradient is not None and not any(use.affects_fresh_gradient)
    holder = f"`{lists[0]}`" if lists else "a container"
    emptied = "Empty it after each update, with any list that is filled beside it"
    if _grows(facts, use):
        return f"{holder} hands the loss more old entries each time. {emptied}"
    if facts.pools and len(use.ages) > 2 and len(set(use.ages)) == 1:
        return f"{holder} hands the loss the same old entry each time. {emptied}"
    if facts.pools and inert:
        return f"{holder} hands old predictions straight to the loss. Store their inputs, and compute them again"
    if inert and not use.is_running_sum:
        return (
            "a term of the loss is an old prediction by itself, and detached it would train nothing. "
            "Store its inputs, and compute it again"
        )
    return None


def _doubt(case: Case, use: OldGraphUse) -> str | None:
    """Why this reading needs the user's word: the value may be carried by mistake."""
    insist = "If it is meant to last from one iteration to the next, `--reading truncated` detaches it"
    if use.is_nonlinear_running_sum:
        return f"this sum is never reset, so the gradient changes as it grows. Set it to 0 after each update. {insist}"
    for crossing in case.fault.evidence.crossings:
        place = place_of(case.workspace, crossing.made[-1]) if crossing.made else None
        if names := place and written_through_alias(place.flow, place.statement):
            alias, owner = names
            return f"the write to `{alias}` changes `{owner}` for good. Make `{alias}` a `.clone()`. {insist}"
    reset = lost_reset(case.fault, case.workspace)
    return reset and f"{reset}. {insist}"


def _grows(facts: Facts, use: OldGraphUse) -> bool:
    """Whether the backward meets more old values each time."""
    if len(use.sizes) < 2:
        return use.most_values > len(facts.evidence.crossings)
    return all(earlier < later for earlier, later in pairwise(use.sizes))
