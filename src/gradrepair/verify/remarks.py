"""What an edit may change without being wrong, since no gradient depends on it: it is set aside, and remarked on."""

import re
from collections.abc import Callable
from dataclasses import replace

from gradrepair.probe.records import Trace
from gradrepair.verify.effects import Again, changed_buffers, printed_numbers

_DIGITS = re.compile(r"\s*-?(?:\d[\d.]*(?:e[-+]?\d+)?|nan\b|inf\b)\s*")


def set_aside(reference: Trace, candidate: Trace, again: Again) -> tuple[Trace, list[str]]:
    """The candidate without its added output and with the reference's batch statistics, and a remark for each."""
    remarks = []
    if (printed := _without_added_output(reference, candidate)) is not None:
        candidate = replace(candidate, printed=printed)
        remarks.append("it prints or saves more than the program did")
    if candidate.batch_statistics and reference.counts == candidate.counts:
        changed = changed_buffers(reference, candidate, again)
        if changed and set(changed) <= set(reference.batch_statistics) & set(candidate.batch_statistics):
            name = candidate.buffers[changed[0]][0]
            candidate = replace(candidate, buffers=reference.buffers)
            remarks.append(f"batch statistics such as {name} end with other values, which shows in eval mode")
    return candidate, remarks


def _without_added_output(reference: Trace, candidate: Trace) -> str | None:
    """The output less what edited statements added to it. What is left must still have all the reference's numbers.

    An edited statement may also be an old print that has moved. Its lines read like some of the reference's.
    """
    if not candidate.printed_by_edits:
        return None
    old_lines = set(map(_wording, reference.printed.splitlines()))
    wanted, found = len(printed_numbers(reference.printed)), len(printed_numbers(candidate.printed))
    for keeps in (lambda line: False, lambda line: _wording(line) in old_lines):
        printed = _filtered(candidate, keeps)
        if wanted <= len(printed_numbers(printed)) < found:
            return printed
    return None


def _filtered(trace: Trace, keeps: Callable[[str], bool]) -> str:
    """The output, with only those lines of the edited statements that it `keeps`."""
    parts, position = [], 0
    for start, end in trace.printed_by_edits:
        parts += [trace.printed[position:start], *filter(keeps, trace.printed[start:end].splitlines(keepends=True))]
        position = end
    return "".join([*parts, trace.printed[position:]])


def _wording(line: str) -> str:
    return _DIGITS.sub("#", line).strip()
