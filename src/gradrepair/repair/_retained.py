"""Drops a `retain_graph=True` that a repair has made needless."""

import ast

from gradrepair.analysis.access import own_parts
from gradrepair.analysis.blocks import place_of
from gradrepair.model import Edit, Site
from gradrepair.source import Rewrite, Unit, Workspace


def retaining_calls(unit: Unit) -> list[Site]:
    calls = (node for node in ast.walk(unit.tree) if isinstance(node, ast.Call))
    return [unit.site(call) for call in calls if any(map(_retains, call.keywords))]


def without_retain_graph(workspace: Workspace, site: Site) -> Edit | None:
    """None unless the call at the site spells out `retain_graph=True`, and its file may be edited."""
    place = place_of(workspace, site)
    if not place:
        return None
    exact = place.unit.node_at(site)
    nodes = (
        [exact] if isinstance(exact, ast.Call) else [n for part in own_parts(place.statement) for n in ast.walk(part)]
    )
    found = [(call, each) for call in nodes if isinstance(call, ast.Call) for each in call.keywords if _retains(each)]
    if len(found) != 1:
        return None
    rewrite = Rewrite(place.unit)
    rewrite.remove_argument(*found[0])
    return rewrite.edit()


def _retains(keyword: ast.keyword) -> bool:
    return keyword.arg == "retain_graph" and isinstance(keyword.value, ast.Constant) and keyword.value.value is True
