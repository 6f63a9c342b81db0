"""The facts of a fault of order, from a walk. The probe measures the same ones in a run."""

from collections.abc import Hashable, Sequence

from gradrepair.diagnose import Trials
from gradrepair.model import EventKind, Reading
from gradrepair.model.facts import IfConstant, OldGraphUse
from gradrepair.static._interpreter.graph import Node, Variable
from gradrepair.static._old_graph import Leaves, OldGraph
from gradrepair.static._roles import Roles
from gradrepair.static._scopes import Named
from gradrepair.static._sites import stack_of


class OrderFacts(Trials):
    """It also answers, from the walk's graph, what `diagnose` would otherwise have a run try out."""

    def __init__(self, old: OldGraph, names: Sequence[Named]) -> None:
        """`names`: what the program's expressions stand for at the backward."""
        self._old, self._names, self._roles = old, names, Roles(old)
        backward = old.backward
        self._backwards = [step for step in old.tape.steps if step.kind is EventKind.BACKWARD]
        # A walk ends after a loop's second pass, so only the first shows what the next pass does with a gradient.
        self._passes = [step for step in self._backwards if step.place == backward.place and step.time <= backward.time]
        self._consumers = old.tape.consumers(backward)
        if len(self._passes) > 1 and not self._consumers:
            self._consumers = old.tape.consumers(self._passes[-2])
        self._consumed: Leaves = frozenset().union(*self._consumers.values())
        crossed = (step for node in old.region for step in node.crossed_by if step.time < backward.time)
        self._earlier = list(dict.fromkeys(crossed))  # the backwards that have been through the old graph before

    def use(self) -> OldGraphUse:
        old, roles = self._old, self._roles
        rebuilt = {node.place for node in old.tape.nodes if old.since < node.time < old.backward.time}
        by_statement: dict[object, list[Node]] = {}
        for value in old.values:
            by_statement.setdefault(value.place, []).append(value)
        affects = [roles.affect_fresh_gradient(values) for values in by_statement.values()]
        freeing = old.tape.consumers(old.freeing) if old.freeing else {}
        elsewhere = self._trained_elsewhere()
        return OldGraphUse(
            outdated=bool(old.updates),
            remade=any(value.place in rebuilt for value in old.values) and not old.is_of_this_pass(),
            feeds_several_steps=any(
                not (self._consumers.get(update.updater, frozenset()) & old.leaves).isdisjoint(update.leaves)
                for update in old.updates
            ),
            is_sharpness_aware_step=self._is_sharpness_aware_step(),
            made_once=self._is_made_once(),
            never_crossed_before=not self._earlier,
            trains_its_leaves=bool(self._consumed & old.leaves),
            freeing_trains_several=len(freeing) > 1,
            freeing_has_own_optimizer=self._has_own_optimizer(list(freeing.values())),
            weighs_fresh_value=roles.weighs_fresh_value(),
            weighs_value_trained_elsewhere=bool(elsewhere) and roles.weighs_fresh_value(elsewhere),
            is_running_sum=roles.is_running_sum(),
            is_nonlinear_running_sum=roles.is_nonlinear_running_sum(),
            affects_fresh_gradient=None if None in affects else tuple(map(bool, affects)),
            if_constant=self._if_constant(),
            sizes=self._sizes(),
        )

    def uncancelled_fraction(self) -> float | None:
        return 0.0 if self._roles.is_likelihood_ratio() else None

    def starved_parameter(self, reading: Reading) -> str | None:
        old = self._old
        if any("list" in named.containers and not set(old.values).isdisjoint(named.nodes) for named in self._names):
            return None  # in passes that the walk skips, a pool may hand back the fresh value
        others = (step for step in self._backwards if step.place != old.backward.place and step.time > old.since)
        starved = (old.leaves & self._consumed) - self._roles.trained_afresh
        starved = starved.difference(*(step.leaves for step in others))
        return self._name_of(starved) or None

    def _if_constant(self) -> tuple[IfConstant, ...]:
        old, roles = self._old, self._roles
        trained, terms = self._consumed or frozenset(old.backward.leaves), roles.leaves_of_terms()
        beside: dict[Hashable, set[Variable | None]] = {}
        behind: dict[Hashable, Leaves] = {}
        for value, user in old.crossings:
            key = (stack_of(value.place), stack_of((user or old.backward).place), old.reach[value])
            beside.setdefault(key, set()).update(terms[user] if user else ())
            behind[key] = old.reach[value]
        trains = {key: bool(leaves & trained) or (None if None in leaves else False) for key, leaves in beside.items()}
        sharing = {old.backward.place, *(step.place for step in self._earlier)}
        if roles.weighs_fresh_value(frozenset().union(*(step.leaves for step in self._earlier))):
            sharing = {old.backward.place}  # the value may have become a target since the others ran
        others = (step for step in self._backwards if step.place not in sharing and step.time > old.values[0].time)
        otherwise = roles.trained_afresh.union(
            *(step.leaves for step in others), *(behind[key] for key in trains if trains[key] is False)
        )
        return tuple(IfConstant(trains[key], self._name_of((behind[key] & trained) - otherwise)) for key in trains)

    def _name_of(self, starved: Leaves) -> str:
        owners = (named for named in self._names if named.kind in ("module", "tensor") and not named.nodes)
        for named in sorted(owners, key=lambda named: len(named.variables)):
            if not starved.isdisjoint(named.variables):
                return f"`{named.expression}`"
        return "a parameter" if starved else ""

    def _trained_elsewhere(self) -> Leaves:
        """The leaves that other backwards have trained since the old values were made, without going through them."""
        old = self._old
        sharing = {old.backward.place, *(step.place for step in self._earlier)}
        made = max(value.time for value in old.values)
        steps = (step for step in self._backwards if made < step.time < old.backward.time and step.place not in sharing)
        return frozenset().union(*(leaves for step in steps for leaves in old.tape.consumers(step).values()))

    def _is_sharpness_aware_step(self) -> bool:
        old = self._old
        moved = {leaf for update in old.updates if update.optimizer is None for leaf in update.leaves}
        if not self._earlier or not self._consumed or not self._consumed <= moved.intersection(self._earlier[0].leaves):
            return False
        return old.tape.consumers(self._earlier[0]).keys().isdisjoint(self._consumers)

    def _is_made_once(self) -> bool:
        """Whether each pass of a loop meets the same values, while one updater outdates them again and again."""
        old = self._old
        places = {value.place for value in old.values}
        if sum(node.place in places for node in old.tape.nodes) > len(old.values) or len(self._passes) < 2:
            return False
        updaters = [update.updater for update in old.updates_after(old.values[0].time)]
        return len(set(updaters)) < len(updaters)

    def _has_own_optimizer(self, trained_by_freeing: Sequence[Leaves]) -> bool:
        """Whether the first backward trained the second's network, and also one that the second does not train."""
        return any(leaves & self._consumed for leaves in trained_by_freeing) and any(
            leaves and not leaves & self._consumed for leaves in trained_by_freeing
        )

    def _sizes(self) -> list[int]:
        """The number of old values; and that of the next pass, if they come from a list that only grows."""
        values = self._old.values
        grows = any(named.only_grows and not set(values).isdisjoint(named.nodes) for named in self._names)
        return [len(values), len(values) + 1] if grows else [len(values)]
