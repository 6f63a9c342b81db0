"""Faults of order: a backward needs graph that an update has outdated, or that another backward has freed."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from itertools import takewhile

from ...model.facts import Family, OldGraphUse
from .. import internals
from ..records import Needs
from . import holders, roles, scope
from .context import Context
from .findings import Finding, Findings
from .graph import Crossing, Graph, Node, OldGraph, crossings_from, freeing_trails, updates_of
from .history import Event
from .saves import Change
from .trails import Trail

_MOST_SIGHTINGS = 64
_MOST_STALE = 5000


class Order:
    def __init__(self, context: Context, findings: Findings) -> None:
        self._context = context
        self._findings = findings
        self._unspelled: dict[Trail, list[Finding]] = {}
        self._afresh: dict[Trail, int] = {}  # see `Finding.afresh`; all findings share it
        self.stale_use: Trail | None = None  # the first backward that crossed outdated graph, faulty or not
        self.revisited: dict[Trail, None] = {}  # the backwards whose retained graph a later one needed
        self.crossed_freed_graph = False  # a backward crossed graph that only we had kept

    def is_carried(self, crossing: Crossing, old: OldGraph) -> bool:
        """Whether the statement that made the old value has made a newer one since: the mark of state."""
        lines = self._context.lines
        made = lines.statement_of(old.ages[crossing.node])
        is_remade = bool(made) and lines.last_built[made] >= crossing.since.number
        return is_remade and (crossing.node in old.stale or not self._is_within_this_pass(crossing.since))

    def _is_within_this_pass(self, freeing: Event) -> bool:
        """Whether it only took a gradient on the way to the present loss, as each model of an ensemble may."""
        events = self._context.history.events
        return freeing.returns_gradient and all(each.trail != events[-1].trail for each in events[freeing.index : -1])

    def carried(self, graph: Graph, old: OldGraph) -> Iterator[Crossing]:
        """The edges into state. They may lie below graph that is old only since an earlier backward of this pass."""
        waiting, opened = list(old.crossings), set()
        while waiting:
            crossing = waiting.pop()
            if self.is_carried(crossing, old):
                yield crossing
            elif crossing.node not in opened:
                opened.add(crossing.node)
                waiting += crossings_from(crossing.node, graph, old, self._context.history)

    def places(self, crossing: Crossing, old: OldGraph) -> tuple[Trail, Trail]:
        lines = self._context.lines
        made = lines.statement_of(old.ages[crossing.node])
        return made, () if crossing.user is None else lines.statement_of(old.ages[crossing.user])

    def before_backward(self, event: Event) -> None:
        """The frames of the backward that freed a graph are gone by the fault, so it is spelled when it recurs."""
        for finding in self._unspelled.pop(event.trail, ()):
            frames = self._context.trails.user_frames()
            finding.freeing_spellings = scope.spellings(frames, self._context.leaves, event.mask)

    def examine(
        self,
        event: Event,
        graph: Graph,
        old: OldGraph,
        changes: Sequence[Change],
        uncancelled: Callable[[Sequence[Crossing]], float | None],
    ) -> None:
        """Record the faults of a backward that has run. `changes` are those that updates made."""
        self.crossed_freed_graph = self.crossed_freed_graph or bool(old.freed)
        self.revisited.update(dict.fromkeys(each.trail for each in old.kept.values()))
        if old.stale and self.stale_use is None:
            self.stale_use = event.trail
        raising = {change.node for change in changes if not change.silent}
        raising.update(node for node in old.freed if internals.saves_tensors(node))
        faulty = raising | {change.node for change in changes}
        leads_to_fault = set()
        for node in old.reach:
            if node in faulty or any(child in leads_to_fault for child, _ in graph.edges[node]):
                leads_to_fault.add(node)
        groups: dict[bool, list[Crossing]] = {}
        for crossing in old.crossings:
            if crossing.node in leads_to_fault:
                groups.setdefault(self.is_carried(crossing, old), []).append(crossing)
        for carried, crossings in sorted(groups.items()):
            if not self._context.plan.trace_all_lines and not self._was_followed(crossings, old):
                self._context.ask_for(Needs(trace_all_lines=True))
            self._context.lines.follow_to_the_end()
            region = _below(crossings, graph, old)
            stale = any(crossing.node in old.stale for crossing in crossings)
            # A fault that raises must not hide behind a silent one at the same backward, which may be harmless.
            raises = not region.isdisjoint(raising)
            finding = self._findings.sighted((event.trail, carried, stale or carried, raises), Family.ORDER)
            use = finding.facts.old_graph = finding.facts.old_graph or OldGraphUse(outdated=stale, remade=carried)
            if len(finding.sightings) < _MOST_SIGHTINGS:
                self._add_sighting(finding, use, event, crossings, old)
                self._add_reach(finding, event, graph, old, crossings)
            unvisited = region.isdisjoint(old.freed) and region.isdisjoint(old.kept)
            use.never_crossed_before = unvisited and use.never_crossed_before is not False
            if finding.is_new:
                use.uncancelled_fraction = uncancelled(crossings) if stale else None
                self._add_roles(use, event, graph, old, crossings)
                finding.sharing = self._dependent_backwards(graph, old, crossings)
                finding.spoiled = _reached_through(faulty & region, graph)
                self._describe(finding, event, region, old, [each for each in changes if each.node in region])
                self._findings.on_new(finding)

    def _add_roles(
        self, use: OldGraphUse, event: Event, graph: Graph, old: OldGraph, crossings: Sequence[Crossing]
    ) -> None:
        context = self._context
        sharing = {event.trail, *(each.trail for each in (*old.kept.values(), *old.freed.values()))}
        made, elsewhere = max(old.ages[crossing.node] for crossing in crossings), 0
        for earlier in takewhile(lambda each: each.number > made, reversed(context.history.events)):
            elsewhere |= 0 if earlier.trail in sharing else earlier.consumed
        use.weighs_fresh_value = roles.weighs_fresh_value(graph, old, crossings, 0)
        use.weighs_value_trained_elsewhere = bool(elsewhere) and roles.weighs_fresh_value(
            graph, old, crossings, elsewhere
        )
        use.is_nonlinear_running_sum = roles.is_nonlinear_running_sum(graph, old, crossings)
        use.leaves_only_penalised = bool(roles.only_penalised(graph, old, crossings) & ~elsewhere)
        by_statement: dict[Trail, list[Crossing]] = {}
        for crossing in crossings:
            by_statement.setdefault(self.places(crossing, old)[0], []).append(crossing)
        use.affects_fresh_gradient = tuple(
            roles.affect_fresh_gradient(graph, old, made) for made in by_statement.values()
        )
        fresh = {context.lines.statement_of(age) for node, age in old.ages.items() if node not in old}
        use.is_running_sum = by_statement.keys() <= fresh and all(map(roles.is_summand, crossings))

    def _add_reach(
        self, finding: Finding, event: Event, graph: Graph, old: OldGraph, crossings: Sequence[Crossing]
    ) -> None:
        """Note which leaves the backward would still reach if its old values were constants."""
        terms = roles.leaves_of_terms(graph, old)
        afresh = roles.reached_afresh(graph, old) & ~roles.only_penalised(graph, old, crossings)
        self._afresh[event.trail] = self._afresh.get(event.trail, 0) | afresh
        finding.afresh = self._afresh
        for crossing in crossings:
            places = self.places(crossing, old)
            finding.term_leaves[places] = finding.term_leaves.get(places, 0) | terms.get(crossing.user, 0)

    def _dependent_backwards(self, graph: Graph, old: OldGraph, crossings: Sequence[Crossing]) -> set[Trail]:
        """The earlier backwards through the old graph, unless the value may have become a target since they ran."""
        earlier = {*old.kept.values(), *old.freed.values()}
        trained = 0
        for event in earlier:
            trained |= event.consumed
        return set() if roles.weighs_fresh_value(graph, old, crossings, trained) else {each.trail for each in earlier}

    def _was_followed(self, crossings: Sequence[Crossing], old: OldGraph) -> bool:
        return self._context.lines.following and all(self.places(crossing, old)[0] for crossing in crossings)

    def _add_sighting(
        self, finding: Finding, use: OldGraphUse, event: Event, crossings: Sequence[Crossing], old: OldGraph
    ) -> None:
        updated: dict[Hashable, int] = {}
        sizes, newest = {}, 0
        for crossing in crossings:
            for update in updates_of(crossing.node, old, self._context.history):
                updated[update.updater] = updated.get(update.updater, 0) | (update.mask & old.reach[crossing.node])
                newest = max(newest, update.index)
                if finding.is_new and update not in finding.updates:
                    finding.updates.append(update)
            sizes[crossing.node] = crossing.size
            made, used = self.places(crossing, old)
            if not any(known[:2] == (made, used) for known in finding.crossings):
                finding.crossings.append((made, used, old.reach[crossing.node]))
        finding.sightings.append((event, updated))
        use.sizes.append(sum(sizes.values()))
        use.ages.append(min(old.ages[node] for node in sizes))
        finding.outdaters.add(newest)
        use.most_values = max(use.most_values, len(sizes))

    def _describe(
        self, finding: Finding, event: Event, region: set[Node], old: OldGraph, changes: Sequence[Change]
    ) -> None:
        context = self._context
        finding.backward = event
        finding.earlier = next((each[node] for each in (old.kept, old.freed) for node in each if node in region), None)
        finding.updates.sort(key=lambda update: update.index)
        finding.stale_numbers = sorted(old.ages[node] for node in region if node in old)[-_MOST_STALE:]
        freed = [node for node in old.freed if node in region and internals.saves_tensors(node)]
        if changes:
            self._findings.describe(finding, min(changes, key=lambda change: (change.silent, change.deliberate)))
        if freed:
            finding.freeing = old.freed[freed[-1]]
            finding.freeing_trails = {trail for node in freed for trail in freeing_trails(node)}
            finding.facts.silent = finding.facts.bypasses_autograd = False
            finding.save = finding.save or context.lines.statement_of(old.ages[freed[-1]])
            self._unspelled.setdefault(finding.freeing.trail, []).append(finding)
        made = {crossing[0] for crossing in finding.crossings}
        since = min(each.number for each in (*finding.updates, finding.freeing or event))
        frames = list(context.trails.user_frames())
        finding.spellings = scope.spellings(
            frames, context.leaves, event.mask | _updated(finding) | _optimized(context)
        )
        newest = max((each.number for each in finding.updates), default=since)
        finding.holders = holders.find(frames, lambda number: context.lines.statement_of(number) in made, newest)


def _updated(finding: Finding) -> int:
    mask = 0
    for update in finding.updates:
        mask |= update.mask
    return mask


def _optimized(context: Context) -> int:
    """A leaf that this loss has not reached may have to be named too, since a branch may add it."""
    return sum(leaf.bit for leaves in context.optimizers.values() for leaf in leaves)


def _reached_through(nodes: set[Node], graph: Graph) -> int:
    mask, seen, waiting = 0, set(nodes), list(nodes)
    while waiting:
        node = waiting.pop()
        mask |= graph.bits.get(node, 0)
        children = {child for child, _ in graph.edges.get(node, ())} - seen
        seen |= children
        waiting.extend(children)
    return mask


def _below(crossings: Sequence[Crossing], graph: Graph, old: OldGraph) -> set[Node]:
    """The nodes that the backward reaches through these crossings."""
    region = set()
    waiting = [crossing.node for crossing in crossings]
    while waiting:
        node = waiting.pop()
        if node in old.reach and node not in region:
            region.add(node)
            waiting.extend(child for child, _ in graph.edges[node])
    return region
