"""The gradients of this iteration alone: state from earlier iterations counts as a constant."""

from itertools import pairwise

from gradrepair.analysis.alias_writes import written_through_alias
from gradrepair.analysis.blocks import place_of
from gradrepair.source import Workspace
from gradrepair.verify.observed import Observed
from gradrepair.verify.readings._resets import lost_reset
from gradrepair.verify.trace import Run

MADE_AHEAD = (
    "the value is computed before an update, for the iteration after it. Compute it after the update. "
    "If the loss is not meant to train what made it, `--reading truncated` detaches it"
)
START_AFRESH = "If the value is state, reset it in each iteration; if not, compute it anew after each update"


def is_made_ahead(observed: Observed) -> bool:
    """No state, but a forward pass made for the next iteration: only there does a backward ever go through it."""
    record = observed.record
    only_use = record["unvisited"] and record["count"] > 1 and record["trains_behind"]
    return bool(only_use and not record["may_be_target"] and not observed.pools)


def objection(observed: Observed) -> str | None:
    """Old values that are no state: detached, they would sit in the loss and train nothing."""
    record = observed.record
    lists = sorted((each.expression for each in observed.fault.evidence.holders if each.containers), key=len)
    holder = f"`{lists[0]}`" if lists else "a container"
    emptied = "Empty it after each update, with any list that is filled beside it"
    if _grows(observed):
        return f"{holder} hands the loss more old entries each time. {emptied}"
    if observed.pools and len(record["ages"]) > 2 and len(set(record["ages"])) == 1:
        return f"{holder} hands the loss the same old entry each time. {emptied}"
    if observed.pools and not any(record["feed"]):
        return f"{holder} hands old predictions straight to the loss. Store their inputs, and compute them again"
    if not any(record["feed"]) and not record["running_sum"]:
        return (
            "a term of the loss is an old prediction by itself, and detached it would train nothing. "
            "Store its inputs, and compute it again"
        )
    return None


def doubt(observed: Observed, workspace: Workspace) -> str | None:
    """Why this reading needs the user's word: the value may be carried by mistake."""
    insist = "If it is meant to last from one iteration to the next, `--reading truncated` detaches it"
    if observed.record["bent_sum"]:
        return f"this sum is never reset, so the gradient changes as it grows. Set it to 0 after each update. {insist}"
    for crossing in observed.fault.evidence.crossings:
        place = place_of(workspace, crossing.made[-1]) if crossing.made else None
        if names := place and written_through_alias(place.flow, place.statement):
            alias, owner = names
            return f"the write to `{alias}` changes `{owner}` for good. Make `{alias}` a `.clone()`. {insist}"
    reset = lost_reset(observed, workspace)
    return reset and f"{reset}. {insist}"


def _grows(observed: Observed) -> bool:
    sizes = observed.record["sizes"]
    if len(sizes) == 1:
        return bool(observed.record["entries"] > len(observed.fault.evidence.crossings))
    return all(earlier < later for earlier, later in pairwise(sizes))


def lost_gradient(whole: Run, cut: Run, backward: int) -> str | None:
    """A parameter that only the cut graph would have trained, from this backward on."""
    for before, after in zip(whole.traces, cut.traces, strict=False):
        for key, updates in before.leaves.items():
            trained = [
                any(any(each.gradient(step)) for step in range(len(each)) if each.clock[step] >= backward)
                for each in (updates, after.leaves.get(key))
                if each is not None
            ]
            if trained[0] and not any(trained[1:]):
                return f"cutting the old graph would leave {updates.name} without a gradient for good"
    return None
