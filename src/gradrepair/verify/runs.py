"""Runs the program, each way at most once, and all ways equally far."""

import re
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from typing import Any

from gradrepair.model import GradrepairError, Options, Site
from gradrepair.run import Launcher, Outcome
from gradrepair.source import Workspace
from gradrepair.verify.observed import observed
from gradrepair.verify.trace import Record, Run, Trace

_RAISED = re.compile(r"^(?:\[rank\d+\]: )?([\w.]*(?:Error|Exception): .*)", re.MULTILINE)
_MOST_RERUNS = 8
_SHARE_OF_TIMEOUT = 0.5  # later runs must go as far as the first, and some are slower


@dataclass(frozen=True)
class Setup:
    """How a run departs from the program as written."""

    frozen: bool = False
    truncate: bool = False
    hold: tuple[tuple[str, str], ...] = ()
    unmute: tuple[str, ...] = ()
    jitter: bool = False
    bridge_silent: bool = True
    bridge_deliberate: bool = False
    free_graphs: bool = False
    vigilant: bool = False
    repeat: int = 0  # tells a second run of the same kind from the first


@dataclass
class _Help:
    """What runs of one version of the source have asked for."""

    plan: dict[str, Any] = field(default_factory=dict)
    refusals: list[tuple[int, Record]] = field(default_factory=list)  # faults that the help then hides, by rank


@dataclass(frozen=True)
class Watchers:
    progress: Callable[[int], None]
    output: Callable[[str], None]
    cancelled: Callable[[], bool]


class Runs:
    def __init__(self, launcher: Launcher, options: Options, original: Workspace, watchers: Watchers) -> None:
        self._launcher = launcher
        self.python = launcher.python
        self._options = options
        self._watchers = watchers
        self._done: dict[tuple[Hashable, Setup], Run] = {}
        self._help: dict[Hashable, _Help] = {}
        self._extent: dict[str, Any] = {"steps": options.steps, "seconds": options.timeout * _SHARE_OF_TIMEOUT}
        self._thorough = False
        self._timeout = options.timeout
        self.original = original
        self.notes: dict[str, None] = {}
        self.count = 0
        self.seconds = 0.0  # of the latest run

    def begin(self, setup: Setup) -> Run:
        """The first run of the unedited program. It sets how far all others go."""
        run = self.get(self.original, setup)
        if run.way_back:
            self.notes[f"later on, {run.error}; the runs were stopped before that"] = None
            self._extent = {"backwards": run.way_back}
            self._done.clear()
            run = self.get(self.original, setup)
        backwards = max((trace.backwards for trace in run.traces), default=0)
        updates = any(trace.leaves for trace in run.traces)
        self._extent = {"backwards": 2 * backwards + 10 if updates or run.finished else backwards}
        if not run.finished:
            self._extent["until"] = {str(trace.rank): trace.counts for trace in run.traces}
        found = [observed(record, trace, self.original) for trace in run.traces for record in trace.faults]
        self._extent["audit"] = [pool for each in found for pool in each.pools]
        unconsumed = [each.record["backwards"] for each in found if not each.record.get("followed_by_update", True)]
        self._extent["loose_from"] = min(unconsumed, default=None)
        # An edit can make a program loop for ever, and nobody should wait the whole time-out for that.
        self._timeout = min(self._timeout, 60 + 20 * run.seconds)
        return run

    @property
    def compares_loose_gradients(self) -> bool:
        return self._extent.get("loose_from") is not None

    def get(self, workspace: Workspace, setup: Setup) -> Run:
        identity = frozenset(workspace.overlay().items())
        if (identity, setup) not in self._done:
            self._done[identity, setup] = self._run(workspace, setup, self._help.setdefault(identity, _Help()))
        run = self._done[identity, setup]
        if setup.free_graphs and not any(trace.needs or trace.faults for trace in run.traces):
            self._done.setdefault((identity, replace(setup, free_graphs=False)), run)  # no help was missed
        return run

    def _run(self, workspace: Workspace, setup: Setup, granted: _Help) -> Run:
        for _ in range(_MOST_RERUNS):
            run = self._launch(workspace, setup, granted)
            if setup.free_graphs or not self._grant(run, granted):
                break
        else:
            run = replace(run, error="the probe could not get to the bottom of this program")
        traces = tuple(
            replace(trace, faults=(*(each for rank, each in granted.refusals if rank == trace.rank), *trace.faults))
            for trace in run.traces
        )
        return replace(run, traces=traces)

    def _grant(self, run: Run, granted: _Help) -> bool:
        """Give the help that a run asked for. False if it needs no more."""
        before = (dict(granted.plan), self._thorough)
        for trace in run.traces:
            self._thorough |= "thorough" in trace.needs
            if "vigilant" in trace.needs:
                granted.plan["vigilant"] = True
            if "relax_views" in trace.needs:
                granted.plan["relax_views"] = True
                granted.refusals += [(trace.rank, each) for each in trace.faults if each["family"] == "view"]
            if "trained" in trace.needs:
                granted.plan["trained"] = sorted({*granted.plan.get("trained", ()), trace.needs["trained"]})
            if not trace.needs and (meant := {each["place"] for each in trace.faults if _is_update(each, trace)}):
                granted.plan["updates"] = sorted({*granted.plan.get("updates", ()), *meant})
            if unseen := {fault["hunt"] for fault in trace.faults if "hunt" in fault}:
                granted.plan["hunt"] = sorted({*granted.plan.get("hunt", ()), *unseen})
        return before != (granted.plan, self._thorough)

    def _launch(self, workspace: Workspace, setup: Setup, granted: _Help) -> Run:
        plan = {**self._extent, **vars(setup), **granted.plan}
        del plan["repeat"]
        plan["thorough"] = bool(self._thorough or plan.get("hunt") or setup.truncate or setup.hold)
        if not (setup.frozen or setup.jitter or setup.unmute):
            plan["edited"] = [[code_name(site), site.line, site.end_line] for site in self.edited(workspace)]
        outcome = self._launcher.run(
            workspace.overlay(),
            plan,
            timeout=self._timeout,
            on_progress=self._watchers.progress,
            on_output=None if self.count else self._watchers.output,
            cancelled=self._watchers.cancelled,
        )
        if self._watchers.cancelled():
            raise GradrepairError("cancelled")
        self.count += 1
        self.seconds = outcome.seconds
        self.notes.update(dict.fromkeys(outcome.notes))
        return _read(outcome)

    def edited(self, workspace: Workspace) -> list[Site]:
        """The new and changed statements. Imports may run before the probe starts, so they are left out."""
        sites = workspace.changed_statements(self.original)
        lines = (workspace.unit(site).lines[site.line - 1] for site in sites)
        return [site for site, line in zip(sites, lines, strict=True) if not re.match(r"\s*(import|from)\s", line)]


def code_name(site: Site) -> str:
    """The file name that Python's code objects have for a site."""
    return site.path if site.cell is None else f"{site.path}#cell{site.cell}"


def _is_update(fault: Record, trace: Trace) -> bool:
    """A write that was tried on a copy: no loss used it, it took the place of the leaf for good, or it clamps."""
    if "place" not in fault:
        return False
    return bool(fault["unused"] or fault["bounds"] or (not fault["recurs"] and (fault["lasts"] or trace.error)))


def _read(outcome: Outcome) -> Run:
    for record in outcome.records:
        if "unsupported" in record:
            raise GradrepairError(str(record["unsupported"]))
    try:
        traces = sorted(map(Trace.read, outcome.records), key=lambda trace: trace.rank)
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise GradrepairError(f"the program's trace cannot be read ({error!r})", output=outcome.output) from None
    error_text = outcome.failure or next((trace.error for trace in traces if trace.error), "")
    if not error_text and outcome.status and not outcome.halted:
        raised = _RAISED.findall(outcome.output)
        error_text = raised[-1] if raised else f"exit status {outcome.status}"
    return Run(tuple(traces), error_text, outcome.output, outcome.seconds, outcome.way_back, outcome.out_of_memory)
