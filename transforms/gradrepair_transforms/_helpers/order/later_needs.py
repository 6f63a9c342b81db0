"""What `inputs=` has to keep for the sake of code that no run took, as far as the source shows it."""

from collections.abc import Sequence
from dataclasses import dataclass

from gradrepair.analysis.timeline import Moment, Timeline
from gradrepair.analysis.training.frames import scope_key, text_key
from gradrepair.analysis.training.operations import Role
from gradrepair.analysis.training.optimizers import Holding, words_of
from gradrepair.analysis.training.outline import Point
from gradrepair.analysis.training.program import Program, program_of
from gradrepair.model import Spelling


@dataclass(frozen=True)
class Needs:
    program: Program
    leaves: frozenset[int]  # that the loss may reach, and whose gradient something may read
    holdings: tuple[Holding, ...]  # of the optimizers that may step on it

    def outgrows(self, cover: Sequence[Spelling]) -> bool:
        """An optimizer of these leaves may come to hold some that the spellings do not name."""
        leaves = frozenset(leaf for spelling in cover for leaf in spelling.leaves)
        words = words_of(frozenset(spelling.expression for spelling in cover))
        words = {alias for word in words for alias in self.program.optimizers.aliases(word)}
        return any(held.leaves & leaves and (held.unknown or held.growing - words) for held in self.holdings)

    def may_freeze(self, spelling: Spelling) -> bool:
        program = self.program
        switched = program.optimizers.switches(to=False)
        frozen = (program.witnessed.leaves(program.naming.of(subject, frame)) for subject, frame in switched)
        takes_in = spelling.kind == "optimizer" and any(held.unknown for held in self.holdings)
        return takes_in or any(leaves is None or leaves & spelling.leaves for leaves in frozen)


def later_needs(timeline: Timeline, backward: Moment) -> Needs:
    program = program_of(timeline.workspace, [timeline.fault])
    leaves: set[int] = set()
    holdings = []
    for point in program.outline.of(Role.BACKWARD):
        if point.operation and _is_at(program, point, backward):
            reach = program.tracer.sources(point.operation.subject, point.frame)
            leaves |= program.stepped_elsewhere & (reach.leaves | backward.event.leaves)
            for reader in (reader for reader, givers in program.readers.givers.items() if point in givers):
                holding = program.readers.holding(reader, point)
                holdings += [holding] if reader.operation and reader.operation.role is Role.STEP else []
                leaves |= holding.leaves if reach.unknown else holding.leaves & (reach.leaves | backward.event.leaves)
    return Needs(program, frozenset(leaves), tuple(holdings))


def _is_at(program: Program, point: Point, moment: Moment) -> bool:
    """The point is the event's statement, reached through the same calls."""
    statements = list(map(text_key, program.statements_at(point)))
    ran = [text_key(place.statement) for place in reversed(moment.trail)]
    in_same_file = scope_key(point.frame.scope)[0] == moment.trail[-1].unit.path
    return in_same_file and statements == ran[: len(statements)]
