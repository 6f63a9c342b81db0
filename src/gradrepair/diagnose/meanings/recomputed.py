"""The gradients of a fresh forward pass on the updated weights.

With the weights frozen, reusing a forward pass and recomputing it are the same thing, so the two programs must agree.
That is not so for a cache whose value depends on arguments, which the reference therefore empties at each call.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace

from gradrepair.analysis.caches import Cache
from gradrepair.diagnose.case import Case, Faults, Opinion, Possible, RuledOut
from gradrepair.diagnose.meanings import truncated
from gradrepair.diagnose.meanings._reused import Reused, can_be_held
from gradrepair.model import FaultKind, Meaning, Reading
from gradrepair.model.facts import Facts, IfConstant
from gradrepair.probe.records import Restart, Setup

READING = Reading.RECOMPUTED

_ROUNDING = 1e-3  # what may be left of two gradients that cancel


def consider(case: Case) -> Iterator[Opinion]:
    reused = Reused.of(case)
    if reused is None:
        return
    use = reused.use
    if case.is_possible(Reading.AS_WRITTEN):
        # A frozen run is dear, so for a variant the proof asks `cancellation` when it comes to it.
        if not use.outdated and (ignored := _ignored_arguments(reused)):
            question = f"Should {reused.name()} stay as it was first computed, whatever `{ignored[0]}` is later?"
            sign = f"the cache takes no account of `{ignored[0]}`"
            yield Possible(replace(_meaning(reused), sign=sign), question)
        elif use.outdated or reused.caches.names:
            yield Possible(_meaning(reused), is_variant=True, needs_word=reused.looks_like_a_target)
    elif use.remade and _is_an_old_prediction(reused):
        yield Possible(_meaning(reused), kind=FaultKind.STALE_FORWARD)
    elif truncated.may_be_stale_forward(case) if use.remade else use.outdated:
        if evidence := cancellation(case.facts, case.trials.uncancelled_fraction):
            yield RuledOut(READING, evidence, f"{evidence}. If it is meant as a constant, detach it where it is made")
        else:
            yield Possible(_meaning(reused), reused.question)


def reference(setup: Setup, faults: Faults) -> Setup:
    every = (reused for case in faults.meant() if (reused := Reused.of(case)))
    emptied = dict.fromkeys(
        _emptying(cache) for each in every for cache in each.caches.guarded if cache.ignored_arguments
    )
    if emptied:  # a cache's first call may come while the program still seems to be loading
        setup = replace(setup, restarts=(*setup.restarts, *emptied), trace_during_loading=True)
    return replace(setup, frozen=True)


def cancellation(facts: Facts, uncancelled_fraction: Callable[[], float | None]) -> str | None:
    """Why the old value must not be recomputed, if it is set against a fresh twin. The fraction may take a run."""
    effects = facts.old_graph.if_constant if facts.old_graph else ()
    if effects and not any(map(can_be_held, effects)):
        return None  # a twin would be in the same term, and reach the same leaves
    fraction = uncancelled_fraction()
    cancels = fraction is not None and fraction < _ROUNDING
    return "recomputed, the old value would cancel against its fresh twin in the loss" if cancels else None


def _ignored_arguments(reused: Reused) -> list[str]:
    return [name for cache in reused.caches.guarded for name in cache.ignored_arguments]


def _emptying(cache: Cache) -> Restart:
    """Gives the cache its first, empty value back each time that it is asked."""
    site, owner = cache.flow.unit.site(cache.lookup or cache.guard), cache.flow.unit.parent(cache.flow.scope)
    attributes = (path.replace("self", getattr(owner, "name", "object"), 1) for path in cache.paths if "." in path)
    return Restart(
        path=site.code_name,
        first_line=site.line,
        last_line=site.end_line,
        variables=tuple(path for path in cache.paths if "." not in path),
        attributes=tuple(attributes),
        of_self=True,
    )


def _is_an_old_prediction(reused: Reused) -> bool:
    """Whether one value of the last iteration is a term of the loss by itself, and neither state nor in a list."""
    case = reused.case
    is_term = all(effect.term_still_trains is False for effect in reused.use.if_constant or [IfConstant()])
    return is_term and not case.facts.pools and not any(isinstance(opinion, Possible) for opinion in case.earlier)


def _meaning(reused: Reused) -> Meaning:
    name = reused.name(reused.case.fault.evidence.crossings)
    if reused.use.remade:
        return Meaning(READING, f"compute {name} after the update", "only the next iteration uses it")
    when = "at each call, without the cache" if reused.caches.names else "anew after each update"
    sign = "" if reused.looks_like_a_target else "the weights that it comes from go on being trained"
    return Meaning(READING, f"no: compute {name} {when}", sign)
