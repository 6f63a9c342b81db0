"""The gradients when carried state starts afresh: it gets its first value back, or its lists are emptied."""

from collections.abc import Iterator
from dataclasses import replace

from gradrepair.analysis.carried_state import CarriedState, word_of
from gradrepair.analysis.fresh_starts import FreshStart, fresh_starts, start_of
from gradrepair.analysis.own_resets import OwnResets
from gradrepair.diagnose.case import Case, Faults, Opinion, Possible, RuledOut
from gradrepair.diagnose.meanings._state import Carried
from gradrepair.model import Fault, FaultKind, Meaning, Reading
from gradrepair.probe.records import Restart, Setup
from gradrepair.source import Workspace

READING = Reading.RESET


def consider(case: Case) -> Iterator[Opinion]:
    carried = Carried.of(case)
    if carried is None or carried.is_stale_forward:
        return
    if not carried.builds_up:
        if carried.is_made_ahead:
            yield RuledOut(READING, "only the next iteration uses the value", kind=FaultKind.STALE_FORWARD)
        return
    starts = fresh_starts(carried.state)
    if not starts:
        yield Possible(Meaning(READING, f"yes: reset {carried.state.name}"), carried.question)
    for start in starts:
        answer = f"yes: {start.where}" if not start.holders else f"yes: reset {carried.state.name} {start.where}"
        sign = carried.sign_for_a_reset if start is starts[0] else ""
        site = start.place.unit.site(start.place.statement)
        yield Possible(Meaning(READING, answer, sign, site, start.variety), carried.question)


def reference(setup: Setup, faults: Faults) -> Setup:
    restarts: dict[Restart, None] = {}
    for case in faults.meant():
        state = CarriedState(case.fault, case.workspace)
        if start := start_of(state):
            restarts[_restart(state, start)] = None
    # The first pass over a restart's line may come while the program still seems to be loading.
    return replace(setup, restarts=tuple(restarts), trace_during_loading=True) if restarts else setup


def may_differ_rightly(fault: Fault, workspace: Workspace) -> bool:
    """Whether a right reset may train otherwise than the reference, because it draws a new first value each time."""
    return READING in fault.readings and OwnResets(CarriedState(fault, workspace)).draws_first_value()


def _restart(state: CarriedState, start: FreshStart) -> Restart:
    site = start.place.unit.site(start.place.statement)
    attributes = [holder.key for holder in start.holders if holder.attribute]
    return Restart(
        path=site.code_name,
        first_line=site.line,
        last_line=site.end_line,
        after=start.after,
        since_line=state.loop.node.body[0].lineno if start.after and start.holders and state.loop else 0,
        variables=tuple(word_of(holder) for holder in start.holders if not holder.attribute),
        attributes=tuple(dict.fromkeys([*attributes, *(OwnResets(state).attributes if attributes else ())])),
        of_self=start.own,
        emptied=start.emptied,
        cloned=start.cloned,
    )
