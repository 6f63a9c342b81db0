"""Rule 2: an edit keeps the losses, the buffers, the hook calls and the printed numbers."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from gradrepair.probe.records import Trace
from gradrepair.verify.gradients import relative_error

_TOLERANCE = 1e-4
_NUMBER = re.compile(r"(?<![\w.])-?(?:\d+(?:\.(\d*))?(?:[eE]([-+]?\d+))?|nan\b|inf\b)")
# Clocks, durations and memory differ between runs, and two runs can agree on them by chance.
_UNSTEADY = re.compile(
    r"0x[0-9a-f]+|\d{4}[-/]\d\d[-/]\d\d|\d+:\d\d(?::\d\d)?(?:[.,]\d+)?"
    r"|[\d.]+ ?(?:[mµun]?s|secs?|seconds?|m|mins?|minutes?|h|hours?|fps|\w+/s(?:ec)?|[kmg]i?b)\b"
    r"|(?<![a-z])(?:time|elapsed|eta|took|speed|duration|throughput|fps|sps|mem(?:ory)?|pid)(?![a-z])"
    r"[^\d\n]{0,12}[\d.]+(?: ?\([ \d.]+\))?",
    re.IGNORECASE,
)

Again = Callable[[], Trace | None]


class _Printed(NamedTuple):
    text: str
    value: float
    last_place: float  # rounding can tip the last digit of a fraction

    def matches(self, other: "_Printed") -> bool:
        if self.text == other.text:
            return True
        gap = abs(self.value - other.value)
        return self.last_place > 0 and gap <= max(1.001 * self.last_place, _TOLERANCE * abs(self.value))


def effect_difference(reference: Trace, candidate: Trace, again: Again, *, same_work: bool) -> str | None:
    """`again` runs the reference once more. Without `same_work`, forwards or paths of gradient may rightly differ."""
    if reason := _printed_difference(reference, candidate, again):
        return reason
    if reference.counts != candidate.counts:  # the runs were cut at different points
        return None
    if reason := _loss_difference(reference, candidate, again):
        return reason
    if same_work and reference.hook_calls != candidate.hook_calls and reference.backwards == candidate.backwards:
        return f"gradient hooks are called {candidate.hook_calls} times, not {reference.hook_calls}"
    return _buffer_difference(reference, candidate, again)


def printed_numbers(text: str) -> list[_Printed]:
    found = []
    for match in _NUMBER.finditer(_UNSTEADY.sub(" ", text)):
        decimals, exponent = match.groups()
        places = len(decimals or "") - int((exponent or "0")[:4])
        last_place = 10.0 ** -max(places, -300) if decimals and len(decimals) > 2 else 0.0
        found.append(_Printed(match[0], float(match[0]), last_place or (1e-300 if decimals else 0.0)))
    return found


def _printed_difference(reference: Trace, candidate: Trace, again: Again) -> str | None:
    wanted, found = printed_numbers(reference.printed), printed_numbers(candidate.printed)
    miscounted = reference.finished and len(wanted) != len(found)
    mismatches = list(_mismatches(wanted, found))
    if not mismatches and not miscounted:
        return None
    second = again()
    repeated = wanted if second is None else printed_numbers(second.printed)
    unsteady = set(_mismatches(wanted, repeated))
    if (
        second is not None and second.losses == reference.losses
    ):  # it computed the same, so any other digit is a clock's
        unsteady.update(
            index for index, pair in enumerate(zip(wanted, repeated, strict=False)) if pair[0].text != pair[1].text
        )
    if len(repeated) != len(wanted):  # the program prints by the clock, so nothing lines up after that
        unsteady.update(range(min(unsteady, default=len(wanted)), len(wanted)))
        miscounted = False
    for index in mismatches:
        if index not in unsteady:
            return f"it prints or saves {found[index].text} where the reference has {wanted[index].text}"
    return f"it prints {len(found)} numbers, not {len(wanted)}" if miscounted else None


def _mismatches(wanted: Sequence[_Printed], found: Sequence[_Printed]) -> Iterator[int]:
    return (index for index, (one, other) in enumerate(zip(wanted, found, strict=False)) if not one.matches(other))


def _loss_difference(reference: Trace, candidate: Trace, again: Again) -> str | None:
    """An edit may reorder backwards, so losses are compared as sets. If it merges them, they are not compared."""

    def first_gap(other: Trace | None) -> tuple[float, float] | None:
        if other is None or len(other.losses) != len(reference.losses):
            return None
        wanted, found = (sorted(filter(math.isfinite, trace.losses)) for trace in (reference, other))
        scale = _TOLERANCE * 1e-2 * max(map(abs, wanted), default=0.0)
        pairs = zip(wanted, found, strict=False)
        return next((pair for pair in pairs if not math.isclose(*pair, rel_tol=_TOLERANCE, abs_tol=scale)), None)

    gap = first_gap(candidate)
    if gap is None or first_gap(again()) is not None:
        return None
    return f"a loss is {gap[1]:.6g} where the reference has {gap[0]:.6g}"


def _buffer_difference(reference: Trace, candidate: Trace, again: Again) -> str | None:
    changed = changed_buffers(reference, candidate, again)
    return f"the buffer {reference.buffers[changed[0]][0]} ends with other values" if changed else None


def changed_buffers(reference: Trace, candidate: Trace, again: Again) -> list[int]:
    """The places, among the buffers, of those that end otherwise in the candidate and alike in two reference runs."""

    def differing(other: Trace | None) -> list[int]:
        if other is None or [name for name, _ in other.buffers] != [name for name, _ in reference.buffers]:
            return []
        pairs = enumerate(zip(reference.buffers, other.buffers, strict=True))
        return [index for index, (one, another) in pairs if relative_error(one[1], another[1]) > _TOLERANCE]

    changed = differing(candidate)
    unsteady = differing(again()) if changed else []
    return [index for index in changed if index not in unsteady]
