"""What must hold for an edit to be right where no run went.

Each public module of this package is one condition, with a function `refusals(patch)` that yields a `Refusal` for
each place where it cannot be shown. A condition reads the two sources, whoever wrote the patch, and starts no run.
"""

import importlib
import os
import pkgutil
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache

from gradrepair.model import Fault, Reading, Site
from gradrepair.source import Workspace

__all__ = ["Coverage", "Patch", "Refusal", "first_refusal", "refusals"]


@dataclass(frozen=True)
class Coverage:
    """How much of the patched program the runs went through."""

    finished: bool  # they came to the program's own end
    untaken: tuple[Site, ...] = ()  # the new and changed statements that none reached, as placed in `Patch.after`


@dataclass(frozen=True)
class Patch:
    """Any change to a program: a candidate, a whole repair, a fix of `check`, or a stranger's patch.

    `coverage` is None before the patched program has run, and for `check --fix`, whose faults are not `observed`.
    While a run is still to come, a condition refuses only what no run could excuse.
    """

    before: Workspace
    after: Workspace
    faults: tuple[Fault, ...] = ()  # those that it is meant to mend, with their sites in `before`
    readings: tuple[Reading, ...] = (Reading.AS_WRITTEN,)
    coverage: Coverage | None = None


@dataclass(frozen=True)
class Refusal:
    site: Site  # in `Patch.before`
    reason: str  # goes on from the place: "no longer writes into `h`, which `self.last` may still read"
    condition: str = ""  # its file's name, with dashes; filled in by `refusals`

    def describe(self, before: Workspace) -> str:
        return f"{place_name(self.site, before)} {self.reason}"


def place_name(site: Site, workspace: Workspace) -> str:
    """`model.py:12`, as the user's unedited files have the site."""
    site = workspace.original(site)
    cell = "" if site.cell is None else f" cell {site.cell}"
    return f"{os.path.relpath(site.path, workspace.root)}{cell}:{site.line}"


def refusals(patch: Patch) -> Iterator[Refusal]:
    """What each condition has against the patch. Nothing, if all of them are shown to hold."""
    for name, condition in _conditions().items():
        yield from (replace(refusal, condition=name) for refusal in condition(patch))


def first_refusal(patch: Patch) -> str | None:
    """The first refusal as a sentence, or None."""
    return next((refusal.describe(patch.before) for refusal in refusals(patch)), None)


@cache
def _conditions() -> dict[str, Callable[[Patch], Iterable[Refusal]]]:
    names = (member.name for member in pkgutil.iter_modules(__path__) if not member.name.startswith("_"))
    return {name.replace("_", "-"): importlib.import_module(f"{__name__}.{name}").refusals for name in names}
