"""Turns a walk's places into sites."""

import ast

from gradrepair.model import Site, Stack
from gradrepair.static._interpreter.graph import Hazard, Place


def shown_place(hazard: Hazard) -> Place:
    """Where a finding stands: on the write, or on the constructor of a module that a container calls."""
    write = hazard.write
    return write.flag_place if write and write.contained and write.flag_place else write_place(hazard)


def write_place(hazard: Hazard) -> Place:
    """The place of the write, or else of the backward that freed the graph."""
    event = hazard.write or (hazard.node and hazard.node.freed_by)
    assert event
    return event.place


def site_of(place: Place) -> Site:
    _, source, node, function = place
    end = node.end_lineno or node.lineno, node.end_col_offset or 0
    return Site(source.path, node.lineno, node.col_offset, *end, source.cell, function)


def stack_of(place: Place | None) -> Stack:
    """The place and its callers, outermost first, without the walk's own call of a definition."""
    sites = []
    while place is not None:
        if not isinstance(place[2], ast.ClassDef | ast.FunctionDef):
            sites.append(site_of(place))
        place = place[0]
    return tuple(reversed(sites))
