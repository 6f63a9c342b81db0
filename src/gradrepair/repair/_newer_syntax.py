"""Finds out whether a job had to pass over source that the program can run, but gradrepair cannot parse."""

from contextlib import suppress

from gradrepair.model import NewerSyntax, SourceError
from gradrepair.repair.result import Result
from gradrepair.source import newer_syntax


def too_new(result: Result, python: str | None) -> NewerSyntax | None:
    """The first such place, among the faults' files and all that the job looked into."""
    original = result.workspace.unedited()
    faults = (repair.fault for repair in result.repairs)
    for site in (site for fault in faults for site in (fault.write, fault.save, fault.backward)):
        if site and original.editable(site.path):
            with suppress(SourceError):
                _ = original.unit(site).tree
    return next(iter(newer_syntax(result.workspace.syntax_errors(), python)), None)
