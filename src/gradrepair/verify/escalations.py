"""What a run is given only once an earlier one has shown the need, because it costs too much to give unasked."""

from dataclasses import dataclass, field, replace

from gradrepair.model.facts import CopiedWrite, Facts, Family
from gradrepair.probe.records import Needs, Plan, Trace


@dataclass(frozen=True)
class Escalations:
    """What the runs of one version of the source have asked for. The fields are those of `Plan`."""

    trace_all_lines: bool = False
    trace_during_loading: bool = False
    keep_old_graphs: bool = False
    relax_views: bool = False
    saves_to_poll: frozenset[str] = frozenset()
    trained: frozenset[str] = frozenset()
    updates: frozenset[str] = frozenset()
    refused_views: tuple[tuple[int, Facts], ...] = field(default=(), compare=False)  # that `relax_views` hides, by rank

    def after(self, trace: Trace) -> "Escalations":
        """These, and what the trace calls for."""
        needs = trace.needs or Needs()
        copies = [] if trace.needs else [facts.copied_write for facts in trace.faults if facts.copied_write]
        views = (facts for facts in trace.faults if needs.relax_views and facts.family is Family.VIEW)
        return Escalations(
            self.trace_all_lines or needs.trace_all_lines,
            self.trace_during_loading or needs.trace_during_loading,
            self.keep_old_graphs or needs.keep_old_graphs,
            self.relax_views or needs.relax_views,
            self.saves_to_poll | {facts.unblamed_save for facts in trace.faults if facts.unblamed_save is not None},
            self.trained | ({needs.trained} if needs.trained is not None else set()),
            self.updates | {copy.site_key for copy in copies if _was_meant_for_the_leaf(copy, bool(trace.error))},
            (*self.refused_views, *((trace.rank, facts) for facts in views)),
        )

    def added_to(self, plan: Plan) -> Plan:
        return replace(
            plan,
            trace_all_lines=plan.trace_all_lines or self.trace_all_lines or bool(self.saves_to_poll),
            trace_during_loading=plan.trace_during_loading or self.trace_during_loading,
            keep_old_graphs=self.keep_old_graphs,
            relax_views=self.relax_views,
            saves_to_poll=sorted(self.saves_to_poll),
            trained=sorted(self.trained),
            updates=sorted(self.updates),
        )

    def with_refused_views(self, trace: Trace) -> Trace:
        hidden = (facts for rank, facts in self.refused_views if rank == trace.rank)
        return replace(trace, faults=(*hidden, *trace.faults))


def _was_meant_for_the_leaf(copy: CopiedWrite, run_failed: bool) -> bool:
    """Whether a write that was tried on a copy turned out to be an update."""
    replaced_the_leaf = not copy.remade_each_pass and (copy.used_by_later_passes or run_failed)
    return not copy.reached_a_loss or copy.acts_as_clamp or replaced_the_leaf
