"""Code that does the same to an attribute of many objects: every layer of a model, or every entry of a cache."""

import ast
import re
import textwrap
from collections.abc import Callable, Sequence

from gradrepair.analysis.blocks import unused_name
from gradrepair.model import Holder
from gradrepair.source import Unit

_ENTRY = re.compile(r"(?P<sequence>[\w.]+)\[\d+\](?P<rest>(\.\w+)*)")
_MOST_SPELLED_OUT = 2

Statements = Callable[[str, Sequence[Holder]], Sequence[str]]
"""From the expression for one object, and the holders that it has, to the code for it."""


def owner_of(holder: Holder) -> str:
    return holder.expression.rpartition(".")[0]


def are_numbered(holders: Sequence[Holder]) -> bool:
    """Whether naming each one would tie the code to this run's number of layers."""
    return any("[" in owner_of(holder) for holder in holders) or len(set(map(owner_of, holders))) > _MOST_SPELLED_OUT


def for_each_owner(unit: Unit, holders: Sequence[Holder], statements: Statements, marker: str = "") -> str:
    """The code for the owners of these attributes. A loop over modules takes those that have the attribute `marker`."""
    groups: dict[tuple[str | None, str], list[Holder]] = {}
    for holder in holders:
        within = holder.module or re.sub(r"\[\d+\]", "[]", owner_of(holder))
        groups.setdefault((holder.owner, within), []).append(holder)
    return "\n".join(dict.fromkeys(_for_one_class(unit, group, statements, marker) for group in groups.values()))


def _for_one_class(unit: Unit, holders: Sequence[Holder], statements: Statements, marker: str) -> str:
    first, owners = holders[0], list(dict.fromkeys(map(owner_of, holders)))
    distinct = list({holder.attribute: holder for holder in holders}.values())
    entries = {(entry["sequence"], entry["rest"]) if (entry := _ENTRY.fullmatch(owner)) else None for owner in owners}
    if are_numbered(holders) and first.module:
        name = unused_name(unit, "module")
        by_class = f"isinstance({name}, {first.owner})" if is_known(unit, first.owner or "") else None
        test = by_class or f'hasattr({name}, "{marker or first.attribute}")'
        return _under(f"for {name} in {first.module}.modules()", [_under(f"if {test}", statements(name, distinct))])
    if len(entries) == 1 and (numbered := entries.pop()):
        sequence, rest = numbered
        plural = sequence.rpartition(".")[2].lstrip("_")
        name = unused_name(unit, plural[:-1] if re.fullmatch(r"[a-z_]{3,}[^s]s", plural) else "each")
        return _under(f"for {name} in {sequence}", statements(name + rest, distinct))
    own = ((owner, [holder for holder in holders if owner_of(holder) == owner]) for owner in owners)
    return "\n".join(line for owner, held in own for line in statements(owner, held))


def is_known(unit: Unit, name: str) -> bool:
    """Whether the file defines or imports the name at its top level."""
    for statement in unit.tree.body:
        imported = [
            alias.asname or alias.name for alias in getattr(statement, "names", ()) if isinstance(alias, ast.alias)
        ]
        if name in (getattr(statement, "name", None), *imported):
            return True
    return False


def _under(header: str, lines: Sequence[str]) -> str:
    body = textwrap.indent("\n".join(lines), "    ")
    return f"{header}:\n{body}"
