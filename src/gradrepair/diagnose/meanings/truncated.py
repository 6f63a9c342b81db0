"""The gradients of this iteration alone: state from earlier iterations counts as a constant."""

import ast
from collections.abc import Iterator
from dataclasses import replace

from gradrepair.analysis.access import callee
from gradrepair.analysis.growing_lists import GrowingLists
from gradrepair.diagnose.case import Case, Faults, Opinion, Possible, RuledOut
from gradrepair.diagnose.meanings._state import Carried
from gradrepair.model import FaultKind, Meaning, Reading
from gradrepair.probe.records import Setup

READING = Reading.TRUNCATED

_COMPUTE_AGAIN = "Store the inputs, and compute it again"


def consider(case: Case) -> Iterator[Opinion]:
    carried = Carried.of(case)
    if carried is None:
        return
    if objection := _objection(carried):
        yield objection
    elif carried.is_stale_forward:
        evidence = starvation(carried.starved or "")
        yield RuledOut(
            READING, evidence, f"{evidence}. Compute the value anew after each update", FaultKind.STALE_FORWARD
        )
    elif carried.is_made_ahead:
        name = carried.state.name
        if carried.is_inert:
            evidence = f"{name} is a term of the loss by itself, and detached it would train nothing"
            yield RuledOut(READING, evidence, f"{evidence}. Compute it after the update", FaultKind.STALE_FORWARD)
        else:
            meaning = Meaning(READING, f"yes: keep {name} as it was computed, detached")
            yield Possible(
                meaning, f"Is {name} meant as a constant in the next iteration?", kind=FaultKind.CARRIED_GRAPH
            )
    elif not carried.builds_up:
        evidence = f"{carried.state.name} is a pool that hands back old entries" if carried.is_in_lists else ""
        yield Possible(Meaning(READING, f"keep {carried.state.name} as it was computed, detached"), evidence=evidence)
    else:
        why = "the writes add up" if carried.state.alias_write else "the iterations form one stream"
        answer = f"no, {why}: keep {carried.state.name}, detached"
        meaning = Meaning(READING, answer, carried.resets.sign_against_a_reset())
        yield Possible(meaning, carried.question, _evidence(carried))


def reference(setup: Setup, faults: Faults) -> Setup:
    return replace(setup, truncate=any(facts.remade for facts in faults.every))


def may_be_stale_forward(case: Case) -> bool:
    """Whether a value that an earlier iteration made may be no state, but a forward pass that came too early."""
    carried = Carried.of(case)
    return carried is not None and not _objection(carried) and (carried.is_made_ahead or carried.is_stale_forward)


def starvation(parameter: str) -> str:
    return f"cutting the old graph would leave {parameter} without a gradient for good"


def _objection(carried: Carried) -> RuledOut | None:
    """Why the old values are no state: detached, they would sit in the loss and train nothing."""
    if not carried.is_inert or carried.is_made_ahead:
        return None
    name = carried.state.name
    if carried.is_never_emptied:
        if GrowingLists(carried.state).later_reader():  # the program may want its entries kept, for that reader
            return None
        return RuledOut(READING, f"nothing empties {name}, and its old entries, detached, would train nothing")
    if carried.builds_up:
        return None
    if carried.is_in_lists:
        evidence = f"{name} hands old predictions straight to the loss"
    elif not carried.use.is_running_sum:
        evidence = "a term of the loss is an old prediction by itself, and detached it would train nothing"
    else:
        return None
    return RuledOut(READING, evidence, f"{evidence}. {_COMPUTE_AGAIN}")


def _evidence(carried: Carried) -> str:
    """What shows that the state is meant to last. It must hold for every holder, with no sign of a lost reset."""
    state = carried.state
    if carried.is_never_emptied or carried.may_be_emptied_too_seldom or state.alias_write or not state.holders:
        return ""
    if all(trail and _overwrites(trail[-1].statement) for trail in state.used) and state.used == state.made:
        return f"the old value of {state.name} is only ever overwritten, so a reset would change nothing"
    if carried.resets.misses or carried.starved:
        return ""
    rest = [holder for holder in state.holders if not state.is_threaded(holder)]
    if not rest:
        return f"the loop itself hands {state.name} from each iteration to the next"
    if all(map(state.is_blended_once_a_pass, rest)) and not carried.resets.sign_for_a_reset():
        return f"each iteration blends {state.name} once with the old value, so a reset would leave it no purpose"
    return ""


def _overwrites(statement: ast.stmt) -> bool:
    """`scale.fill_(...)` or `scale.copy_(...)`, where the argument does not read `scale`."""
    match statement:
        case ast.Expr(value=ast.Call(func=ast.Attribute(value=target), args=[value]) as call):
            is_read = ast.unparse(target) in ast.unparse(value)
            return callee(call) in ("copy_", "fill_") and isinstance(target, ast.Name | ast.Attribute) and not is_read
    return False
