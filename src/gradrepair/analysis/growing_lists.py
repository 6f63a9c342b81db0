"""The lists that an iteration fills for its loss and never empties, and where they can be emptied."""

import ast
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from gradrepair.analysis.access import Function, callee, dotted, local_names, own_parts, parameters, root
from gradrepair.analysis.blocks import Place, block_of, enclosing, place_of
from gradrepair.analysis.carried_state import FILLING, CarriedState, words_of
from gradrepair.analysis.flow import nested
from gradrepair.analysis.mentions import mentions_in
from gradrepair.model import Holder
from gradrepair.source import Unit


def is_list(holder: Holder) -> bool:
    return holder.is_pool and holder.containers[0] in ("list", "deque")


def only_gathers(state: CarriedState, holder: Holder) -> bool:
    """Whether it is a list whose new entries do not build on its old ones."""
    return is_list(holder) and not state.recurs(holder)


@dataclass(frozen=True)
class Emptying:
    end: Place  # the last statement of an iteration that needs the lists
    lists: tuple[str, ...]  # those with old graph, and those that are filled in step with them, as spelled there
    others: tuple[str, ...]  # further lists that the loss reads and that only grow, such as the scores of a baseline


@dataclass(frozen=True)
class GrowingLists:
    state: CarriedState

    @cached_property
    def emptying(self) -> Emptying | None:
        """In the function of the update if nothing further out reads the lists afterwards; else after that reader."""
        state, found = self.state, None
        for frame in reversed(range(state.loop.frame if state.loop else 0, len(state.frames))):
            place, lists = state.frames[frame], self.spelled_in(frame)
            if place is None or not lists:
                continue
            end = self._end(place, set(map(_word, lists)))
            if end and (found is None or end is not place.statement):
                others = (path for path in self._read_by_loss(place) if path not in lists)
                growing = (
                    path for path in others if self._is_filled(place, path) and not self._is_emptied(_word(path))
                )
                found = Emptying(Place(place.unit, end), lists, tuple(growing))
        return found

    def spelled_in(self, frame: int) -> tuple[str, ...]:
        """The lists with old graph and those that are filled in step. Nothing, unless the frame can spell them all."""
        state, place = self.state, self.state.frames[frame]
        keys = {holder.key for holder in state.holders if only_gathers(state, holder)}
        pools = [each for each in state.fault.evidence.holders if each.frame == frame and each.key in keys]
        if place is None or {pool.key for pool in pools} != keys:
            return ()
        beside = (
            path for pool in pools for path in (self._read_by_loss(place) if pool.beside is None else pool.beside)
        )
        in_step = (path for path in beside if _word(path) in self._words_of_loss and self._is_filled(place, path))
        return tuple(dict.fromkeys([*(pool.expression for pool in pools), *in_step]))

    def later_reader(self) -> Place | None:
        """A statement after the training loop that reads one of the lists, and so may count on all its entries."""
        loop, emptying = self.state.loop, self.emptying
        if loop is None or emptying is None:
            return None
        words = set(map(_word, emptying.lists))
        for place in filter(None, self.state.frames[: loop.frame + 1]):
            flow = place.flow
            last = [*nested(loop.node if place == loop.backward else place.statement)][-1]
            for statement in flow.statements[flow.position[last] + 1 :]:
                if self._may_read(statement, words):
                    return Place(place.unit, statement)
        return None

    @cached_property
    def _words_of_loss(self) -> set[str]:
        frames = self.state.frames[self.state.loop.frame if self.state.loop else 0 :]
        words = words_of(path for place in frames if place for path in self._read_by_loss(place))
        helpers = (helper.node for word in sorted(words) for helper in self.state.usage.functions(word))
        on_stack = {place.flow.scope for place in self.state.frames if place}
        inner = (node for helper in helpers if helper not in on_stack for node in ast.walk(helper))
        return words | {node.attr for node in inner if isinstance(node, ast.Attribute)}

    def _read_by_loss(self, place: Place) -> list[str]:
        """The paths whose values reach the statement, with or without a gradient."""
        flow, statements = place.flow, [place.statement]
        paths: dict[str, None] = {}
        for statement in statements:
            for path in sorted(flow.reads(statement)):
                paths[path] = None
                statements += [each for each in flow.definitions(statement, path) if each not in statements]
        return list(paths)

    def _is_filled(self, place: Place, path: str) -> bool:
        """Whether training adds to it, and it lasts from one iteration to the next."""
        loop, scope = self.state.loop, place.flow.scope
        if loop and place == loop.backward:
            if loop.assigners(path):
                return False
        elif isinstance(scope, Function) and root(path) in local_names(scope).difference(parameters(scope)):
            return False
        fillers = (Place(unit, statement) for unit, statement, use in self._uses(_word(path)) if use in FILLING)
        return any(not loop or loop.holds(each) or each.flow.scope is not loop.backward.flow.scope for each in fillers)

    def _is_emptied(self, word: str) -> bool:
        uses = [use for _, _, use in self._uses(word)]
        return "clear" in uses or uses.count("=") > 1

    def _uses(self, word: str) -> Iterator[tuple[Unit, ast.stmt, str]]:
        """The statements that change something of this name, each with the method that it calls, or "="."""
        for unit, node in mentions_in(self.state.usage.units, word):
            match node:
                case ast.Expr(value=ast.Call(func=ast.Attribute(value=target)) as call) if _is(target, word):
                    yield unit, node, callee(call)
                case ast.AugAssign(target=target) if _is(target, word):
                    yield unit, node, "extend"
                case ast.Delete(targets=targets) if any(_is(getattr(each, "value", each), word) for each in targets):
                    yield unit, node, "clear"
                case ast.Assign(targets=targets):
                    if any(_is(each, word) for target in targets for each in getattr(target, "elts", [target])):
                        yield unit, node, "="

    def _may_read(self, statement: ast.stmt, words: set[str]) -> bool:
        """Whether it, or a function of a name that it calls, does more with one of the lists than add to it."""
        code, called = own_parts(statement), set[str]()
        for part in code:
            nodes = list(ast.walk(part))
            filled = {node.value for node in nodes if isinstance(node, ast.Attribute) and node.attr in FILLING}
            read = (node for node in nodes if isinstance(getattr(node, "ctx", None), ast.Load) and node not in filled)
            if any(_word(dotted(node) or "") in words for node in read):
                return True
            for name in sorted(set(map(callee, nodes)) - called):
                called.add(name)
                code += [helper.node for helper in self.state.usage.functions(name)]
        return False

    def _end(self, place: Place, words: set[str]) -> ast.stmt | None:
        """The last statement beside the backward that updates weights or reads a list. None if that one returns."""
        end = last_update(self.state, place)
        block = block_of(place.unit, end)
        for later in block[block.index(end) + 1 :]:
            if any(self._may_read(each, words) for each in nested(later)):
                end = later
        return None if any(isinstance(each, ast.Return) for each in nested(end)) else end


def last_update(state: CarriedState, backward: Place) -> ast.stmt:
    """The last statement of the backward's own block that updates the old graph's weights, or else the backward."""
    evidence = state.fault.evidence
    sites = (site for index in evidence.update_events for site in evidence.events[index].stack)
    updates = (place for site in sites if (place := place_of(state.workspace, site)))
    around = {each for place in updates for each in enclosing(place.unit, place.statement)}
    block = block_of(backward.unit, backward.statement)
    later = block[block.index(backward.statement) :]
    return [each for each in later if each in around or each is backward.statement][-1]


def _word(path: str) -> str:
    return path.rpartition(".")[2]


def _is(node: ast.AST, word: str) -> bool:
    return _word(dotted(node) or "") == word
