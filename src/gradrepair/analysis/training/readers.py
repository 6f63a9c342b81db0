"""Which backwards' gradients may still be there when an optimizer, or anything else, reads them."""

import ast
from functools import cached_property

from gradrepair.analysis.access import dotted, root
from gradrepair.analysis.training.frames import Calls, Frame, last_word
from gradrepair.analysis.training.names import Names, Naming, lies_within
from gradrepair.analysis.training.operations import Role
from gradrepair.analysis.training.optimizers import Holding, Optimizers, words_of
from gradrepair.analysis.training.outline import Outline, Point
from gradrepair.analysis.training.witnessed import Witnessed

GIVERS = (Role.BACKWARD, Role.ASSIGN)


class Readers:
    def __init__(self, calls: Calls, witnessed: Witnessed, outline: Outline) -> None:
        self._calls, self._witnessed, self._outline = calls, witnessed, outline
        self._naming, self._optimizers = Naming(calls), Optimizers(calls, witnessed)
        self._holdings: dict[tuple[Names, bool], Holding] = {}

    @cached_property
    def givers(self) -> dict[Point, set[Point]]:
        """For each reader, the backwards from which some way leads to it without a zeroing of what it reads."""
        every = set(self._outline.of(*GIVERS))
        found = {
            reader: every & self.since_zeroing(reader, reader) for reader in self._outline.of(Role.STEP, Role.READ)
        }
        # The runs count the calls of the hooks that they have.
        hooks = (hook for hook in self._outline.of(Role.HOOK) if hook.statement)
        return found | {hook: every for hook in hooks if self._witnessed.may_not_have_run(hook.statement, self._calls)}  # type: ignore[arg-type]

    def since_zeroing(self, point: Point, reader: Point) -> set[Point]:
        """What may come before the point, since the reader's leaves were last zeroed."""
        return self._outline.leading_to(point, lambda earlier: self._zeroes(earlier, reader))

    def accumulates(self, giver: Point, reader: Point) -> bool:
        """The reader may get the sum of several turns of the same backward."""
        assert giver.operation
        return giver.operation.role is Role.BACKWARD and giver in self.since_zeroing(giver, reader)

    def holding(self, reader: Point, giver: Point) -> Holding:
        """The leaves that the reader reads."""
        assert reader.operation
        names = self.names(reader.operation.subject, reader, giver)
        key = (names, reader.operation.role is Role.STEP)
        if key not in self._holdings:
            leaves = self._witnessed.leaves(names)
            is_optimizer = key[1] or bool(names & self._witnessed.optimizers)
            plain = Holding(self._witnessed.known_leaves(names), unknown=leaves is None)
            self._holdings[key] = self._optimizers.holding(names) if is_optimizer else plain
        return self._holdings[key]

    def names(self, node: ast.expr, point: Point, other: Point) -> Names:
        """The names of an expression at a point. Two points of an object that no run saw go by the one that it did."""
        names = self._naming.of(node, point.frame)
        if self._witnessed.leaves(names) is None and point.frame.scope.owner and other.frame.scope.owner:
            receiver = self._naming.receiver(point.frame)
            if receiver == self._naming.receiver(other.frame) and all(lies_within(n, min(receiver)) for n in names):
                return self._naming.of(node, Frame(point.frame.scope))
        return names

    def includes(self, whole: ast.expr, point: Point, reader: Point) -> bool:
        """Whether `whole`, at its point, has every leaf that the reader reads, under any option."""
        assert reader.operation
        outer, inner = self.names(whole, point, reader), self.names(reader.operation.subject, reader, point)
        if not inner:
            return ast.unparse(whole) == ast.unparse(reader.operation.subject)
        if all(any(lies_within(name, each) for each in outer) for name in inner):
            return True
        holding = self.holding(reader, point)
        if not holding.leaves or not holding.leaves <= self._witnessed.known_leaves(outer):
            return False
        words = {alias for word in words_of(outer) for alias in self._optimizers.aliases(word)}
        is_the_optimizer = "[*]" not in "".join(inner) and bool(outer & self._witnessed.other_names(inner))
        return is_the_optimizer or (not holding.unknown and holding.growing <= words)

    def _zeroes(self, point: Point, reader: Point) -> bool:
        assert reader.operation
        operation = point.operation
        if operation is None:
            return point.frame == reader.frame and _makes_anew(point.statement, reader.operation.subject)
        clears = operation.role is Role.ZERO or (operation.role is Role.ASSIGN and _replaces(point.statement))
        if not clears or not self.includes(operation.subject, point, reader):
            return False
        # An optimizer steps a leaf whose gradient is 0, and passes by one that has none.
        is_step = reader.operation.role is Role.STEP
        return operation.sets_to_none or not is_step or bool(reader.names & self._witnessed.stepped)


def _replaces(statement: ast.stmt | None) -> bool:
    """`p.grad = g`, which does not add to what was there."""
    return isinstance(statement, ast.Assign) and ".grad" not in ast.unparse(statement.value)


def _makes_anew(statement: ast.stmt | None, leaf: ast.expr) -> bool:
    """`x = x.clone().requires_grad_()`, as before a saliency map."""
    if not isinstance(statement, ast.Assign) or not isinstance(leaf, ast.Name):
        return False
    named = any(root(dotted(target) or "") == last_word(leaf) for target in statement.targets)
    return named and "requires_grad" in ast.unparse(statement)
