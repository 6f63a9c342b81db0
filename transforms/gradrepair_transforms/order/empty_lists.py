"""Empty the lists that an iteration fills for its loss, after each update.

REINFORCE gathers log-probabilities and rewards in lists. If nothing empties them, the next loss goes through the
last episode's graph as well. The lists that are filled in step are emptied together, by the program's own method if it
has one. A list that the loss never reads, such as the scores for a plot, goes on growing.
"""

from collections.abc import Iterator

from gradrepair.analysis.carried_state import CarriedState
from gradrepair.analysis.fresh_starts import start_of
from gradrepair.analysis.own_resets import OwnResets
from gradrepair.model import Candidate, Fault, Idiom, Reading
from gradrepair.source import Rewrite, Workspace
from gradrepair_transforms._helpers.order.own_calls import calls_of_own_resets
from gradrepair_transforms._helpers.order.rewrites import listed


def propose(fault: Fault, workspace: Workspace) -> Iterator[Candidate]:
    state = CarriedState(fault, workspace)
    start = start_of(state)
    if start is None or not start.emptied or start.holders:
        return

    def candidate(code: str, summary: str, idiom: Idiom) -> Candidate:
        rewrite = Rewrite(start.place.unit)
        rewrite.insert_after(start.place.statement, code)
        return Candidate(f"{summary} after each update", (rewrite.edit(),), Reading.RESET, idiom)

    resets = OwnResets(state)
    holders = [holder for holder in fault.evidence.holders if holder.expression in start.emptied]
    calls = calls_of_own_resets(resets, start, holders)
    for name, code in calls:
        yield candidate(code, f"call {name}()", Idiom.PLAIN)
    code = "\n".join(f"{path}.clear()" for path in start.emptied)
    yield candidate(code, f"empty {listed(start.emptied)}", Idiom(bool(calls)))
