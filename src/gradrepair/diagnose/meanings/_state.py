"""What the facts and the source show of a carried value. `truncated` and `reset` both go by this."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

from gradrepair.analysis.carried_state import CarriedState
from gradrepair.analysis.growing_lists import is_list
from gradrepair.analysis.own_resets import OwnResets
from gradrepair.diagnose.case import Case
from gradrepair.model import Reading
from gradrepair.model.facts import OldGraphUse


@dataclass(frozen=True)
class Carried:
    case: Case
    use: OldGraphUse
    state: CarriedState

    @classmethod
    def of(cls, case: Case) -> "Carried | None":
        """None if the fault is of another sort."""
        use = case.facts.old_graph
        return cls(case, use, CarriedState(case.fault, case.workspace)) if use and use.remade else None

    @cached_property
    def resets(self) -> OwnResets:
        return OwnResets(self.state)

    @property
    def question(self) -> str:
        if self.state.alias_write:
            _, alias, owner = self.state.alias_write
            return f"Should `{owner}` stay as it was when `{alias}` is written?"
        if self.is_in_lists:
            return f"Should each update see only the new entries of {self.state.name}?"
        return f"Should {self.state.name} start afresh in each iteration?"

    @property
    def is_in_lists(self) -> bool:
        return bool(self.state.holders) and all(map(is_list, self.state.holders))

    @property
    def is_never_emptied(self) -> bool:
        """Whether its lists hand the loss more old entries each time, or always the very first."""
        use = self.use
        if len(use.sizes) < 2:
            grows = use.most_values > len(self.case.fault.evidence.crossings)
        else:
            grows = all(earlier < later for earlier, later in pairwise(use.sizes))
        return self.is_in_lists and (grows or (len(use.ages) > 2 and len(set(use.ages)) == 1))

    @property
    def may_be_emptied_too_seldom(self) -> bool:
        """Whether its lists hand the loss another number of old entries each time, as if emptied only each epoch."""
        sizes = self.use.sizes
        return self.is_in_lists and len(sizes) > 2 and all(earlier != later for earlier, later in pairwise(sizes))

    @property
    def is_inert(self) -> bool:
        """Whether the old values only stand beside the fresh ones in the loss, so that detached they train nothing."""
        return self.use.affects_fresh_gradient is not None and not any(self.use.affects_fresh_gradient)

    @property
    def builds_up(self) -> bool:
        """Whether there is anything to reset. A value that is simply replaced, or drawn from a pool, has no past."""
        if self.is_made_ahead:
            return False
        if not self.state.holders and self.is_inert:
            return bool(self.use.is_running_sum)
        is_a_sequence = self.state.goes_round_an_inner_loop and not self.is_in_lists
        return self.is_never_emptied or self.may_be_emptied_too_seldom or self.state.may_recur or is_a_sequence

    @property
    def is_made_ahead(self) -> bool:
        """Whether it looks like a forward pass for the next iteration: only there does a backward go through it."""
        use, facts = self.use, self.case.facts
        only_use = use.never_crossed_before and facts.count > 1 and use.trains_its_leaves
        return bool(only_use and not use.weighs_fresh_value and not facts.pools)

    @cached_property
    def starved(self) -> str | None:
        """A parameter that would get no more gradient from the loss if the old value were detached."""
        if self.use.leaves_only_penalised:
            return "a parameter that has only its penalty left"
        # A trial cannot show it for a value made ahead: a weight that one cut leaves unchanged outdates nothing next.
        by_graph = (effect.starved for effect in self.use.if_constant if effect.starved and self.is_made_ahead)
        return next(by_graph, None) or self.case.trials.starved_parameter(Reading.TRUNCATED)

    @cached_property
    def is_stale_forward(self) -> bool:
        """Whether only a new forward pass can train what made the value: neither a cut nor a reset would."""
        if self.is_never_emptied or self.state.alias_write or not self.starved:
            return False
        return not self.builds_up or bool(self.case.trials.starved_parameter(Reading.RESET))

    @cached_property
    def sign_for_a_reset(self) -> str:
        if self.state.alias_write:
            return "each write adds to the last one"
        if sign := self.resets.sign_for_a_reset():
            return sign
        if self.is_never_emptied:
            return "nothing ever empties it"
        if self.starved:
            return f"carried, it would leave {self.starved} without a gradient"
        holders = self.state.holders
        return "it is only ever added to" if holders and all(map(self.state.only_accumulates, holders)) else ""
